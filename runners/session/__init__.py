"""A device's way through the cases of a task."""
