"""Fused kernels. Each has an eager twin in `models`, which defines its result."""
