"""Compiled loops, and the only package that imports Numba. `layout.py` defines the vocabulary.

Kernels check no bounds and allocate nothing: Python validates and sizes their arguments.
"""
