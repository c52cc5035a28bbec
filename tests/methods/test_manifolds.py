"""Spectral maps, diffusion maps, Isomap and PHATE."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.neighbors import KNeighborsRegressor

import torchreduce as tr
from benchmarks import synthetic
from tests.support import assert_near, fuzzy_graph, numpy, quick, recall
from tests.training.support import run, table_file
from torchreduce.exceptions import DisconnectedGraphWarning
from torchreduce.graph.diffusion import walk_modes
from torchreduce.methods import METHODS
from torchreduce.methods.stress import phate

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
ROLL, ALONG = make_swiss_roll(1200, noise=0.05, random_state=0)
DIGITS = load_digits().data[:900] + RNG.random((900, 64)) / 100  # so that no distances tie
all_four = pytest.mark.parametrize("name", ["spectral", "diffusion_map", "isomap", "phate"])


def assert_near_up_to_sign(found, wanted, share):
    assert_near(found * np.sign((found * wanted).sum(0)), wanted, share)


@pytest.mark.parametrize("x", [ROLL, DIGITS, DIGITS.astype(np.float32)], ids=["roll", "digits", "float32"])
def test_the_spectral_map_is_scikit_learns(x, device):
    wanted = manifold.SpectralEmbedding(3, n_neighbors=15, random_state=0).fit_transform(x.astype(float))
    assert_near_up_to_sign(tr.SpectralEmbedding(3, device=device).fit_transform(x), wanted, 1e-5)


@pytest.mark.parametrize("x", [ROLL, DIGITS, DIGITS.astype(np.float32)], ids=["roll", "digits", "float32"])
def test_isomap_and_its_new_rows_are_scikit_learns(x, device):
    ours, theirs = tr.Isomap(device=device), manifold.Isomap(n_neighbors=10)
    found, wanted = (
        np.r_[model.fit_transform(t[:-50]), model.transform(t[-50:])]
        for model, t in ((ours, x), (theirs, x.astype(float)))
    )
    assert_near_up_to_sign(found, wanted, 1e-4)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.kernel_pca_.eigenvalues_, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::torchreduce.exceptions.DisconnectedGraphWarning")
@pytest.mark.parametrize("n", [250, 450], ids=["in pieces", "whole"])
def test_isomap_of_few_rows_converges(n, device):
    model = tr.Isomap(device=device).fit(DIGITS[:n])
    theirs = manifold.Isomap(n_neighbors=10).fit(DIGITS[:n][model.pieces_ == 0])
    np.testing.assert_allclose(model.eigenvalues_, theirs.kernel_pca_.eigenvalues_, rtol=1e-5)


def test_landmarks_give_nearly_the_exact_isomap(device):
    exact, rough = (tr.Isomap(landmarks=count, device=device).fit(DIGITS) for count in ("auto", 200))
    assert np.corrcoef(pdist(exact.embedding_), pdist(rough.embedding_))[0, 1] > 0.99
    assert (exact.approximation_, rough.approximation_) == (None, "built on 200 landmarks")
    assert tr.Isomap(device=device).fit(ROLL).residual_variance_ < 0.01 < 0.2 < exact.residual_variance_


@pytest.mark.slow
def test_the_diffusion_map_has_scanpys_eigenvalues(shared):
    import scanpy

    cells = scanpy.read_h5ad(shared / "data" / "pbmc.h5ad")
    cells.obsm["scores"] = x = tr.PCA(30).fit_transform(
        tr.Preprocess(10_000, True, top_features=2000).fit_transform(cells)
    )
    scanpy.pp.neighbors(cells, 15, use_rep="scores")
    scanpy.tl.diffmap(cells)
    model = tr.DiffusionMap(14).fit(x, graph=cells.obsp["distances"])
    np.testing.assert_allclose(model.eigenvalues_, cells.uns["diffmap_evals"][1:], atol=1e-4)


@pytest.mark.parametrize(("alpha", "t"), [(1, 1), (0.5, 3), (0, 0)])
def test_the_diffusion_map_follows_its_formula(alpha, t, device):
    weights = fuzzy_graph(pdist(x := DIGITS[:300]))
    kernel = weights / np.outer(weights.sum(1), weights.sum(1)) ** alpha
    values, vectors = scipy.linalg.eigh(kernel, np.diag(kernel.sum(1)))
    values, vectors = values[-2:-5:-1], vectors[:, -2:-5:-1] * np.sqrt(kernel.sum())
    model = tr.DiffusionMap(3, alpha=alpha, t=t, device=device)
    assert_near_up_to_sign(model.fit_transform(x), vectors * values**t, 1e-4)
    np.testing.assert_allclose(model.eigenvalues_, values, atol=1e-6)


def test_pseudotime_follows_the_roll_and_stops_at_its_piece(device):
    x = np.r_[ROLL, 1000 + RNG.normal(size=(30, 3))]
    with pytest.warns(DisconnectedGraphWarning):
        model = tr.DiffusionMap(device=device).fit(x)
    times = model.pseudotime(root := int(ALONG.argmin()))
    assert spearmanr(times[:1200], ALONG)[0] > 0.99
    assert (times[root], np.nanmax(times), np.isnan(times).sum()) == (0, 1, 30)
    with pytest.raises(ValueError, match="from 0 to 1229"):
        model.pseudotime(1230)


@pytest.mark.parametrize("groups", [4, 40])
@pytest.mark.parametrize("link", [1e-2, 1e-7])
def test_the_eigensolver_converges_on_a_nearly_disconnected_graph(groups, link, device):
    size = 400 // groups
    weights = scipy.linalg.block_diag(*RNG.random((groups, size, size)))
    weights[np.arange(groups) * size, RNG.permutation(groups) * size + 1] += link
    weights[np.arange(1, groups) * size, np.arange(groups - 1) * size] += link
    weights += weights.T.copy()
    values, vectors = map(numpy, walk_modes(scipy.sparse.csr_array(weights), 3, 0, torch.device(device)))
    wanted = scipy.linalg.eigh(np.diag(weights.sum(1)) - weights, np.diag(weights.sum(1)))[0][1:4]
    np.testing.assert_allclose(1 - values, wanted, rtol=1e-3, atol=1e-13)
    assert_near(weights @ vectors / weights.sum(1)[:, None], vectors * values, 1e-6)


@all_four
def test_a_graph_in_pieces_shows_each_piece(name, device):
    sizes, piece = [150, 100, 60], np.repeat([0, 1, 2], [150, 100, 60])
    along = np.concatenate([np.linspace(0, 1, size) for size in sizes])
    x = np.c_[np.sin(3 * along), np.cos(3 * along), 1e5 * piece] + RNG.normal(size=(310, 3)) / 300
    with pytest.warns(DisconnectedGraphWarning, match="3 pieces, of 150, 100, 60 rows"):
        model = quick(name, device=device).fit(x)
    z, placed = model.embedding_, model.transform(x + 0.004)
    np.testing.assert_array_equal(model.pieces_, piece)
    for points in (z, placed):
        assert (KNeighborsRegressor(1).fit(z, piece).predict(points) == piece).all()
        for own in range(3):
            assert np.ptp(points[piece == own], axis=0).max() > 0.15 * np.ptp(z, axis=0).max()
            guess = KNeighborsRegressor(3).fit(z[piece == own][::2], along[piece == own][::2])
            assert guess.score(points[piece == own][1::2], along[piece == own][1::2]) > 0.98
    assert recall(x, z) > 0.8


@all_four
def test_new_rows_lie_along_the_roll_as_well_as_the_old(name, device):
    model = METHODS[name](n_neighbors=10, device=device)
    z, placed = model.fit_transform(ROLL[:1000]), model.transform(ROLL[1000:])
    guess = KNeighborsRegressor(5).fit(z[:800], ALONG[:800])
    assert guess.score(placed, ALONG[1000:]) > max(0.97, guess.score(z[800:], ALONG[800:1000]) - 0.01)


@pytest.mark.parametrize("landmarks", [2000, 300])
def test_phate_keeps_a_branching_tree(landmarks, device, monkeypatch):
    monkeypatch.setattr(phate, "LANDMARKS", landmarks)
    x, paths = synthetic.branching_tree(900, 30)
    model = tr.PHATE(device=device)
    assert spearmanr(pdist(model.fit_transform(x)), paths(np.arange(900)))[0] > 0.5  # `phate` has 0.46
    assert (len(model.entropy_), model.is_approximate_) == (100, landmarks < 900)
    assert 5 < model.t_ < 50


def test_phates_steps_hardly_depend_on_its_landmarks(monkeypatch):
    monkeypatch.setattr(phate, "LANDMARKS", 500)
    x, _ = synthetic.branching_tree(1500, 60, seed=3)
    assert np.ptp([tr.PHATE(random_state=seed).fit(x).t_ for seed in range(4)]) <= 2


def test_phates_powers_and_its_knee():
    walk = torch.from_numpy(RNG.dirichlet(np.ones(9), 9))
    for t in (1, 2, 7, 20):
        torch.testing.assert_close(phate._power(walk, t), walk.matrix_power(t))
    assert phate._knee(np.r_[np.linspace(9, 2, 18), np.linspace(2, 1, 83)[1:]]) == 17


def test_choose_k_finds_the_sheet_and_the_groups():
    assert tr.analysis.choose_k(ROLL, "isomap").suggestion == 2
    x = 4.2 * np.eye(4, 10)[np.arange(600) % 4] + RNG.normal(size=(600, 10))
    assert [tr.analysis.choose_k(x, name).suggestion for name in ("spectral", "diffusion_map")] == [3, 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "score", "figure"), [("isomap", "residual_variance", "scree"), ("phate", "t", "entropy")]
)
def test_a_run_reports_the_methods_checks(name, score, figure, tmp_path):
    assert {score, "pieces"} <= run(*table_file(tmp_path), f"method={name}", f"run_dir={tmp_path}/run").keys()
    assert (tmp_path / "run" / "figures" / f"{figure}.png").exists()
