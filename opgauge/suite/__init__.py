"""The cases of a suite: those that follow from an op, and those that follow from a kernel."""
