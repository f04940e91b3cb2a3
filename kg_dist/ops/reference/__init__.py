"""Each operation in plain torch. These define what the kernels must compute."""
