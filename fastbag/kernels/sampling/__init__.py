"""Kernels that generate random numbers and draw bags."""
