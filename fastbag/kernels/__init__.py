"""Compiled loops, and the only package that imports Numba.

Kernels check no bounds and allocate nothing: the engine validates and sizes their arguments.
"""
