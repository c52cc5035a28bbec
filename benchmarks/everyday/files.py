"""The everyday jobs of the file readers and the command line."""

import importlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
import scipy.io
import scipy.sparse

from benchmarks.everyday.job import Job
from benchmarks.everyday.tables import Tables
from torchreduce.io.reader import read
from torchreduce.methods import METHODS

TRAIN = Path(__file__).parents[2] / "train.py"


def _frame(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").rename("s{}".format)


def _anndata() -> Any:
    return importlib.import_module("anndata")


# For each suffix: the kinds of table, how to write one, and the peer that reads it.
FORMATS: dict[str, tuple[str, Callable[[Any, Path], Any], Callable[[Path], Any]]] = {
    "csv": (
        "tiny medium wide large",
        lambda x, path: _frame(x).to_csv(path),
        partial(pd.read_csv, index_col=0),
    ),
    "csv.gz": ("medium", lambda x, path: _frame(x).to_csv(path), partial(pd.read_csv, index_col=0)),
    "xlsx": ("tiny small", lambda x, path: _frame(x).to_excel(path), partial(pd.read_excel, index_col=0)),
    "parquet": ("tiny medium wide large", lambda x, path: _frame(x).to_parquet(path), pd.read_parquet),
    "vectors.parquet": (
        "medium wide large",
        lambda x, path: pd.DataFrame({"vector": list(x)}).to_parquet(path),
        lambda path: (
            pyarrow.parquet.read_table(path)[0]
            .combine_chunks()
            .flatten()
            .to_numpy()
            .reshape(pyarrow.parquet.read_metadata(path).num_rows, -1)
        ),
    ),
    "npy": ("tiny large", lambda x, path: np.save(path, x), np.load),
    "npz": ("sparse", lambda x, path: scipy.sparse.save_npz(path, x), scipy.sparse.load_npz),
    "mtx": (
        "sparse",
        lambda x, path: scipy.io.mmwrite(path, x),
        lambda path: scipy.io.mmread(path, spmatrix=False).tocsr(),
    ),
    "h5ad": (
        "medium sparse",
        lambda x, path: _anndata().AnnData(x).write_h5ad(path),
        lambda path: _anndata().read_h5ad(path),
    ),
}


def reading(suffix: str, tables: Tables) -> Iterator[Job]:
    (kinds, write, peer), path = FORMATS[suffix], tables.scratch / f"table.{suffix}"
    for table, x in tables.each(suffix, kinds):
        write(x, path)
        yield Job(table, lambda: read(path).values, partial(peer, path), lambda x: x.shape[1])


def _python(*words: Any) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def commands(tables: Tables) -> Iterator[Job]:
    """From a file to a report, with each method. The first row is what the libraries take to load."""
    yield Job("imports alone", partial(_python, "-c", "import torch, lightning, sklearn.base"))
    yield Job("--help", partial(_python, TRAIN, "--help"))
    path, trainer = tables.scratch / "command.csv", "cpu" if tables.device == "cpu" else "gpu"
    runs = (f"run_dir={tables.scratch}/run{count}" for count in range(10**6))

    def command(method: str) -> None:
        _python(TRAIN, "data=file", f"data.path={path}", f"method={method}", f"trainer={trainer}", next(runs))

    for place, method in enumerate(METHODS):
        for table, x in tables.each(method, "large" if method == "umap" else ("small", "medium")[place % 2]):
            _frame(abs(x)).to_csv(path)
            yield Job(f"{method}, {table}", partial(command, method))


GROUPS: dict[str, Callable[[Tables], Iterator[Job]]] = {
    **{f"reading {suffix}": partial(reading, suffix) for suffix in FORMATS},
    "command line": commands,
}
