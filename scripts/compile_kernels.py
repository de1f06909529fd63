"""Compile the kernels that are not in the cache yet, on all cores.

It runs before the tests, whose parallel processes would otherwise each compile the same kernels.
"""

from precompile import compile_kernels

if __name__ == "__main__":
    compile_kernels()
