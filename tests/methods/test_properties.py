"""What holds of the graph methods on any table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.spatial.distance import pdist

import torchreduce as tr
from tests.support import assert_near, quick
from torchreduce.core.graph_based import GraphReducer
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)
GRAPH_METHODS = [name for name, kind in METHODS.items() if issubclass(kind, GraphReducer)]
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
