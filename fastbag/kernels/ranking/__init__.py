"""Kernels that replace the values of each feature by their dense ranks."""
