"""SIMD support for kernels: a vector of eight numbers, and the routines that are built on it."""
