"""The child process in which all driver code runs, and the worker's handle on it."""
