"""The benchmarks' data. Everything is float32 and seeded."""

import functools
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.sparse

import torchreduce as tr
from benchmarks import synthetic
from torchreduce.data.images import MNIST, FashionMNIST
from torchreduce.data.modules import table_of
from torchreduce.io.table import Table

SENTENCES = Path(__file__).parents[2] / "shared" / "data" / "sentences.npz"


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

    def sentences(self) -> np.ndarray:
        """Embeddings from the reference data or, without that, made-up ones."""
        if not SENTENCES.exists():
            return synthetic.clustered(self.size(40_000), 384)
        return np.load(SENTENCES)["x"][: self.size(40_000)].astype(np.float32)

    def size(self, count: int) -> int:
        return count // self.shrink

    def rows(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.mnist))[: count // self.shrink]

    def some(self, count: int) -> np.ndarray:
        return self.reduced[self.rows(count)]

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """MNIST's training and test parts."""
        return values[: 60_000 // self.shrink], values[60_000 // self.shrink :]

    def shifted(self, count: int) -> np.ndarray:
        """The digits moved by up to three pixels each way, least first, in the same 50 dimensions."""
        pca, images = tr.PCA(50).fit(self.mnist.values), self.mnist.values.reshape(-1, 28, 28)
        moves = sorted(
            ((down, right) for down in range(-3, 4) for right in range(-3, 4)),
            key=lambda move: np.hypot(*move),
        )
        parts = [
            pca.transform(np.roll(images, move, (1, 2)).reshape(-1, 784))
            for move in moves[: -(-count // 70_000)]
        ]
        return np.concatenate(parts)[: count // self.shrink]

    def csv_file(self, name: str, rows: int, columns: int, counts: bool) -> str:
        if not (path := self.root / f"{name}_{self.shrink}.csv").exists():
            rng, shape = np.random.default_rng(0), (max(2, rows // self.shrink), columns)
            values = rng.poisson(rng.gamma(0.5, 20, columns), shape) if counts else rng.normal(size=shape)
            pd.DataFrame(values).add_prefix("x").rename("s{}".format).to_csv(path)
        return str(path)

    def tenx_file(self, cells: int = 100_000, genes: int = 30_000) -> str:
        """About 2,000 genes a cell, from 20 types of cell, packed as Cell Ranger packs them."""
        if (path := self.root / f"cells_{self.shrink}.h5").exists():
            return str(path)
        rng, cells, parts = np.random.default_rng(0), cells // self.shrink, []
        usual = rng.lognormal(0, 2, genes)
        for kind in np.array_split(np.arange(cells), 20):
            rates = usual * np.where(rng.random(genes) < 0.03, rng.lognormal(0, 1.5, genes), 1)
            reads = rng.choice(genes, (len(kind), 3700), p=rates / rates.sum()).astype(np.int32)
            starts = np.arange(0, reads.size + 1, reads.shape[1], dtype=np.int32)
            parts.append(
                scipy.sparse.csr_array(
                    (np.ones(reads.size, np.int32), reads.ravel(), starts), (len(kind), genes)
                )
            )
            parts[-1].sum_duplicates()
        counts = scipy.sparse.vstack(parts)
        names = {"id": np.arange(genes).astype("S"), "feature_type": np.full(genes, b"Gene Expression")}
        names |= {"name": np.char.add(b"gene", names["id"]), "genome": np.full(genes, b"GRCh38")}
        with h5py.File(path, "w") as file:
            for name, values in {"data": counts.data, "indices": counts.indices.astype(np.int64)}.items():
                file.create_dataset(
                    f"matrix/{name}", data=values, chunks=(80_000,), compression="gzip", shuffle=True
                )
            file["matrix"].update(
                {"indptr": counts.indptr, "shape": (genes, cells), "barcodes": np.arange(cells).astype("S")}
            )
            file["matrix"].update({f"features/{name}": values for name, values in names.items()})
        return str(path)

    def _images(self, kind: type[MNIST]) -> Table:
        module = kind(str(self.root))
        module.prepare_data()
        table = table_of(module)
        return table.take(np.arange(len(table) // self.shrink))
