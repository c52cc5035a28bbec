"""What only a real GPU can show: its threads' rounding, and recorded launches."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import torchreduce as tr
from benchmarks import synthetic
from tests.support import assert_near
from torchreduce.ops.algebra.nonnegative import nonnegative_descent
from torchreduce.ops.search.affinities import conditional_probabilities
from torchreduce.runtime.replay import Replayer

pytestmark = pytest.mark.not_pretend
BRIEF = {"max_epochs": 3, "batch_size": 130}
REPLAYED = {
    "t-SNE": (tr.TSNE, {}, 900),
    "t-SNE on the grid": (tr.TSNE, {}, 24_000),
    "autoencoder": (tr.Autoencoder, BRIEF, 2500),
    "convolutions": (tr.Autoencoder, BRIEF | {"image_shape": (4, 5)}, 2500),
} | {loss: (tr.ParametricMap, BRIEF | {"loss": loss}, 2500) for loss in ("tsne", "umap", "stress", "sammon")}


def fitted(case, gpu):
    kind, params, n = REPLAYED[case]
    return kind(device=gpu, **params).fit_transform(synthetic.clustered(n, 20))


@pytest.mark.parametrize("case", REPLAYED)
def test_replaying_changes_no_bit(case, gpu, monkeypatch):
    replayed = fitted(case, gpu)
    monkeypatch.setattr(Replayer, "__call__", lambda _, function, *arguments, key=None: function(*arguments))
    np.testing.assert_array_equal(replayed, fitted(case, gpu))


def test_threads_record_side_by_side(gpu):
    cases = 2 * ["t-SNE", "autoencoder", "tsne", "t-SNE on the grid"]
    wanted = [fitted(case, gpu) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        for found, alone in zip(pool.map(lambda case: fitted(case, gpu), cases), wanted, strict=True):
            np.testing.assert_array_equal(found, alone)


def test_recordings_leave_no_memory_behind(gpu):
    held = []
    for _ in range(4):
        for case in ("t-SNE on the grid", "autoencoder"):
            fitted(case, gpu)
        gc.collect()
        held.append(torch.cuda.memory_reserved(gpu))
    assert held[3] <= held[1]


def test_no_row_in_a_million_is_lost_to_threads_that_disagree(gpu):
    generator = torch.Generator().manual_seed(0)
    factor, best = torch.rand(1, 30, 3, generator=generator), torch.rand(1, 10**6, 3, generator=generator)
    gram, best = (factor.mT @ factor).to(gpu), best.to(gpu)
    assert_near(nonnegative_descent(0 * best, best @ gram, gram, 5000, 1e-6), best, 1e-3)
    p = conditional_probabilities(torch.rand(10**6, 90, generator=generator).to(gpu) + 1, 30.0)
    assert float((torch.special.entr(p).sum(1).exp() - 30).abs().max()) < 0.01
