"""The tables of the everyday jobs. Their sizes are drawn from a seed, so that there is nothing to tune to."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import torchreduce as tr
from benchmarks import synthetic
from torchreduce.io.reader import read

REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
# The ranges of the rows and the columns.
SHAPES = {
    "tiny": ((30, 200), (4, 12)),
    "small": ((300, 600), (10, 60)),
    "medium": ((1500, 3000), (30, 120)),
    "wide": ((150, 500), (4000, 16_000)),
    "large": ((30_000, 60_000), (20, 80)),
    "sparse": ((3000, 6000), (2000, 5000)),
}
REAL: dict[str, Callable[[Path], Any]] = {
    "iris.csv": lambda path: pd.read_csv(path).iloc[:, :4].to_numpy().copy(),
    "dune.csv": lambda path: pd.read_csv(path, index_col=0).to_numpy(float).copy(),
    "golub.csv": lambda path: pd.read_csv(path, index_col=0).to_numpy(float).T.copy(),
    "foetal_ecg.csv": lambda path: pd.read_csv(path).to_numpy().copy(),
    "mammoth.npy": np.load,
    "pbmc.h5ad": lambda path: tr.Preprocess(10_000, log1p=True).fit_transform(read(path).values),
}


class Tables:
    """`shrink` divides the rows, for a quick trial of the benchmark itself."""

    def __init__(self, seed: int, shrink: int, device: str, scratch: Path) -> None:
        self.seed, self.shrink, self.device, self.scratch = seed, shrink, device, scratch

    def each(self, job: str, kinds: str, make: Callable[..., Any] = synthetic.clustered) -> Iterator[Any]:
        """A description and a table for each kind: a shape, or a real set if it is present."""
        for kind in kinds.split():
            if kind in SHAPES:
                x = self._made_up(job, kind, make)
            elif (REAL_DATA / kind).exists():
                x = REAL[kind](REAL_DATA / kind)
                x = x[: max(60, x.shape[0] // self.shrink)]
            else:
                continue
            yield f"{Path(kind).stem} {x.shape[0]:,} × {x.shape[1]:,} {x.dtype}", x

    def _made_up(self, job: str, kind: str, make: Callable[..., Any]) -> Any:
        rng = np.random.default_rng([self.seed, zlib.crc32(f"{job} {kind}".encode())])
        n, p = (int(rng.integers(*limits)) for limits in SHAPES[kind])
        n = max(min(n, 60), n // self.shrink)
        x = (synthetic.counts if kind == "sparse" else make)(n, p, int(rng.integers(2**31)))
        return x.astype(rng.choice(["float32", "float64"]))
