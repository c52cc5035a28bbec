"""Triton kernels. Each module mirrors the module of definitions with the same name."""
