"""The approximate search of large tables on the CPU."""

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist

import torchreduce as tr
from benchmarks import synthetic
from tests.support import assert_near
from torchreduce.dissimilarities.coding import Coding
from torchreduce.dissimilarities.spaces import SparseSpace
from torchreduce.graph import search
from torchreduce.graph.walk import walked_neighbors
from torchreduce.ops.rows import Rows, TensorRows
from torchreduce.ops.search.sparse_index import SPARSE_METRICS
from torchreduce.ops.search.sparse_index_cpu import ListIndex
from torchreduce.ops.search.walk import dense, leaves
from torchreduce.runtime import threads
from torchreduce.runtime.shard import ALONE

N = 8000


def walked(rows, k=10):
    return walked_neighbors(dense.DenseSource(rows), k, ALONE, 0)


def shares_found(x, graph, rows, metric="euclidean"):
    """For each of `rows`. The distances must be right too."""
    k = graph.indices.shape[1]
    everything = cdist(x[rows], x, metric)
    assert_near(graph.distances[rows], np.take_along_axis(everything, graph.indices[rows], 1), 1e-5)
    assert (np.diff(np.sort(np.c_[graph.indices, np.arange(len(x))])) > 0).all()
    return (graph.distances[rows] <= np.sort(everything)[:, k, None] * (1 + 1e-5)).mean(1)


@pytest.mark.parametrize(("k", "dtype", "metric"), [(1, "f4", "euclidean"), (40, "f8", "cosine")])
def test_a_walk_finds_nearly_all_the_neighbours(k, dtype, metric, monkeypatch):
    monkeypatch.delattr(search, "_by_index")
    x = synthetic.clustered(2 * N, 30).astype(dtype)
    graph = tr.neighbors(x, k, metric, device="cpu")
    assert shares_found(x, graph, np.arange(0, len(x), 17), metric).mean() > 0.94
    assert 0.95 <= graph.recall < 1


@pytest.mark.parametrize("kind", ["tight cluster", "far offset", "copies", "one row repeated", "far apart"])
def test_what_bytes_cannot_tell_apart_is_still_found(kind):
    x, rows = synthetic.clustered(N, 30), np.arange(60)
    if kind == "tight cluster":  # too small to show in the sample
        x[:60] = x[100] + 1e-4 * x[:60]
    elif kind == "far offset":
        x += 1000
    elif kind == "copies":
        x = x[np.arange(N) // 7]
    elif kind == "one row repeated":
        x[30:5000] = x[30]
    else:
        x[::2] += 3000
    assert shares_found(x, tr.neighbors(x, 14, exact=False, device="cpu"), rows).mean() > 0.93


class OnlyInParts(Rows):
    def __init__(self, x):
        self.x, self.shape = x, tuple(x.shape)

    def take(self, rows):
        assert len(self.x[rows]) < len(self.x) / 2
        return self.x[rows]


def test_the_rows_are_read_in_parts_and_any_threads_give_one_result(monkeypatch):
    x = torch.from_numpy(synthetic.clustered(N, 30))
    wanted = walked(TensorRows(x))
    monkeypatch.setattr("torchreduce.runtime.tiles.CPU_TILE_CELLS", 30_000)
    monkeypatch.setattr(dense, "EXACT_CELLS", 30_000)
    monkeypatch.setattr(dense, "HELD_CELLS", 50_000)
    monkeypatch.setattr(threads, "SERIAL_COST", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.testing.assert_close(walked(OnlyInParts(x)), wanted, rtol=0, atol=0)


def test_a_processor_that_multiplies_floats_finds_as_much(monkeypatch):
    monkeypatch.setattr(leaves, "MULTIPLIES_PAIRS", False)
    assert walked(TensorRows(torch.from_numpy(synthetic.clustered(N, 30)))).recall >= 0.95


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_the_lists_of_a_sparse_table_give_its_exact_neighbours(metric):
    table = synthetic.texts(2100, words=3000).toarray().astype(float)
    table[5], table[6] = table[4], table[6] * (metric == "cosine")
    x = torch.from_numpy(table).to_sparse_csr()
    space = SparseSpace(x, Coding(metric))
    index = space.index(len(table))
    assert isinstance(index, ListIndex)
    everything = tr.dissimilarity(table, metric=metric)[:40] / space.unit
    found, indices = index.search(9, queries=space.take(slice(0, 40)))
    assert_near(found, np.sort(everything)[:, :9], 1e-6)
    assert_near(found, np.take_along_axis(everything, indices.numpy(), 1), 1e-6)
    assert_near(index.search(8, torch.arange(40))[0], found[:, 1:], 1e-9)


@pytest.mark.parametrize(
    ("metric", "make", "form"),
    [("cosine", synthetic.texts, scipy.sparse.csr_array), ("jaccard", synthetic.fingerprints, np.asarray)],
)
def test_sparse_rows_are_walked(metric, make, form, monkeypatch):
    x = make(6000)
    x = x if form is scipy.sparse.csr_array else x.toarray()
    exact = tr.neighbors(x, 10, metric, exact=True, device="cpu")
    monkeypatch.delattr(search, "_by_index")
    graph = tr.neighbors(x, 10, metric, device="cpu")
    assert (graph.distances >= exact.distances - 1e-6).all()
    assert (graph.distances <= exact.distances[:, -1:] + 1e-6).mean() > 0.95
