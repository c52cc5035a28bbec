import json

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
import torch
from sklearn.utils.estimator_checks import check_estimator

import torchreduce as tr
from tests.support import assert_near
from tests.training.support import embedding, run

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(0.3, size=(300, 4)) @ RNG.gamma(0.3, 3, size=(4, 400)) + 0.05).astype(float)
STEPS = {"normalize": 1000, "log1p": True, "top_features": 60}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "steps",
    [{"standardize": True, "impute": "median", "center": True}, {"normalize": "median", "log1p": True}],
)
def test_scikit_learns_checks(steps):
    results = check_estimator(tr.Preprocess(**steps), on_fail=None, on_skip=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}


@pytest.mark.parametrize("normalize", [1000, "median"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_steps_equal_scanpys(normalize, form):
    data = anndata.AnnData(COUNTS.copy())
    scanpy.pp.normalize_total(data, target_sum=None if normalize == "median" else normalize)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=60, subset=True)
    model = tr.Preprocess(**STEPS | {"normalize": normalize})
    result = model.fit_transform(form(COUNTS))
    assert list(map(str, model.features_)) == list(data.var_names)
    assert type(result) is type(form(COUNTS))
    assert_near(scipy.sparse.csr_array(result).toarray(), data.X, 1e-12)
    assert_near(model.transform(COUNTS[7:8]), data.X[7:8], 1e-12)


@pytest.mark.parametrize("impute", [None, "mean", "median"])
def test_sparse_data_is_standardised_without_becoming_dense(impute):
    x = np.where(RNG.random(COUNTS.shape) < 0.05, np.nan, COUNTS)
    frame = pd.DataFrame(x)
    frame = frame.fillna(getattr(frame, impute)()) if impute else frame
    steps = {"impute": impute, "standardize": True}
    result = tr.Preprocess(**steps).fit_transform(scipy.sparse.csr_array(x))
    assert_near(result.toarray(), frame / frame.std(), 1e-12)
    for centred in (
        tr.Preprocess(**steps).fit_transform(x),
        tr.Preprocess(**steps, center=True).fit_transform(scipy.sparse.csr_array(x)),
    ):
        assert_near(centred, (frame - frame.mean()) / frame.std(), 1e-12)


def test_names_follow_the_chosen_columns_and_an_empty_row_is_named():
    frame = pd.DataFrame(COUNTS).add_prefix("gene").rename("cell{}".format)
    frame.iloc[5] = 0
    with pytest.warns(UserWarning, match=r"Row 5 \('cell5'\) is all zeros"):
        result = (model := tr.Preprocess(**STEPS)).set_output(transform="pandas").fit_transform(frame)
    assert list(result.columns) == list(frame.columns[model.features_])
    assert not result.loc["cell5"].any()


def test_pbmc_gives_scanpys_genes_and_variances(shared, tmp_path):
    wanted = json.loads((shared / "data" / "pbmc_expected.json").read_text())
    run(
        "experiment=single_cell",
        f"data.path={shared}/data/pbmc.h5ad",
        "method=pca",
        f"method.n_components={len(wanted['explained_variance'])}",
        "cluster.method=null",
        f"run_dir={tmp_path}",
    )
    genes = pd.read_csv(tmp_path / "components.csv").feature
    assert genes.isin(wanted["variable_genes"]).mean() >= 0.99
    np.testing.assert_allclose(
        tr.load(tmp_path / "model.pt").explained_variance_, wanted["explained_variance"], rtol=1e-3
    )


def test_a_sparse_run_is_never_dense_and_equals_the_dense_run(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", x := np.tile(COUNTS, (10, 1)) + RNG.poisson(0.02, (3000, 400)))
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_array(x))
    words = [
        "data=file",
        "method=pca",
        "preprocess.standardize=true",
        "preprocess.log1p=true",
        "preprocess.normalize=median",
    ]
    dense = run(*words, f"data.path={tmp_path}/x.npy", f"run_dir={tmp_path}/dense")
    heights, to_dense = [], torch.Tensor.to_dense
    monkeypatch.setattr(
        torch.Tensor, "to_dense", lambda x: (heights.append(x.shape[0] * x.is_sparse_csr), to_dense(x))[1]
    )
    monkeypatch.setattr("torchreduce.runtime.tiles.CPU_TILE_CELLS", 2**16)
    monkeypatch.setattr("torchreduce.runtime.tiles.LARGEST_TILE_CELLS", 2**19)
    sparse = run(*words, f"data.path={tmp_path}/x.npz", f"run_dir={tmp_path}/sparse")
    assert 0 < max(heights) <= 2000  # the sample that is scored
    assert_near(embedding(tmp_path / "sparse"), embedding(tmp_path / "dense"), 1e-8)
    for name in ("neighbour_recall", "distance_correlation", "reconstruction_error"):
        assert sparse[name] == pytest.approx(dense[name], rel=1e-3)


@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array, lambda x: x[:, :100].round(4)])
def test_the_logarithm_is_never_taken_twice(form):
    logs = tr.Preprocess(normalize=10_000, log1p=True).fit_transform(COUNTS)
    with pytest.raises(ValueError, match="already holds the logarithms"):
        tr.Preprocess(**STEPS).fit(form(logs))
    assert tr.Preprocess(standardize=True).fit(form(logs)).n_components_ == form(logs).shape[1]


@pytest.mark.parametrize(
    "x",
    [
        COUNTS + 2,
        COUNTS / COUNTS.sum(1, keepdims=True),
        COUNTS / 1000,
        np.expm1(tr.Preprocess(10_000, log1p=True).fit_transform(COUNTS)),
        np.random.default_rng(1).lognormal(size=(50, 400)),
        np.random.default_rng(1).random((50, 4)) + np.array([0, 40, 43, 46]),
    ],
    ids=["counts", "shares", "small units", "normalised", "intensities", "far-apart columns"],
)
def test_other_values_are_not_taken_for_logarithms(x):
    assert_near(tr.Preprocess(log1p=True).fit_transform(x), np.log1p(x), 1e-12)


BULK = RNG.poisson(RNG.lognormal(5, 1, 400), (12, 400)) + 20.0


@pytest.mark.parametrize("base", [np.e, 2, 10])
@pytest.mark.parametrize(
    "x", [COUNTS, BULK, 1e6 * BULK / BULK.sum(1, keepdims=True)], ids=["cells", "deep samples", "per million"]
)
def test_logarithms_of_any_usual_base_are_refused_by_fit_and_transform(x, base):
    logs, model = (np.log1p(x) / np.log(base)).astype(np.float32), tr.Preprocess(log1p=True).fit(x)
    for call in (model.transform, tr.Preprocess(log1p=True).fit, tr.Preprocess(normalize=100).fit):
        with pytest.raises(ValueError, match="already holds the logarithms"):
            call(logs)


@pytest.mark.parametrize("base", [np.e, 2])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_logged_counts_give_the_features_that_the_counts_give(form, base):
    logs = tr.Preprocess(1000, log1p=True).fit_transform(COUNTS) / np.log(base)
    model = tr.Preprocess(top_features=60).fit(form(logs))
    np.testing.assert_array_equal(model.features_, tr.Preprocess(**STEPS).fit(COUNTS).features_)
    np.testing.assert_array_equal(model.transform(logs), logs[:, model.features_])
