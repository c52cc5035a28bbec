"""Tables that stay on disk, through the command line: `python -m benchmarks large`."""
