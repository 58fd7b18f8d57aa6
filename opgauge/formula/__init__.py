"""extra-fuse: the reference language, its error bound, and the kernels made from it."""
