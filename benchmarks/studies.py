"""Benchmarks that each give a table of their own."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import torchreduce as tr
from benchmarks import contenders
from benchmarks.data import Data
from benchmarks.display import display
from benchmarks.everyday.study import everyday
from benchmarks.large.study import large, large_processes, large_resume
from benchmarks.processes import seconds_with
from benchmarks.rows import Row
from benchmarks.samples import harmony, harmony_large, new_sections, overall_layout
from benchmarks.shapes import shapes
from benchmarks.timing import timed
from torchreduce.methods import METHODS

ROUNDS = 3


def growth(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """Each method with its defaults on 7,000 and on 70,000 digits in 50 dimensions (their sizes, for NMF)."""
    for method in (kind.__name__ for kind in METHODS.values()):
        sets = [abs(data.some(n)) if method == "NMF" else data.some(n) for n in (7000, 70_000)]
        small, large = (
            timed(partial(contenders.ours, method), x, options.device, options.threads) for x in sets
        )
        less, more = max(1, small.fit_bytes / 1e6), max(1, large.fit_bytes / 1e6)
        yield {
            "method": method,
            "seconds, 7,000": small.seconds,
            "seconds, 70,000": large.seconds,
            "growth in time": large.seconds / small.seconds,
            "MB, 7,000": round(less),
            "MB, 70,000": round(more),
            "growth in memory": more / less,
        }


def long_tables(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """UMAP's two stages, on a random tenth of 3.4 million digits and on all of them."""
    x = data.shifted(3_430_000)
    tenth = x[np.sort(np.random.default_rng(0).permutation(len(x))[: len(x) // 10])]
    small, large = (
        timed(contenders.umap_stages, rows, options.device, options.threads).result for rows in (tenth, x)
    )
    for stage, less, more in zip(("search", "layout"), small, large, strict=True):
        yield {"stage": stage, "seconds, a tenth": less, "seconds, all": more, "growth in time": more / less}


def processes(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """Two processes of one thread against one, on all of MNIST, taking turns."""
    for method, x, k in (("TSNE", data.reduced, 2), ("NMF", data.mnist.values, 32)):
        model = contenders.build(method, "cpu", n_components=k)
        rounds = [[seconds_with(world, model, x) for world in (1, 2)] for _ in range(ROUNDS)]
        one, two = map(statistics.median, zip(*rounds, strict=True))
        yield {"method": method, "seconds, one process": one, "seconds, two": two, "gain": one / two}


def mnist_autoencoder(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """The whole command, and then its saved model on the test digits."""
    test = data.split(data.mnist.values)[1]
    with tempfile.TemporaryDirectory() as folder:
        trainer = "cpu" if options.device == "cpu" else "gpu"
        words = [
            "experiment=mnist_autoencoder",
            f"data.root={data.root}",
            f"trainer={trainer}",
            f"run_dir={folder}",
        ]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, Path(__file__).parents[1] / "train.py", *words],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        seconds, model = time.perf_counter() - started, tr.load(Path(folder) / "model.pt")
    restored = model.inverse_transform(model.transform(test)).reshape(test.shape)
    yield {"seconds in all": seconds, "test error per image": float(np.square(restored - test).sum(1).mean())}


STUDIES: dict[str, Callable[[Data, argparse.Namespace], Iterator[Row]]] = {
    study.__name__: study
    for study in (
        everyday,
        shapes,
        display,
        growth,
        long_tables,
        processes,
        mnist_autoencoder,
        large,
        large_processes,
        large_resume,
        harmony,
        harmony_large,
        new_sections,
        overall_layout,
    )
}
