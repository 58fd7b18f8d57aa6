// The run-time compilers have all of this built in, and no such file.
