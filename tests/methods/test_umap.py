"""UMAP and PaCMAP: their quality, their options, and the inputs that trouble other libraries."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import torchreduce as tr
from tests.support import assert_near, blobs, fuzzy_graph, recall
from torchreduce.dissimilarities.spaces import euclidean_space
from torchreduce.graph.closeness import fit_curve
from torchreduce.methods.neighbors.starts import rough_start, scaled

DIGITS, LABELS = load_digits(return_X_y=True)
both = pytest.mark.parametrize("kind", [tr.UMAP, tr.PaCMAP])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def accuracy(z, labels):
    return (KNeighborsClassifier(10).fit(z, labels).predict(None) == labels).mean()


def test_the_curve_and_the_weights_are_the_papers(device):
    assert fit_curve(0.1, 1.0) == pytest.approx((1.577, 0.895), abs=1e-3)
    x = normal(120, 6)
    assert_near(tr.UMAP(device=device).fit(x).graph_.toarray(), fuzzy_graph(pdist(x)), 1e-4)


@pytest.mark.parametrize(
    ("model", "least"),
    [
        (tr.UMAP(), 0.49),
        (tr.UMAP(1), 0.25),
        (tr.UMAP(5, metric="cosine"), 0.52),
        (tr.UMAP(50, init="random"), 0.5),
        (tr.PaCMAP(), 0.42),
        (tr.PaCMAP(3, local=True), 0.5),
        (tr.TSNE(perplexity=[10, 60]), 0.55),
        (tr.ParametricMap(loss="umap"), 0.3),
    ],
    ids=repr,
)
@pytest.mark.not_pretend
def test_the_digits_are_mapped_well(model, least, device):
    z = model.set_params(device=device).fit_transform(DIGITS)
    assert recall(DIGITS, z) > least
    assert accuracy(z, LABELS) > 0.94


def test_min_dist_loosens_the_clusters():
    gaps = [
        NearestNeighbors().fit(tr.UMAP(min_dist=d).fit_transform(DIGITS)).kneighbors()[0].mean()
        for d in (0, 0.8)
    ]
    assert gaps[1] > 2 * gaps[0]


@both
def test_one_seed_gives_the_same_bits_on_any_number_of_threads(kind):
    x, before, maps = (normal(9000, 12) @ normal(12, 300)).astype(np.float32), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            maps.append(kind(device="cpu").fit_transform(x))
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*maps)


@both
def test_new_rows_land_inside_their_clusters_whatever_the_batch(kind, device):
    model, new = kind(device=device).fit(DIGITS[:1400]), DIGITS[1400:]
    z, fitted = model.transform(new), model.embedding_
    assert KNeighborsClassifier(10).fit(fitted, LABELS[:1400]).score(z, LABELS[1400:]) > 0.93
    np.testing.assert_array_equal(np.concatenate([model.transform(row[None]) for row in new[:20]]), z[:20])
    near = NearestNeighbors(n_neighbors=5).fit(fitted)
    usual = near.kneighbors()[0].mean()
    assert near.kneighbors(z)[0].mean() < 1.2 * usual  # so they form no ring
    gaps = np.sort(cdist(DIGITS[:1400], DIGITS[:1400]))[:, 1:2]
    for share in (1e-3, 1e-2):
        moved = model.transform(DIGITS[:1400] + share * gaps * normal(1400, 64) / 8)
        assert np.median(np.linalg.norm(moved - fitted, axis=1)) < 0.1 * usual
    assert (
        np.median(np.linalg.norm(model.transform(new + 1e-4 * normal(*new.shape)) - z, axis=1)) < 0.01 * usual
    )


def test_densmap_keeps_the_clusters_sizes(device):
    x = np.concatenate([size * normal(400, 8, seed=size) + 60 * np.eye(8)[size] for size in (1, 2, 6)])

    def radii(points):
        return np.log(np.square(NearestNeighbors(n_neighbors=15).fit(points).kneighbors()[0]).mean(1))

    plain, dense = (
        np.corrcoef(radii(x), radii(tr.UMAP(densmap=on, device=device).fit_transform(x)))[0, 1]
        for on in (False, True)
    )
    assert plain < 0.4 < 0.85 < dense


def test_targets_count_only_when_asked_for(device):
    x, classes = normal(600, 10), np.arange(600) % 3
    np.testing.assert_array_equal(*(tr.UMAP(device=device).fit_transform(x, y) for y in (classes, None)))
    model = tr.UMAP(supervised=True, device=device)
    assert accuracy(model.fit_transform(x, np.array(list("abc"))[classes]), classes) > 0.9
    np.testing.assert_array_equal(
        model.fit_transform(x, np.where(classes == 2, -1, classes)),
        model.fit_transform(x, pd.Series(["a", "b", None])[classes].to_numpy()),
    )
    z, numbers = model.fit_transform(x, normal(600, seed=1)), normal(600, seed=1)
    assert (
        np.corrcoef(numbers, numbers[NearestNeighbors().fit(z).kneighbors()[1]].mean(1))[0, 1] > 0.6
    )  # 0 without them
    with pytest.raises(ValueError, match="UMAP needs y"):
        model.fit(x)


@both
@pytest.mark.parametrize("bridge", [0, 12])
def test_pieces_that_are_apart_or_nearly_so_keep_their_places(kind, bridge, device):
    centres = 40 * normal(30, 2) @ normal(2, 9)
    x = np.concatenate([centres.repeat(70, 0) + normal(2100, 9) / 9, np.linspace(*centres[:2], bridge)])
    z = kind(device=device).fit_transform(x)[:2100]
    assert accuracy(z, np.arange(30).repeat(70)) > 0.98
    assert np.corrcoef(pdist(centres), pdist(z.reshape(30, 70, 2).mean(1)))[0, 1] > 0.6


@both
def test_more_duplicates_than_neighbours(kind, device):
    x = np.concatenate([DIGITS[:600], DIGITS[:5].repeat(100, 0)])
    z = kind(device=device).fit_transform(x)
    np.testing.assert_array_equal(z[600:], z[:5].repeat(100, 0))
    assert accuracy(z[:600], LABELS[:600]) > 0.9


def test_rows_with_nothing_in_common_with_any_other_join_nothing(device):
    x = np.zeros((210, 50))
    x[:100, :20], x[100:200, 20:40], x[200:, 40:] = (
        normal(100, 20) > 0,
        normal(100, 20, seed=1) > 0,
        np.eye(10),
    )
    model = tr.UMAP(metric="jaccard", device=device).fit(x)
    assert model.graph_[200:].nnz == model.graph_[:100, 100:].nnz == 0
    assert accuracy(model.embedding_[:200], np.arange(200) // 100) == 1


@both
@pytest.mark.parametrize("n", [3, 4, 5, 11, 16, 31])
def test_tiny_inputs(kind, n, device):
    z = kind(device=device).fit_transform(blobs(n))
    assert np.isfinite(z).all()
    assert pdist(z).min() > 0


def test_a_row_that_is_every_rows_neighbour_throws_no_outliers(device):
    x = np.concatenate([np.zeros((1, 200)), normal(3000, 200)])
    model = tr.UMAP(device=device).fit(x)
    lengths = np.linalg.norm(model.embedding_, axis=1)
    assert model.graph_[0].nnz == 3000
    assert lengths.max() < 3 * np.median(lengths)


def test_the_start_of_many_float32_rows_does_not_collapse():
    x = (1e3 + normal(600_000, 3) * [3, 2, 1]).astype(np.float32)
    start = scaled(rough_start(euclidean_space(torch.from_numpy(x)), 2, 0), 1.0, 0).numpy()
    assert start.std(0) == pytest.approx([1, 2 / 3], rel=0.05)
