"""Kernels for GPUs, compiled by Triton. They add gradients atomically, so their rounding varies from run to run."""
