import numpy as np
import pytest
import scipy.sparse
import torch

import torchreduce as tr
from tests.support import assert_near, blobs, numpy
from torchreduce.exceptions import RankWarning

solvers = pytest.mark.parametrize("solver", ["svd", "scatter", "randomized"])


def reference(x, k, standardize=False):
    centred = x.astype(float) - x.astype(float).mean(0)
    _, singular, rows = np.linalg.svd(
        centred / (centred.std(0, ddof=1) if standardize else 1), full_matrices=False
    )
    return singular[:k] ** 2 / (len(x) - 1), rows[:k] * np.sign(rows[range(k), np.abs(rows[:k]).argmax(1)])[
        :, None
    ]


@solvers
@pytest.mark.parametrize(
    ("name", "scaled"), [("usarrests", True), ("usarrests", False), ("iris", False), ("golub", False)]
)
def test_rs_answers(name, scaled, solver, read, expected, device):
    answer = expected[name]["pca_scaled" if scaled else "pca_unscaled"]
    pca = tr.PCA(len(answer["sdev"]), standardize=scaled, solver=solver, device=device)
    scores = pca.fit_transform(read(name))
    np.testing.assert_allclose(numpy(pca.explained_variance_) ** 0.5, answer["sdev"], rtol=1e-8)
    np.testing.assert_allclose(numpy(pca.explained_variance_ratio_), answer["variance_ratio"], rtol=1e-8)
    if "loadings" in answer:
        np.testing.assert_allclose(numpy(pca.components_).T, answer["loadings"], atol=1e-8)
        np.testing.assert_allclose(scores[:3], answer["scores_first3"], atol=1e-8)


@solvers
@pytest.mark.parametrize("shape", [(400, 150), (90, 700)])
@pytest.mark.parametrize("standardize", [False, True])
def test_counts_dense_and_sparse(solver, shape, standardize, device):
    rng = np.random.default_rng(0)
    x = rng.poisson(0.15 + rng.gamma(0.3, size=(shape[0], 4)) @ rng.gamma(0.3, size=(4, shape[1]))).astype(
        np.float32
    )
    variances, directions = reference(x, 6, standardize)
    for table in (x, scipy.sparse.csr_array(x), torch.from_numpy(x).to_sparse()):
        pca = tr.PCA(6, standardize=standardize, solver=solver, device=device)
        scores = numpy(pca.fit_transform(table))
        np.testing.assert_allclose(numpy(pca.explained_variance_), variances, rtol=1e-5)
        np.testing.assert_allclose(scores.var(0, ddof=1), variances, rtol=1e-4)
        np.testing.assert_allclose(scores.mean(0), 0, atol=1e-4)
        assert_near(pca.components_, directions, 2e-3)


@solvers
def test_small_components_beside_large_ones_in_float32(solver, device):
    rng = np.random.default_rng(0)
    x = (
        (rng.normal(size=(500, 4)) * [1, 1e-2, 1e-3, 1e-4]) @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    ).astype(np.float32)
    np.testing.assert_allclose(
        numpy(tr.PCA(4, solver=solver, device=device).fit(x).explained_variance_),
        reference(x, 4)[0],
        rtol=1e-5,
    )


@solvers
def test_standardising_keeps_a_tiny_column_and_zeroes_a_constant_one(solver, device):
    x = blobs()
    hard = np.column_stack([x * [1, 1e-12, 1, 1e9, 1], np.full(60, 14.62)]).astype(np.float32)
    pca = tr.PCA(5, standardize=True, solver=solver, device=device)
    assert_near(pca.fit_transform(hard), tr.PCA(5, standardize=True).fit_transform(x), 1e-4)
    assert not pca.components_[:, 5].any()


@solvers
def test_whitening_gives_unit_variance_and_nothing_from_null_directions(solver, device):
    x = blobs().astype(np.float32)
    x = x - x.mean(1, keepdims=True)
    pca = tr.PCA(5, whiten=True, solver=solver, device=device)
    with pytest.warns(RankWarning, match="rank 4"):
        scores = pca.fit_transform(x)
    assert_near(np.cov(scores.T), np.diag([1, 1, 1, 1, 0]), 1e-4)
    assert_near(pca.inverse_transform(scores), x, 1e-5)


@pytest.mark.parametrize("share", [0.3, 0.9, 0.999])
def test_a_share_of_the_variance(share):
    x = np.random.default_rng(0).normal(size=(400, 300))
    variances = reference(x, 300)[0]
    pca = tr.PCA(share).fit(x)
    assert pca.n_components_ == np.searchsorted(variances.cumsum() / variances.sum(), share) + 1
    assert pca.transform(x).shape == (400, pca.n_components_)


def test_wide_data_needs_no_matrix_of_its_width():
    x = np.random.default_rng(0).normal(size=(12, 200_000))
    for solver in ("auto", "scatter"):
        np.testing.assert_allclose(
            numpy(tr.PCA(3, solver=solver).fit(x).explained_variance_), reference(x, 3)[0]
        )


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("edges", [[30, 59], [1, 2, 3, 40], []])
def test_streamed_batches_count_every_row(standardize, edges, device, tmp_path):
    x = np.column_stack([blobs() + 1e6, np.full(60, 14.62)]).astype(np.float32)
    whole, streamed = tr.PCA(3, standardize, device=device).fit(x), tr.PCA(3, standardize, device=device)
    for batch in np.split(x, edges):
        streamed.partial_fit(batch).save(tmp_path / "so_far.pt")
        streamed = tr.load(tmp_path / "so_far.pt", device=device)
    assert_near(streamed.explained_variance_, whole.explained_variance_, 1e-8)
    assert_near(streamed.transform(x), whole.transform(x), 1e-6)
    assert_near(tr.PCA(3, standardize).fit(x[:50]).partial_fit(x[50:]).transform(x), whole.transform(x), 1e-6)


@pytest.mark.parametrize("shape", [(60, 32), (60, 33), (60, 100), (3000, 100)])
@pytest.mark.parametrize("standardize", [False, True])
def test_rows_can_be_added_after_fit(shape, standardize):
    x = blobs(*shape)
    added = tr.PCA(3, standardize).fit(x[:-10]).partial_fit(x[-10:])
    assert_near(added.transform(x), tr.PCA(3, standardize).fit(x).transform(x), 1e-6)


def test_a_fit_that_formed_no_scatter_matrix_takes_no_more_rows():
    x = np.random.default_rng(0).normal(size=(300, 5000))
    with pytest.raises(ValueError, match="came from fit"):
        tr.PCA().fit(x).partial_fit(x)


@pytest.mark.parametrize("standardize", [False, True])
def test_wide_sparse_rows_give_the_axes_of_the_dense_ones(standardize):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.3, 0.3, (6, 2500))[rng.integers(6, size=600)]
    x = np.log1p(rng.poisson(rates)).astype(np.float32)
    x[:, 0], x[:, 1] = 7, 5 + 0.2 * rng.normal(size=600)  # a constant, and a gene that every cell has
    found = tr.PCA(5, standardize).fit(scipy.sparse.csr_array(x))
    wanted = tr.PCA(5, standardize, solver="svd").fit(x.astype(float))
    assert_near(found.components_, wanted.components_, 1e-3)
    assert_near(found.explained_variance_, wanted.explained_variance_, 1e-5)


@pytest.mark.parametrize("shape", [(40, 6), (3000, 60), (60, 3000), (4, 4)])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_without_centring_it_is_the_truncated_svd(shape, form):
    x = np.random.default_rng(0).poisson(np.linspace(0.2, 3, shape[1]), shape).astype(float)
    x[:, 0] = 2  # a constant column counts
    _, singular, axes = np.linalg.svd(x, full_matrices=False)
    pca = tr.PCA(4, center=False).fit(form(x))
    assert_near(pca.explained_variance_, singular[:4] ** 2 / (len(x) - 1), 1e-9)
    assert_near(abs(pca.transform(form(x))), abs(x @ axes[:4].T), 1e-7)
    streamed = tr.PCA(4, center=False).partial_fit(x[:2]).partial_fit(x[2:])
    assert_near(streamed.components_, pca.components_, 1e-7)
