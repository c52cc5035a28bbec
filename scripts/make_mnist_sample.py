"""Make the digits that come with the package: python scripts/make_mnist_sample.py [MNIST's root]"""

import sys

import numpy as np

from torchreduce.data.images import MNIST, SAMPLE_FILE
from torchreduce.data.modules import table_of

if __name__ == "__main__":
    module = MNIST(sys.argv[1] if len(sys.argv) > 1 else "datasets", "train", subset=5000, seed=0)
    module.prepare_data()
    table = table_of(module)
    images = np.round(table.values * 255).astype(np.uint8).reshape(-1, 28, 28)
    np.savez_compressed(SAMPLE_FILE, images=images, labels=table.labels.astype(np.uint8), rows=table.ids)
