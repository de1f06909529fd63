"""The on-disk cache of the kernels' machine code, which saves compiling them in each process."""
