"""Time torchreduce and its peers on the same data and threads. Run nothing else meanwhile."""

import importlib

if __name__ == "__main__":
    # Imported here: each contender's process loads this file, and must not be charged for torch.
    importlib.import_module("benchmarks.command").main(__doc__)
