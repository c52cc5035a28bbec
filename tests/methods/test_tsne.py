import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_iris
from sklearn.neighbors import KNeighborsClassifier

import torchreduce as tr
from tests.support import assert_near, blobs, exact_kl, recall
from torchreduce.data.images import MNISTSample
from torchreduce.data.modules import table_of

DIGITS, LABELS = load_digits(return_X_y=True)


@pytest.mark.not_pretend
def test_iris_is_as_good_as_rs_worst_run(read, expected, device):
    x = read("iris").to_numpy()
    assert (
        exact_kl(pdist(x), tr.TSNE(device=device).fit_transform(x), 30)
        <= expected["iris"]["tsne"]["kl_worst"]
    )


def test_the_reported_divergence_is_the_exact_one_when_all_rows_are_neighbours(device):
    x, model = load_iris().data[::2], tr.TSNE(device=device)
    z = model.fit_transform(x)
    assert float(model.kl_divergence_) == pytest.approx(exact_kl(pdist(x), z, 30), rel=1e-3)


@pytest.mark.parametrize(("dimensions", "least"), [(1, 0.4), (2, 0.6), (3, 0.65)])
def test_digits_keep_their_neighbours_and_new_ones_join_their_class(dimensions, least, device):
    model = tr.TSNE(dimensions, device=device)
    z = model.fit_transform(DIGITS[::2])
    assert recall(DIGITS[::2], z) > least
    assert (
        KNeighborsClassifier(5).fit(z, LABELS[::2]).score(model.transform(DIGITS[1::2]), LABELS[1::2]) > 0.94
    )


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.not_pretend
def test_the_grid_makes_a_map_and_places_rows(dimensions, device):
    table = table_of(MNISTSample())
    x, model = tr.PCA(30).fit_transform(table.values), tr.TSNE(dimensions, device=device)
    z, placed = model.fit_transform(x[:4700]), model.transform(x[4700:])
    assert KNeighborsClassifier(10).fit(z, table.labels[:4700]).score(placed, table.labels[4700:]) > 0.84
    np.testing.assert_array_equal(model.transform(x[4777:4778]), placed[77:78])


def test_cosine_ignores_each_rows_length_and_equals_its_matrix(device):
    x, settings = DIGITS[:200], {"early_iter": 0, "max_iter": 1, "device": device}
    start = np.random.default_rng(0).normal(size=(200, 2))
    wanted = tr.TSNE(metric="precomputed", init=start, **settings).fit_transform(cdist(x, x, "cosine"))
    assert_near(
        tr.TSNE(metric="cosine", init=start, **settings).fit_transform(x * np.arange(1, 201)[:, None]),
        wanted,
        1e-5,
    )


def test_the_first_step_is_the_gradient_and_follows_rotations_and_row_order(device):
    rng = np.random.default_rng(0)
    x, start, order = rng.normal(size=(40, 5)), rng.normal(size=(40, 2)), rng.permutation(40)
    start -= start.mean(0)
    y = torch.tensor(start, requires_grad=True)
    tr.losses.TSNELoss(15)(y, torch.from_numpy(x)).backward()
    turned = 1000 * x[order] @ np.linalg.qr(rng.normal(size=(5, 5))).Q + 7
    model = tr.TSNE(
        perplexity=15, init=start[order], early_iter=0, max_iter=1, learning_rate=4, device=device
    )
    assert_near(model.fit_transform(turned) - start[order], -0.81 * y.grad[order], 1e-3)


def test_a_given_start_sets_the_layout_in_any_unit(device):
    x, start = blobs(90), np.tile([[0, 0], [1, 0], [0, 1]], (30, 1))
    for unit in (1e-9, 1e6):
        z = tr.TSNE(perplexity=10, init=start * unit, device=device).fit_transform(x)
        assert min(np.corrcoef(z[:, axis], start[:, axis])[0, 1] for axis in (0, 1)) > 0.6


@pytest.mark.parametrize("case", ["equal rows", "far blobs", "outlier"])
@pytest.mark.not_pretend
def test_hard_geometry_leaves_the_rest_of_the_map_unharmed(case, device):
    rest, model = DIGITS[:800].astype(np.float32), tr.TSNE(device=device)
    if case == "far blobs":
        offsets = np.eye(8, 64, dtype=np.float32)[np.arange(800) % 8]
        x, rest = rest + 1e6 * offsets, rest + 300 * offsets
    else:
        x = np.concatenate([rest, np.tile(rest[0] + 1, (300, 1)) if case == "equal rows" else rest[:1] + 1e6])
    z = model.fit_transform(x)
    assert np.isfinite(z).all()
    assert recall(rest, z[:800]) > recall(rest, model.fit_transform(rest)) - 0.03


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "between 1 and 19 for 20 rows"),
        ({"perplexity": 5, "max_iter": 100}, "early_iter=250"),
        ({"perplexity": 5, "init": np.ones((3, 2))}, r"shape \(20, 2\)"),
        ({"perplexity": 5, "init": np.zeros((20, 2))}, "constant column"),
    ],
)
def test_impossible_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        tr.TSNE(**settings).fit(blobs(20))


@pytest.mark.filterwarnings("error")
def test_the_fixed_schedule_gives_no_warning():
    assert tr.TSNE(perplexity=5, early_iter=1, max_iter=3).fit(blobs()).n_iter_ == 3
