"""Runs kernels: back ends, the isolated executor, the timer, the tuner and the worker."""
