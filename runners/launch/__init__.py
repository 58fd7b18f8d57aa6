"""Sets tensors up on a device, launches plans on them, and gathers what that shows."""
