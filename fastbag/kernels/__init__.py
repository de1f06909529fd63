"""The compiled loops. This is the only package that imports Numba.

Kernels do not check array bounds and do not allocate memory. The Python code that calls them
validates their arguments and allocates their outputs and workspaces. `layout.py` defines the terms
that they share.
"""
