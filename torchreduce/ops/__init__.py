"""Numerical operations: a plain torch definition each, with CPU and CUDA kernels behind it."""
