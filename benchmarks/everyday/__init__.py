"""Every feature on many kinds of input, beside its usual peer: `python -m benchmarks everyday`."""
