"""The costly operations, each in a reference form and as kernels for CPUs and GPUs."""
