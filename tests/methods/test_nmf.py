import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn.datasets import load_digits

import torchreduce as tr
from tests.support import assert_near, numpy

DIGITS = load_digits().data[:300]
both_losses = pytest.mark.parametrize("loss", ["frobenius", "kl"])


def rebuilt(model, x):
    return model.inverse_transform(model.fit_transform(x))


def low_rank(n=80, p=30):
    rng = np.random.default_rng(0)
    return rng.gamma(0.5, size=(n, 3)) @ rng.gamma(0.5, size=(3, p))


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.not_pretend
def test_golub_reaches_rs_loss(k, read, expected, device):
    x, model = read("golub"), tr.NMF(k, "kl", device=device)
    loss = kl_div(x.to_numpy(), rebuilt(model, x)).sum()
    assert loss == pytest.approx(expected["golub"]["nmf"][k - 2]["kl_median"], rel=1e-3)
    assert float(model.loss_) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("factor", [1, 1000])
@pytest.mark.not_pretend
def test_digits_in_any_unit(factor, device):
    x, model = DIGITS * factor, tr.NMF(10, device=device)
    error = np.linalg.norm(x - rebuilt(model, x))
    assert error / np.linalg.norm(x) == pytest.approx(0.297, abs=0.003)
    assert float(model.loss_) == pytest.approx(error**2 / 2, rel=1e-4)
    assert_near(model.components_.sum(1), np.ones(10), 1e-12)
    new = load_digits().data[300:310] * factor
    assert_near(model.transform(new), [nnls(numpy(model.components_).T, row)[0] for row in new], 1e-7)


@both_losses
def test_a_zero_row_and_column(loss, device):
    x, model = low_rank(), tr.NMF(3, loss, device=device)
    x[4], x[:, 7] = 0, 0
    w = model.fit_transform(x)
    assert not w[4].any()
    assert not model.components_[:, 7].any()
    assert_near(model.inverse_transform(w), x, 2e-3)
    assert np.isfinite(model.transform(x + 1)).all()


@both_losses
def test_missing_cells_are_left_out(loss, device):
    x = low_rank()
    holed = np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.nan, x)
    assert_near(rebuilt(tr.NMF(3, loss, device=device), holed), x, 0.01)


@both_losses
@pytest.mark.parametrize("n", [200, 9000])
def test_sparse_equals_dense(loss, n, device):
    x, model = (
        np.random.default_rng(0).poisson(low_rank(n)).astype(np.float32),
        tr.NMF(3, loss, n_init=2, device=device),
    )
    dense, dense_loss = rebuilt(model, x), float(model.loss_)
    assert_near(rebuilt(model, scipy.sparse.csr_array(x)), dense, 0.01)
    assert float(model.loss_) == pytest.approx(dense_loss, rel=1e-4)


@both_losses
def test_penalties_shrink_the_fit_in_any_unit(loss, device):
    def fit(x, **penalty):
        model = tr.NMF(4, loss, n_init=1, device=device, **penalty)
        return model.fit_transform(x), numpy(model.components_)

    plain, sparse, ridge = fit(DIGITS), fit(DIGITS, l1=0.1), fit(DIGITS, l2=0.1)
    assert max(sparse[0].sum(), ridge[0].sum()) < 0.97 * plain[0].sum()
    assert loss == "kl" or (sparse[0] == 0).mean() > (plain[0] == 0).mean()
    assert_near(fit(DIGITS * 1e9, l1=0.1)[0] / 1e9, sparse[0], 0.02)


def test_a_negative_cell_is_named():
    x = low_rank()
    x[5, 2] = -0.5
    for table in (x, scipy.sparse.csr_array(x)):
        with pytest.raises(ValueError, match=r"-0\.5 at row 5, column 2"):
            tr.NMF().fit(table)


@both_losses
@pytest.mark.parametrize("n", [700, 8100])  # the second is first fitted on a sample
@pytest.mark.parametrize(
    "outliers", [np.s_[5:7], np.s_[:, 3:5], np.s_[[5, 9], [3, 4]]], ids=["rows", "columns", "cells"]
)
def test_outliers_do_not_hide_the_rest(loss, n, outliers, device):
    rng = np.random.default_rng(1)
    clean = (low_rank(n) * rng.gamma(25, 1 / 25, size=(n, 30))).astype(np.float32)
    x, rest = clean.copy(), np.ones(clean.shape, bool)
    x[outliers], rest[outliers] = 1e5 * rng.random(x[outliers].shape) ** 2, False
    error, least = (
        np.linalg.norm((rebuilt(tr.NMF(k, loss, n_init=1, device=device), table) - table)[rest])
        for k, table in ((5, x), (3, clean))
    )
    assert error < 1.05 * least


@both_losses
@pytest.mark.not_pretend
def test_an_offset_does_not_hide_the_rest(loss, device):
    x = low_rank(700)
    restored = rebuilt(tr.NMF(4, loss, n_init=1, device=device), (x + 1e4).astype(np.float32))
    assert np.linalg.norm(restored - 1e4 - x) < 0.05 * np.linalg.norm(x)


def test_a_row_or_column_with_no_value_is_named():
    for cells, cause in ((np.s_[3], "row 3"), (np.s_[:, 6], "column 6")):
        x = low_rank()
        x[cells] = np.nan
        with pytest.raises(ValueError, match=cause):
            tr.NMF().fit(x)


@both_losses
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_huge_column_is_fitted_or_named(loss, form, recwarn):
    rng = np.random.default_rng(0)
    table = low_rank(400, 20) * rng.gamma(8000, 1 / 8000, (400, 20))
    x = np.c_[table, 1e7 * rng.random(400)].astype(np.float32)
    restored = rebuilt(tr.NMF(4, loss, n_init=2), form(x))[:, :20]
    assert np.linalg.norm(restored - table) < 0.011 * np.linalg.norm(table)
    assert not [warning for warning in recwarn if "rank" in str(warning.message)]
    x[:, 20] *= 1e6
    for data, cause in ((x, "Column 20 is over 1e"), (x.T, "Row 20 is over 1e")):
        with pytest.raises(ValueError, match=cause):
            tr.NMF(4, loss, n_init=1).fit(form(data))
