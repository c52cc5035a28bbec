"""Tables whose true shape is known. Each function gives the rows, and a value to colour them by."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.datasets import make_swiss_roll

from benchmarks.synthetic import branching_tree

Shape = tuple[np.ndarray, np.ndarray]
MAMMOTH = Path(__file__).parents[2] / "shared" / "data" / "mammoth.npy"


def noise(n: int, seed: int = 0) -> Shape:
    x = np.random.default_rng(seed).normal(size=(n, 20))
    return x, x[:, 0]


def loop(n: int, seed: int = 0) -> Shape:
    """One closed curve. Its widest directions wind round three times, so PCA folds it onto itself."""
    rng = np.random.default_rng(seed)
    along = rng.random(n)
    angles, sizes = 2 * np.pi * along[:, None] * np.arange(1, 6), np.array([0.6, 0.7, 1, 0.8, 0.5])
    return np.c_[sizes * np.cos(angles), sizes * np.sin(angles)] + rng.normal(0, 0.08, (n, 10)), along


def roll(n: int, seed: int = 0) -> Shape:
    return make_swiss_roll(n, noise=0.05, random_state=seed)


def tree(n: int, seed: int = 0) -> Shape:
    return branching_tree(n, 60, seed)[0], np.arange(n) // (n // 6)


def nested(n: int, seed: int = 0) -> Shape:
    """Three distant families of four clusters each."""
    rng, cluster = np.random.default_rng(seed), np.arange(n) % 12
    centres = rng.normal(0, 12, (3, 20)).repeat(4, 0) + rng.normal(0, 2, (12, 20))
    return centres[cluster] + rng.normal(size=(n, 20)), cluster


def unequal(n: int, seed: int = 0) -> Shape:
    """Five clusters, with from 2% to 60% of the rows, and with spreads from 0.3 to 3."""
    rng = np.random.default_rng(seed)
    cluster = rng.choice(5, n, p=[0.6, 0.25, 0.08, 0.05, 0.02])
    spreads = np.array([1, 3, 0.3, 2, 0.5])[cluster, None]
    return rng.normal(0, 6, (5, 20))[cluster] + spreads * rng.normal(size=(n, 20)), cluster


def mammoth(n: int, seed: int = 0) -> Shape:
    """Points on a skeleton. Past the 10,000 of the scan, each is repeated with a slight shift."""
    rng, scan = np.random.default_rng(seed), np.load(MAMMOTH)
    x = scan[rng.permutation(max(n, len(scan)))[:n] % len(scan)]
    return x + (n > len(scan)) * rng.normal(0, 0.02 * scan.std(0).min(), x.shape), x[:, 1]


SHAPES: dict[str, Callable[[int, int], Shape]] = {
    shape.__name__: shape for shape in (noise, loop, roll, tree, nested, unequal, mammoth)
}
