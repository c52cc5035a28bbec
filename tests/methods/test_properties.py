"""What holds of every method on the tables that people have, and of the graph methods on any table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier

import torchreduce as tr
from tests.support import GRAPH_METHODS, assert_near, quick
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)
STEADY = ["spectral", "diffusion_map", "isomap", "phate"]  # the others amplify rounding


@some.composite
def awkward_tables(draw):
    """Few rows, with any of ties, repeats, distant groups and an outlier."""
    rng = np.random.default_rng(draw(some.integers(0, 99)))
    n, p = draw(some.sampled_from([4, 5, 9, 16, 17, 40, 130])), draw(some.sampled_from([3, 8, 150]))
    x = rng.exponential(size=(n, p)) + 1e3 * rng.integers(draw(some.sampled_from([1, 2, 9])), size=(n, 1))
    x = x.round(draw(some.sampled_from([0, 9])))[rng.integers(draw(some.sampled_from([2, n])), size=n)] + 1
    x[0] *= draw(some.sampled_from([1, 1e6]))
    return x.astype(draw(some.sampled_from([np.float32, np.float64])))


@pytest.mark.parametrize("name", GRAPH_METHODS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    x=awkward_tables(),
    k=some.integers(1, 3),
    metric=some.sampled_from(["euclidean", "cosine", "manhattan", "braycurtis", "hamming"]),
)
def test_any_table_gets_a_finite_map_with_one_place_for_each_row(name, x, k, metric):
    model = quick(name, n_components=k, metric=metric)
    z = model.fit_transform(x)
    assert z.shape == (len(x), k)
    assert np.isfinite(z).all()
    firsts, kinds = np.unique(x, axis=0, return_index=True, return_inverse=True)[1:]
    np.testing.assert_array_equal(z, z[firsts[kinds]])
    np.testing.assert_array_equal(model.transform(x[::-1])[::-1], z)
    assert np.isfinite(model.transform(x[:4] * 1.5 + 1)).all()


def everyday_table(kind, seed):
    """Of 330 rows, which is enough for the kernels to run. Rows of one group are alike."""
    rng, n, p = np.random.default_rng(seed), 330, 4 + 3 * seed
    group = rng.choice(3, n, p=[0.85, 0.1, 0.05]) if kind == "unequal clusters" else np.arange(n) % 3
    signal = 3 * np.eye(3)[group].repeat(-(-p // 3), 1)[:, :p]
    x = signal + 0.5 * rng.normal(size=(n, p))
    tables = {
        "ratings": lambda: (1 + x).round().clip(1, 5),
        "binary": lambda: (x > 1) ^ (rng.random((n, p)) < 0.02),
        "counts": lambda: rng.poisson(0.2 + 4 * signal),
        "duplicates": lambda: (x + 3)[np.arange(n) % 21],
        "heavy tails": lambda: signal + np.abs(rng.standard_t(1.5, (n, p))) / 5,
        "one dominant column": lambda: np.c_[x + 3, 1e4 * (group + rng.random(n) / 3)],
        "unequal clusters": lambda: 9 + 3 * signal + (x - signal) * np.array([1, 0.01, 2])[group, None],
    }
    return tables[kind]().astype([np.float32, np.float64][seed % 2]), group


KINDS = [
    "ratings",
    "binary",
    "counts",
    "duplicates",
    "heavy tails",
    "one dominant column",
    "unequal clusters",
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_old_and_new_rows_of_everyday_tables_land_with_their_like(name, kind, seed):
    x, group = everyday_table(kind, seed)
    model = quick(name, **{"tsne": {"perplexity": 30}, "phate": {"t": 10}}.get(name, {}))
    z, placed = model.fit_transform(x[:290]), model.transform(x[290:])
    assert np.isfinite(np.r_[z, placed]).all()
    assert_near(model.transform(x[:290]), z, 1e-3)
    assert_near(model.transform(x[-1:]), placed[-1:], 1e-3)
    if kind != "heavy tails" or name in GRAPH_METHODS:  # the others rightly spend their axes on the outliers
        assert KNeighborsClassifier(3).fit(z, group[:290]).score(placed, group[290:]) >= 0.85


def curved_sheet(seed):
    along, across = np.random.default_rng(seed).random((2, 150))
    return np.c_[np.cos(4 * along), np.sin(4 * along), 1.5 * across]


@pytest.mark.parametrize("name", STEADY)
@pytest.mark.parametrize("seed", range(3))
def test_the_map_follows_rotations_and_row_order(name, seed):
    x, rng = curved_sheet(seed), np.random.default_rng(seed)
    turned = (x @ np.linalg.qr(rng.normal(size=(3, 3))).Q + 5)[order := rng.permutation(len(x))]
    z, wanted = (quick(name).fit_transform(t) for t in (turned, x))
    assert_near(pdist(z), pdist(wanted[order]), 2e-3)


@pytest.mark.parametrize("name", STEADY)
def test_rows_their_distances_and_their_graph_give_one_map(name):
    wanted = pdist(quick(name).fit_transform(x := curved_sheet(0)))
    assert_near(pdist(quick(name, metric="precomputed").fit_transform(pdist(x))), wanted, 2e-3)
    assert_near(pdist(quick(name).fit_transform(x, graph=tr.neighbors(x, 40))), wanted, 2e-3)
