"""Kernels that traverse fitted trees, to predict with them or to restructure them."""
