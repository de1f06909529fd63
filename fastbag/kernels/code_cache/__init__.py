"""Store the kernels' machine code on disk, and load it in place of compiling."""
