"""Times kernels beside a copy of as many bytes."""
