"""The benchmarks' data. Everything is float32 and seeded."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

import torchreduce as tr
from torchreduce.data.images import MNIST, FashionMNIST
from torchreduce.data.modules import table_of
from torchreduce.io.table import Table


class Data:
    """`shrink` divides every size, for a quick trial of the benchmarks themselves."""

    def __init__(self, root: Path, shrink: int) -> None:
        self.root, self.shrink = root, shrink

    @functools.cached_property
    def mnist(self) -> Table:
        return self._images(MNIST)

    @functools.cached_property
    def reduced(self) -> np.ndarray:
        """MNIST in 50 dimensions."""
        return tr.PCA(50).fit_transform(self.mnist.values)

    def fashion(self) -> np.ndarray:
        return tr.PCA(50).fit_transform(self._images(FashionMNIST).values)

    def rows(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.mnist))[: count // self.shrink]

    def some(self, count: int) -> np.ndarray:
        return self.reduced[self.rows(count)]

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """MNIST's training and test parts."""
        return values[: 60_000 // self.shrink], values[60_000 // self.shrink :]

    def shifted(self, count: int) -> np.ndarray:
        """The digits moved by up to two pixels each way, in the same 50 dimensions."""
        pca, images = tr.PCA(50).fit(self.mnist.values), self.mnist.values.reshape(-1, 28, 28)
        moves = sorted(
            ((down, right) for down in range(-2, 3) for right in range(-2, 3)),
            key=lambda move: np.hypot(*move),
        )
        parts = [
            pca.transform(np.roll(images, move, (1, 2)).reshape(-1, 784))
            for move in moves[: -(-count // 70_000)]
        ]
        return np.concatenate(parts)[: count // self.shrink]

    def mixed(self, count: int) -> pd.DataFrame:
        """Ten numeric and ten categorical columns."""
        rng, n = np.random.default_rng(0), count // self.shrink
        columns = {f"x{i}": pd.Series(rng.gamma(2, size=n)) for i in range(10)}
        return pd.DataFrame(
            columns | {f"c{i}": pd.Series(rng.choice(list("abcde"), n), dtype=object) for i in range(10)}
        )

    def _images(self, kind: type[MNIST]) -> Table:
        module = kind(str(self.root))
        module.prepare_data()
        table = table_of(module)
        return table.take(np.arange(len(table) // self.shrink))
