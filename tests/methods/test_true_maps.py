"""Maps of data whose truth is known: no false islands, no false neighbours, and only finite values."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import torchreduce as tr
from benchmarks import known_shapes, measures, synthetic
from tests.support import GRAPH_METHODS, blobs, quick, recall
from torchreduce.exceptions import UnrelatedRowsWarning
from torchreduce.methods import METHODS
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.ops.search.affinities import conditional_probabilities
from torchreduce.runtime.dispatch import Operation

pytestmark = pytest.mark.filterwarnings("ignore::torchreduce.exceptions.DisconnectedGraphWarning")
every_graph_method = pytest.mark.parametrize("name", GRAPH_METHODS)


@pytest.mark.parametrize("route", ["definition", "cpu_kernel"])
def test_tied_neighbours_share_their_probability(route):
    rng = np.random.default_rng(0)
    distances = np.sqrt(
        rng.integers(1, 9, (300, 1)) + np.cumsum(np.arange(90) == 40) * rng.integers(1, 9, (300, 1))
    )
    distances[0, 5:], distances[1] = np.inf, np.inf
    p = getattr(conditional_probabilities, route)(torch.tensor(distances, dtype=torch.float32), 30.0)
    wanted = np.tile((np.arange(90) < 40) / 40, (300, 1))
    wanted[0], wanted[1] = (np.arange(90) < 5) / 5, 0
    np.testing.assert_allclose(p, wanted, atol=1e-6)


def test_tsne_maps_the_surveys_that_have_ties(shared):
    folder = shared / "files" / "more"
    likert, survey, new = (
        pd.read_csv(folder / f"ties_{name}.csv").select_dtypes("number")
        for name in ("likert", "survey_fit", "survey_new")
    )
    for x in (scipy.sparse.load_npz(folder / "ties_binary.npz"), likert, survey):
        model = tr.TSNE(early_iter=20, max_iter=40).fit(x)
        assert np.isfinite([*model.embedding_.ravel(), model.kl_divergence_]).all()
    assert np.isfinite(model.transform(new)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", METHODS)
def test_a_position_that_is_not_finite_is_never_handed_back(name, monkeypatch):
    model = quick(name).fit(blobs())
    wanted, kind = model.transform(blobs()), type(model)
    with monkeypatch.context() as patch:
        patch.setattr(kind, "_map_all", lambda self, rows, side: torch.full((len(rows), 2), torch.nan))
        with pytest.raises(ValueError, match="no finite position for row 0"):
            model.transform(blobs())
    problem = model.check_input(blobs())
    solver = model.solver_for(problem)
    solver.result = lambda: {"embedding_": torch.full((60, 2), torch.nan)}
    with pytest.raises(ValueError, match="the fault is the method's"):
        model.finish(problem, solver)
    np.testing.assert_array_equal(model.transform(blobs()), wanted)


@pytest.mark.parametrize(
    ("kind", "shape", "most"),
    [(tr.UMAP, "loop", 1), (tr.UMAP, "roll", 3), (tr.UMAP, "tree", 3), (tr.TSNE, "loop", 1)],
)
def test_what_is_in_one_piece_is_not_shattered(kind, shape, most):
    """The bounds for the roll and the tree are umap-learn's usual counts, or one more."""
    x = known_shapes.SHAPES[shape](3000, 0)[0]
    z = kind().fit_transform(x)
    assert measures.islands(z) <= most
    assert measures.torn_edges(x, z) <= 0.012 * (shape != "loop")


def test_each_piece_of_a_graph_is_unwound():
    x = known_shapes.loop(5000)[0] + 20 * (np.arange(5000) % 2)[:, None]
    assert measures.islands(tr.UMAP().fit_transform(x)) == 2


def test_a_long_exaggeration_does_not_shrink_noise_to_rounding():
    x = known_shapes.noise(3500)[0]
    z = tr.TSNE(init="pca", early_iter=400, max_iter=600).fit_transform(x)
    assert recall(x, z) > 0.15


@pytest.fixture
def products(monkeypatch):
    """A list that grows with each product of a graph and some vectors."""
    calls, call = [], Operation.__call__
    monkeypatch.setattr(
        Operation,
        "__call__",
        lambda self, *a: (self is sparse_product and calls.append(1), call(self, *a))[1],
    )
    return calls


@pytest.mark.parametrize("n", [2000, 20_000])
def test_the_eigensolvers_work_does_not_grow_with_a_curves_length(n, products):
    along = (np.arange(n) + np.random.default_rng(0).random(n)) / n
    z = tr.SpectralEmbedding().fit_transform(np.c_[np.cos(9 * along), np.sin(9 * along), along])
    assert 0 < len(products) < 100
    assert abs(np.corrcoef(z[:, 0], np.cos(np.pi * along))[0, 1]) > 0.999


def test_repeated_rows_do_not_stall_the_eigensolver(products):
    x = np.eye(7)[np.arange(2100) % 7]
    assert len(np.unique(tr.DiffusionMap().fit_transform(x), axis=0)) == 7
    with_repeats = len(products)
    tr.DiffusionMap().fit(x + np.random.default_rng(0).normal(0, 1e-3, x.shape))
    assert with_repeats <= len(products) - with_repeats


def families_and_strangers():
    """Three families of 60 rows, and 12 rows that share no feature with any other."""
    x = scipy.linalg.block_diag(*np.random.default_rng(0).random((3, 60, 20)) < 0.5, np.eye(12).repeat(2, 1))
    return x[:180].astype(float), x[180:].astype(float)


def assert_apart(places, z):
    assert cdist(places, z).min() > 0.1 * np.ptp(z, axis=0).max()
    assert len(np.unique(places, axis=0)) == len(places)  # or they would look like a cluster


@every_graph_method
@pytest.mark.parametrize("metric", ["jaccard", "cosine", "precomputed"])
def test_rows_that_share_nothing_are_set_apart_and_named(name, metric, device):
    families, strangers = families_and_strangers()
    everyone, new = (
        np.r_[families, strangers],
        np.r_[strangers, families[:5] + 0.1 * families[5:10]],
    )
    if metric == "precomputed":
        everyone, new = cdist(everyone, everyone, "jaccard"), cdist(new, families, "jaccard")[11:]
        families = everyone[:180, :180]
    model = quick(name, metric=metric, device=device)
    with pytest.warns(UnrelatedRowsWarning, match="Rows 180, 181, 182, 183, 184 and 7 more are unlike"):
        z = model.fit_transform(everyone)
    assert_apart(z[180:], z[:180])
    assert model.unrelated_rows_.tolist() == list(range(180, 192))
    assert max(getattr(model, "piece_sizes_", [60])) == 60
    with pytest.warns(UnrelatedRowsWarning, match="unlike every training row"):
        placed = model.fit(families).transform(new)
    assert_apart(placed[:-5], model.embedding_)
    assert (cdist(placed[-5:], model.embedding_).argmin(1) < 60).all()


@every_graph_method
def test_rows_in_the_wrong_unit_are_set_apart_and_named(name, device):
    x = pd.DataFrame(load_digits().data[:230] / 16, [f"s{row}" for row in range(230)])
    x.iloc[-2:] *= 255
    model = quick(name, device=device).fit(x[:200])
    with pytest.warns(UnrelatedRowsWarning, match=r"Rows 28 \('s228'\), 29 \('s229'\) are"):
        placed = model.transform(x[200:])
    assert_apart(placed[-2:], model.embedding_)
    with pytest.warns(UnrelatedRowsWarning, match="Row 0 .* is unlike"):
        np.testing.assert_array_equal(model.transform(x[-1:]), placed[-1:])
    with pytest.warns(UnrelatedRowsWarning, match=r"Rows 228 \('s228'\), 229"):
        z = model.fit_transform(x)
    assert_apart(z[-2:], z[:-2])


@pytest.mark.filterwarnings("error::torchreduce.exceptions.UnrelatedRowsWarning")
def test_a_rare_loose_cluster_and_ordinary_new_rows_are_not_set_apart():
    rng = np.random.default_rng(0)
    loose = 300 + 30 * rng.normal(size=(25, 10))
    model = tr.UMAP().fit(np.r_[rng.normal(size=(4000, 10)), loose[:20]])
    assert (cdist(model.transform(loose[20:]), model.embedding_).argmin(1) >= 4000).all()
    for x in (synthetic.ratings(900, 6), synthetic.dense(900, 300), rng.random((900, 2)), load_digits().data):
        assert np.isfinite(tr.UMAP(n_epochs=5).fit(x[:600]).transform(x[600:])).all()


@pytest.mark.filterwarnings("ignore::torchreduce.exceptions.UnrelatedRowsWarning")
@every_graph_method
@pytest.mark.parametrize("k", [1, 3])
def test_a_table_of_nothing_but_unrelated_rows(name, k):
    model = quick(name, n_components=k, metric="jaccard")
    assert len(np.unique(model.fit_transform(np.eye(40, 41)), axis=0)) == len(model.unrelated_rows_) == 40


def test_kernel_pca_names_the_rows_that_its_kernel_cannot_reach(device):
    model = tr.KernelPCA(device=device).fit(blobs())
    with pytest.warns(UnrelatedRowsWarning, match="^Row 1 is beyond the kernel's reach"):
        model.transform(blobs()[:3] * np.array([1.01, 255, 1])[:, None])
