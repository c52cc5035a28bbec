"""Novelty, transferred labels, rows that are added to a map, and a map's overall layout."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import torchreduce as tr
from benchmarks.measures import purity
from benchmarks.synthetic import batched
from tests.support import assert_near, blobs, quick, recall
from torchreduce.exceptions import UnrelatedRowsWarning
from torchreduce.methods import METHODS

X, _, KIND = batched(2400, 20, batches=1, kinds=5)
MAPS = ["tsne", "umap", "pacmap"]
SHORT = {"tsne": {"early_iter": 60, "max_iter": 260}}


@pytest.mark.parametrize("width", [2, 20])
def test_one_ordinary_row_in_twenty_is_novel_and_every_row_of_a_new_kind(width, device):
    x, _, kind = batched(7000, width, batches=1, kinds=5)
    x += 50 * (width == 2) * (kind == 0)[:, None]
    old = x[kind != 0]
    model = tr.UMAP(n_epochs=1, device=device).fit(old[::2])
    novelty = model.novelty(old[1::2])
    assert 0.03 < (novelty > 0.95).mean() < 0.07
    assert 0.45 < novelty.mean() < 0.55
    assert (model.novelty(x[kind == 0]) > 0.95).mean() > 0.95
    assert model.novelty(100 * old[:5]).min() > 0.99
    np.testing.assert_array_equal(model.novelty(old[1:9:2]), novelty[:4])


def test_the_heart_of_a_cloud_is_not_novel():
    x = np.random.default_rng(0).normal(size=(800, 12))
    assert tr.UMAP(n_epochs=1).fit(x).novelty(np.zeros((1, 12)))[0] < 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"autoencoder", "parametric"}))
def test_every_method_knows_a_novel_row(name):
    model = quick(name).fit(x := blobs())
    is_kept = len(getattr(model.tensors, "training_rows_", ()))
    if not is_kept:
        with pytest.raises(ValueError, match="keeps no training rows"):
            model.novelty(x)
    low, high = model.novelty(np.stack([x[::3].mean(0), x[0] + 30]), reference=None if is_kept else x)
    assert low < 0.5 < high == 1


def test_novelty_follows_the_models_metric():
    x, new = abs(X[:300]), abs(X[300:400])
    wanted = tr.ClassicalMDS(metric="manhattan").fit(x).novelty(new)
    d = tr.dissimilarity(np.r_[x, new], metric="manhattan")
    ready = tr.ClassicalMDS(metric="precomputed").fit(d[:300, :300])
    assert_near(ready.novelty(d[300:, :300], reference=d[:300, :300]), wanted, 0.01)
    by_angle = tr.ClassicalMDS(metric="cosine").fit(x)
    assert_near(by_angle.novelty(64 * new), by_angle.novelty(new), 0.01)


def test_labels_are_transferred_with_their_confidence(device):
    ids = [f"r{row}" for row in range(600)]
    reference = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), ids)
    labels = pd.Series(np.where(reference[0] > 0, "right", "left"), ids).mask(np.arange(600) % 3 > 0)
    query = pd.DataFrame([[-1, 0], [1, 0], [0, 0], [30, 0]], list("abcd"))
    found = tr.analysis.transfer_labels(reference, labels[::-1], query, device=device)
    assert found.label[["a", "b", "d"]].tolist() == ["left", "right", "right"]
    assert found.confidence["c"] < 0.9 < found.confidence["a"] == 1
    assert found.novelty["c"] < 0.5 < found.novelty["d"] == 1


def test_the_confidence_in_shuffled_labels_is_low():
    labels = np.random.default_rng(0).permutation(KIND[:1000])
    assert tr.analysis.transfer_labels(X[:1000], labels, X[1000:]).confidence.mean() < 0.6


@pytest.mark.parametrize("name", MAPS)
def test_a_new_kind_forms_an_island_and_ordinary_rows_do_not(name, device, tmp_path):
    x, kind = X[:900], KIND[:900]
    is_new = (kind == 0) | (np.arange(900) % 3 == 0)
    model = METHODS[name](device=device, **SHORT.get(name, {}))
    before = model.fit_transform(x[~is_new])
    z = model.extend(x[is_new])
    np.testing.assert_array_equal(model.embedding_, np.r_[before, z])
    assert purity(model.embedding_, np.r_[kind[~is_new], kind[is_new]], k=10) > 0.97
    gaps = KDTree(before).query(z)[0]
    assert np.median(gaps[kind[is_new] == 0]) > 4 * np.median(gaps[kind[is_new] != 0])
    ordinary = np.r_[before, z[kind[is_new] != 0]]
    assert tr.analysis.mixing(ordinary, np.arange(len(ordinary)) >= len(before), k=10) > 0.75
    model.save(tmp_path / "model.pt")
    loaded = tr.load(tmp_path / "model.pt", device=device)
    np.testing.assert_array_equal(loaded.transform(x[is_new]), z)
    assert np.mean(loaded.novelty(X[900:][KIND[900:] == 0]) > 0.95) < 0.3


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("k", [1, 3])
def test_extend_takes_known_repeated_and_unrelated_rows(name, k):
    model = quick(name, n_components=k).fit(x := blobs())
    with pytest.warns(UnrelatedRowsWarning, match="Row 3 is"):
        z = model.extend(np.stack([x[7], x[1] + 0.1, x[1] + 0.1, x[0] + 1e4]))
    np.testing.assert_array_equal(z[:2], [model.embedding_[7], z[2]])
    assert model.is_set_apart(model.tensors.embedding_).nonzero().tolist() == [[63]]
    assert model.extend(x[:1] + 0.2).shape == (1, k)
    with pytest.raises(ValueError, match="NaN"):
        model.extend(x * np.nan)
    assert len(model.embedding_) == len(model.training_rows_) == 65


def test_new_rows_that_are_only_less_noisy_form_no_island():
    rng, kind = np.random.default_rng(0), np.arange(900) % 3
    x = 30 * np.eye(20)[kind] + rng.normal(size=(900, 20)) * np.where(np.arange(900) < 600, 1, 0.5)[:, None]
    model = tr.UMAP().fit(x[:600])
    model.extend(x[600:])
    assert tr.analysis.mixing(model.embedding_, np.arange(900) < 600) > 0.5


def test_extend_keeps_sparse_rows_sparse(monkeypatch):
    monkeypatch.setattr("torchreduce.inputs.tables.MOST_CELLS_MADE_DENSE", 0)
    x = scipy.sparse.csr_array(np.where(abs(X[:300]) > 1, X[:300], 0))
    model = tr.UMAP(metric="cosine").fit(x[:200])
    z = model.extend(x[200:])
    np.testing.assert_array_equal(model.transform(x[200:]), z)
    assert len(model.training_rows_) == x.nnz
    assert purity(model.embedding_, KIND[:300], k=5) > 0.9


def test_maps_that_share_some_ids_are_aligned_by_those():
    truth = pd.DataFrame(X[:50, :2].astype(float), [f"r{row}" for row in range(50)])
    turned = truth.iloc[20:] @ [[0, -3], [3, 0]] + 7
    assert_near(tr.analysis.align(turned, truth.iloc[:30]), truth.iloc[20:], 1e-12)
    with pytest.raises(ValueError, match="share 2 ids"):
        tr.analysis.align(turned, truth.iloc[:22])


@pytest.mark.parametrize(("name", "metric"), [("tsne", "euclidean"), ("umap", "manhattan")])
def test_global_weight_keeps_the_gaps_between_clusters(name, metric, device):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(12, 8)) * [40, 15, 3, 3, 3, 3, 3, 3], 50, 0) + rng.normal(size=(600, 8))
    model = METHODS[name](metric=metric, device=device, **SHORT.get(name, {}))
    plain, kept = (model.set_params(global_weight=weight).fit_transform(x) for weight in (0, 1))
    d = pdist(x, "cityblock" if metric == "manhattan" else metric)
    assert 1 - spearmanr(d, pdist(kept))[0] < 0.7 * (1 - spearmanr(d, pdist(plain))[0])
    assert recall(x, kept) > recall(x, plain) - 0.04


def test_the_verdict_suggests_global_weight_until_it_is_set():
    x = np.repeat(np.eye(6) * [9, 20, 40, 80, 160, 320], 40, 0) + np.random.default_rng(0).normal(
        size=(240, 6)
    )
    for weight in (0, 1):
        model = tr.UMAP(global_weight=weight)
        assert ("global_weight=1" in tr.explore(model.fit_transform(x), data=x, model=model).html) == (
            not weight
        )
