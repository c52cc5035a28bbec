"""Numerical operations. A torch definition in NAME.py has its kernels in NAME_cpu.py and NAME_cuda.py."""
