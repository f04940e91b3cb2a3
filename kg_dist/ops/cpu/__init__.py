"""Kernels for CPUs, compiled by Numba. Their results do not depend on the number of threads."""
