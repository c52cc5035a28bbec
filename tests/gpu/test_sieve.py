"""The GPU's neighbour search. Its definitions run anywhere."""

import numpy as np
import pytest
import torch

from benchmarks import synthetic
from tests.gpu.traffic import bytes_of_search
from torchreduce.dissimilarities.spaces import euclidean_space
from torchreduce.graph.search import find_neighbors
from torchreduce.ops.search import candidates
from torchreduce.ops.search.sieve import SieveIndex


def awkward(kind, n=2100, p=9):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(n, p)), np.arange(n) % 7
    return {
        "one cloud": x,
        "tight groups, far apart": 1e-3 * x + 100 * rng.normal(size=(7, p))[group],
        "a large offset": x + 1e4,
        "ties and repeats": np.round(x / 1.5),
        "an outlier": x * np.where(np.arange(n) == 0, 1e6, 1)[:, None],
    }[kind]


def with_ten_bits(a, b):
    """As tensor cores multiply."""
    a, b = ((part.view(torch.int32) & -(2**13)).view(torch.float32) for part in (a, b))
    return a @ b.T


@pytest.mark.parametrize(
    "kind", ["one cloud", "tight groups, far apart", "a large offset", "ties and repeats", "an outlier"]
)
@pytest.mark.parametrize(("dtype", "k"), [(torch.float32, 90), (torch.float64, 7)])
def test_the_search_is_exact_despite_rough_products(kind, dtype, k, device, monkeypatch):
    monkeypatch.setattr(candidates, "rough_products", with_ten_bits)
    x = torch.tensor(awkward(kind), dtype=dtype, device=device)
    index = SieveIndex(x, len(x))
    assert len(index.centres) > 1
    for queries in (None, x[:70] * 1.0001):
        found, indices = index.search(k, queries=queries)
        asked = x if queries is None else queries
        every = torch.cdist(asked.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")
        every = every.fill_diagonal_(torch.inf) if queries is None else every
        for wanted in (every.topk(k, largest=False).values, every.gather(1, indices.long())):
            torch.testing.assert_close(found.double(), wanted, rtol=1e-6, atol=0)
        assert (indices.sort().values.diff() > 0).all()


@pytest.mark.not_pretend
@pytest.mark.parametrize("width", [3, 30, 100, 200, 784, 1536])
def test_rows_of_any_width(width, gpu):
    x = torch.from_numpy(synthetic.dense(12_000, width)).to(gpu)
    index = euclidean_space(x).index(len(x))
    assert isinstance(index, SieveIndex)
    every = torch.cdist(index.x.double(), index.x.double()).fill_diagonal_(torch.inf)
    torch.testing.assert_close(index.search(10)[0], every.topk(10, largest=False).values.float())


def test_nearby_parts_alone_give_the_recall_that_is_reported(gpu):
    x = torch.from_numpy(synthetic.dense(30_000, 40)).to(gpu)
    found = find_neighbors(euclidean_space(x), 10)
    rows = found.order[::50]
    true = torch.cdist(x[rows], x).topk(11, largest=False).indices[:, 1:]
    recall = (found.indices[::50, :, None] == true[:, None]).any(2).float().mean().item()
    assert 0.95 <= found.recall < 1
    assert recall == pytest.approx(found.recall, abs=0.02)


def test_the_bytes_moved_grow_far_slower_than_the_pairs(meter):
    small, large = (bytes_of_search(synthetic.clustered(n, 50), 90, meter)[0] / n for n in (12_000, 36_000))
    assert large < 2 * small
    assert large < 8 * 36_000  # writing each distance, and reading it once
