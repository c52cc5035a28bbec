"""The large files. Each is made once, a part at a time, and kept in the data's folder."""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.ndimage
import scipy.sparse

import torchreduce as tr
from benchmarks.data import Data
from torchreduce.io.parts import optional

TURNS = (0, 12, -12)  # degrees
SHARD_ROWS = 250_000
GENES, CELL_TYPES, READS = 20_000, 100, 1250


def digit_shards(data: Data, count: int) -> Path:
    """Turned and shifted digits in 50 dimensions, as Parquet files of ids, labels and vectors."""

    def write(folder: Path) -> None:
        pca = tr.PCA(50, device="cpu").fit(data.mnist.values)
        for number, (first, x, labels) in enumerate(_in_shards(data, count, pca.transform)):
            vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
            table = pa.table({"id": np.arange(first, first + len(x)), "digit": labels, "embedding": vectors})
            pq.write_table(table, folder / f"part-{number}.parquet", 50_000, use_dictionary=["digit"])

    return _made(data, f"digits_{count}", write)


def pixel_shards(data: Data, count: int) -> Path:
    """The same digits as 768 of their pixels, in .npy files of float16."""

    def write(folder: Path) -> None:
        for number, (_, x, _) in enumerate(_in_shards(data, count, lambda x: x[:, 8:-8].astype(np.float16))):
            np.save(folder / f"part-{number}.npy", x)

    return _made(data, f"pixels_{count}", write)


def cell_file(data: Data, count: int) -> Path:
    """Made-up counts of about 750 genes in each cell, in an .h5ad file."""

    def write(folder: Path) -> None:
        rng, anndata = np.random.default_rng(0), optional("anndata", "h5ad")
        usual = rng.lognormal(0, 1.7, GENES)
        rates = usual * np.where(
            rng.random((CELL_TYPES, GENES)) < 0.04, rng.lognormal(0, 1.5, (CELL_TYPES, GENES)), 1
        )
        pools = np.stack([rng.choice(GENES, 2**17, p=own / own.sum()) for own in rates]).astype(np.int32)
        kinds = rng.choice(CELL_TYPES, data.size(count), p=rng.dirichlet(np.full(CELL_TYPES, 3)))
        obs = pd.DataFrame({"type": pd.Categorical(kinds)}).rename("cell{}".format)
        var = pd.DataFrame(index=[f"gene{number}" for number in range(GENES)])
        anndata.AnnData(obs=obs, var=var).write_h5ad(folder / "cells.h5ad")
        with h5py.File(folder / "cells.h5ad", "r+") as file:
            for first in range(0, len(kinds), 20_000):
                own = kinds[first : first + 20_000, None]
                reads = np.sort(pools[own, rng.integers(2**17, size=(len(own), READS), dtype=np.int32)])
                starts = np.arange(0, reads.size + 1, READS, dtype=np.int32)
                x = scipy.sparse.csr_matrix(
                    (np.ones(reads.size, "f4"), reads.ravel(), starts), (len(own), GENES)
                )
                x.sum_duplicates()
                if first:
                    anndata.io.sparse_dataset(file["X"]).append(x)
                else:
                    anndata.io.write_elem(file, "X", x, dataset_kwargs={"indptr_dtype": "int64"})

    return _made(data, f"cells_{count}", write) / "cells.h5ad"


def _made(data: Data, name: str, write: Callable[[Path], None]) -> Path:
    if not (folder := data.root.absolute() / f"{name}_{data.shrink}").exists():
        (draft := folder.with_suffix(".draft")).mkdir(exist_ok=True)
        write(draft)
        draft.rename(folder)
    return folder


def _in_shards(
    data: Data, count: int, convert: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each shard's first row number, its rows and their labels. The least changed digits come first."""
    images, labels, count = data.mnist.values.reshape(-1, 28, 28), data.mnist.labels, data.size(count)
    moves = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda move: math.hypot(*move))
    turned = (scipy.ndimage.rotate(images, turn, (1, 2), reshape=False, order=1) for turn in TURNS)
    copies = (convert(np.roll(x, move, (1, 2)).reshape(-1, 784)) for x in turned for move in moves)
    for first in range(0, count, size := len(images) * (SHARD_ROWS // 70_000)):
        x = np.concatenate(list(itertools.islice(copies, size // len(images))))[: count - first]
        yield first, x, np.resize(labels, len(x))
