"""Made-up tables with the structure of real ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfTransformer

PROGRAMMES = 20


def dense(n: int, p: int, seed: int = 0) -> np.ndarray:
    """Gaussian, with column j scaled by j^-0.7."""
    scales = np.arange(1, p + 1, dtype=np.float32) ** -0.7
    return np.random.default_rng(seed).standard_normal((n, p), np.float32) * scales


def clustered(n: int, p: int, seed: int = 0) -> np.ndarray:
    """Ten such clouds, which overlap a little."""
    return dense(n, p, seed) + 2 * dense(10, p, seed + 1)[np.arange(n) % 10]


def mixtures(n: int, p: int, seed: int = 0) -> np.ndarray:
    """Laplace sources, mixed at random."""
    rng = np.random.default_rng(seed)
    return (rng.laplace(size=(n, p)) @ rng.normal(size=(p, p))).astype(np.float32)


def counts(n: int, p: int, seed: int = 0, density: float = 0.075) -> scipy.sparse.csr_array:
    """Poisson draws from sparse programmes. About `density` of the cells are not zero."""
    rng = np.random.default_rng(seed)
    programmes = rng.gamma(1, size=(PROGRAMMES, p)) * (rng.random((PROGRAMMES, p)) < 0.2) + 0.01
    programmes *= 1.15 * max(density, 20 / p) / programmes.mean()
    usage = rng.dirichlet(np.full(PROGRAMMES, 0.3), n)
    parts = np.array_split(usage, 1 + n * p // 2**22)
    return scipy.sparse.vstack(
        [scipy.sparse.csr_array(rng.poisson(part @ programmes).astype(np.float32)) for part in parts]
    )


def ratings(n: int, p: int, seed: int = 0) -> np.ndarray:
    """Answers from 1 to 5 to questions that share three traits."""
    return np.clip(np.round(3 + unrounded_ratings(n, p, seed)), 1, 5)


def unrounded_ratings(n: int, p: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(n, 3)) @ rng.normal(0, 0.6, (3, p))
    return (traits + rng.normal(0, 0.6, (n, p))).astype(np.float32)


def mixed(n: int, seed: int = 0) -> pd.DataFrame:
    """Ten numeric and ten categorical columns."""
    rng = np.random.default_rng(seed)
    columns = {f"x{i}": pd.Series(rng.gamma(2, size=n)) for i in range(10)}
    return pd.DataFrame(
        columns | {f"c{i}": pd.Series(rng.choice(list("abcde"), n), dtype=object) for i in range(10)}
    )


def branching_tree(
    n: int, p: int, seed: int = 0, branches: int = 6
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Noisy rows along straight branches, and a function for some rows' condensed distances on the tree."""
    rng, length = np.random.default_rng(seed), n // branches
    parents = np.arange(n) - 1
    parents[0] = 0
    for first in range(length, branches * length, length):
        parents[first] = rng.integers(first)
    directions, x = rng.normal(size=(branches, p)) / length, np.zeros((n, p))
    for row in range(1, n):
        x[row] = x[parents[row]] + directions[min(row // length, branches - 1)]
    tree = scipy.sparse.csr_array((np.ones(n), (np.arange(n), parents)), (n, n))

    def paths(rows: np.ndarray) -> np.ndarray:
        return squareform(shortest_path(tree, directed=False, indices=rows)[:, rows])

    return (x + 0.15 * rng.normal(size=(n, p))).astype(np.float32), paths


def texts(n: int, words: int = 50_000, topics: int = 400) -> scipy.sparse.csr_array:
    """TF-IDF of texts of about 50 words, drawn by Zipf's law from the language, a topic and a subtopic."""
    rng = np.random.default_rng(0)
    rows = np.arange(n).repeat(10 + rng.poisson(40, n))
    subtopic = rng.integers(20 * topics, size=n)[rows]
    source = rng.choice(3, len(rows), p=[0.55, 0.3, 0.15])
    ranks = (np.choose(source, [words, 2000, 200]) ** rng.random(len(rows))).astype(int) - 1
    firsts = rng.integers(words, size=21 * topics)
    offsets = np.choose(source, [0, firsts[subtopic // 20], firsts[topics + subtopic]])
    counts = scipy.sparse.csr_array((np.ones(len(rows)), (rows, (offsets + 7 * ranks) % words)), (n, words))
    return scipy.sparse.csr_array(TfidfTransformer().fit_transform(counts), dtype=np.float32)


def fingerprints(n: int, bits: int = 2048) -> scipy.sparse.csr_array:
    """Molecules of a scaffold and four side groups, which each set some bits. A few bits are common."""
    rng = np.random.default_rng(0)
    scaffolds, groups = (
        (bits ** rng.random(shape) ** 0.6).astype(int) for shape in ((n // 40, 24), (3000, 7))
    )
    sides = groups[(3000 ** rng.random((n, 4))).astype(int)].reshape(n, -1)
    columns = np.c_[scaffolds[rng.integers(len(scaffolds), size=n)], sides]
    cells = np.arange(n).repeat(columns.shape[1]), columns.ravel()
    return scipy.sparse.csr_array((np.ones(columns.size, np.float32), cells), (n, bits)).sign()


def batched(n: int, p: int, batches: int, kinds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows like principal components, their batches and their kinds. A batch shifts each kind apart."""
    rng = np.random.default_rng(0)
    scales = (6 / np.sqrt(1 + np.arange(p))).astype(np.float32)
    sizes = 1 / np.sqrt(1 + np.arange(kinds))
    kind, batch = rng.choice(kinds, n, p=sizes[::-1] / sizes.sum()), rng.integers(batches, size=n)
    shifts = 0.4 * rng.normal(size=(batches, 1, p)) + 0.2 * rng.normal(size=(batches, kinds, p))
    means = ((rng.normal(size=(kinds, p)) + shifts) * scales).astype(np.float32)
    x = rng.standard_normal((n, p), np.float32)
    x *= np.maximum(0.8, 0.4 * scales)
    for first in range(0, n, 2**16):
        x[first : first + 2**16] += means[batch[first : first + 2**16], kind[first : first + 2**16]]
    return x, batch, kind


def batched_counts(n: int, p: int, batches: int, kinds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts of cells, their batches and their kinds."""
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(kinds, size=n), rng.integers(batches, size=n)
    logs = (
        rng.normal(0, 0.5, p) + rng.normal(0, 0.7, (kinds, p))[kind] + rng.normal(0, 0.4, (batches, p))[batch]
    )
    return rng.poisson(np.exp(logs + rng.normal(0, 0.2, (n, 1)))).astype(np.float32), batch, kind


def write_tenx_folder(
    folder: Path, counts: np.ndarray, barcodes: Sequence[str], genes: Sequence[str]
) -> None:
    folder.mkdir(parents=True)
    scipy.io.mmwrite(folder / "matrix.mtx", scipy.sparse.coo_array(counts.T.astype(int)))
    (folder / "barcodes.tsv").write_text("".join(f"{barcode}\n" for barcode in barcodes))
    (folder / "features.tsv").write_text("".join(f"id-{gene}\t{gene}\tGene Expression\n" for gene in genes))
