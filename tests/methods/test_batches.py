"""Harmony, regression and the choice of features, on batches whose truth is known."""

import io

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.base import clone

import torchreduce as tr
from benchmarks.measures import purity
from benchmarks.synthetic import batched
from tests.support import assert_near
from torchreduce.methods.steps import harmony

X, BATCH, KIND = batched(1500, 20, batches=3, kinds=4)


def components(cells):
    logs = tr.Preprocess(10_000, log1p=True, top_features=2000).fit_transform(cells.X.astype(np.float32))
    return tr.PCA(30).fit_transform(logs)


def test_harmony_mixes_the_batches_and_keeps_the_kinds(device):
    z = tr.Harmony(device=device).fit_transform(X, batch=BATCH)
    assert tr.analysis.mixing(X, BATCH) < 0.3 < 0.9 < tr.analysis.mixing(z, BATCH, device=device) < 1.1
    assert purity(z, KIND) > 0.99


@pytest.mark.parametrize(
    ("name", "batch", "mixing", "least_purity"),
    [
        ("pbmc_batches.h5ad", "chemistry", 0.91, 0.867),
        ("pbmc.h5ad", "condition", 0.83, 0),
        ("cell_lines.csv", "dataset", 0.63, 0.999),
    ],
)
def test_harmony_is_as_good_as_harmonypy(name, batch, mixing, least_purity, shared):
    if name.endswith(".csv"):
        x = (rows := pd.read_csv(shared / "data" / name)).select_dtypes("number").to_numpy()
    else:
        x, rows = components(cells := anndata.read_h5ad(shared / "data" / name)), cells.obs
    z = tr.Harmony().fit_transform(x, batch=rows[batch])
    assert abs(tr.analysis.mixing(z, rows[batch]) - mixing) < 0.01
    assert not least_purity or purity(z, rows.cell_type) > least_purity - 0.01


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_kind_that_only_one_batch_has_stays_apart(is_mapped):
    kept = (KIND != 0) | (BATCH == 2)
    x, batch, kind = X[kept], BATCH[kept], KIND[kept]
    taught = (batch != 2) | (not is_mapped)
    z = tr.Harmony().fit(x[taught], batch=batch[taught]).transform(x, batch=batch)
    assert purity(z, kind == 0) > 0.995
    assert tr.analysis.mixing(z[kind != 0], batch[kind != 0]) > 0.85


def test_a_new_batch_moves_and_the_reference_does_not(device, tmp_path):
    old = BATCH < 2
    model = tr.Harmony(device=device)
    reference = model.fit_transform(X[old], batch=BATCH[old])
    model.save(tmp_path / "model.pt")
    z = tr.load(tmp_path / "model.pt", device=device).transform(X, batch=BATCH)
    assert_near(z[old], reference, 1e-5)
    assert tr.analysis.mixing(z, BATCH) > 0.85
    adapted = model.adapted_to(X[~old], batch=BATCH[~old])
    assert (model.batches_, adapted.batches_) == (["0", "1"], ["0", "1", "2"])
    assert_near(adapted.transform(X[~old][:3], batch=[2] * 3), z[~old][:3], 1e-5)
    later = adapted.transform(X[old] + 1, batch=["next"] * old.sum())
    assert tr.analysis.mixing(np.r_[later, z[~old]], np.r_[0 * BATCH[old], BATCH[~old]]) > 0.5


@pytest.mark.parametrize("chemistry", ["3pv1", "3pv2", "5p"])
def test_one_chemistry_is_mapped_onto_the_others(chemistry, shared):
    cells = anndata.read_h5ad(shared / "data" / "pbmc_batches.h5ad")
    logs = tr.Preprocess(10_000, log1p=True).fit_transform(cells.X.astype(np.float32))
    batch, kind = cells.obs.chemistry.to_numpy(), cells.obs.cell_type.str.partition("_")[0].to_numpy()
    is_new = batch == chemistry

    def transferred(old):
        pca, model = tr.PCA(30), tr.Harmony()
        reference = model.fit_transform(pca.fit_transform(logs[old]), batch=batch[old])
        query = model.transform(pca.transform(logs[is_new]), batch=batch[is_new])
        return tr.analysis.transfer_labels(reference, kind[old], query)

    assert (transferred(~is_new).label == kind[is_new]).mean() >= 0.95
    is_novel = transferred(~is_new & (kind != "B")).novelty > 0.95
    assert is_novel[kind[is_new] == "B"].mean() >= 0.8
    assert is_novel[kind[is_new] != "B"].mean() < 0.08


def test_harmony_ignores_units_and_leaves_one_batch_alone():
    wanted = tr.Harmony().fit_transform(X.astype(float), batch=BATCH)
    assert_near(
        (tr.Harmony().fit_transform(X.astype(float) * 2**60 + 2**70, batch=BATCH) - 2**70) / 2**60,
        wanted,
        1e-6,
    )
    assert_near(tr.Harmony().fit_transform(X, batch=0 * BATCH), X, 1e-5)


def test_a_sample_serves_the_early_rounds_of_many_rows(monkeypatch, device):
    monkeypatch.setattr(harmony, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(harmony, "SAMPLE_ROWS_OF_A_BATCH", 150)
    monkeypatch.setattr("torchreduce.runtime.tiles.CPU_TILE_CELLS", 2000)
    z = (model := tr.Harmony(n_clusters=12, device=device)).fit_transform(X, batch=BATCH)
    np.testing.assert_array_equal(model.transform(X, batch=BATCH), z)
    assert tr.analysis.mixing(z, BATCH) > 0.9


def test_harmony_resumes_to_the_same_bits(device):
    model, state = tr.Harmony(device=device), None
    wanted = clone(model).fit_transform(X, batch=BATCH)
    while state is None or not state["done"]:
        solver = model.solver_for(problem := model.check_input(X, batch=BATCH))
        solver.load_state_dict(state) if state else None
        solver.step()
        torch.save(solver.state_dict(), stream := io.BytesIO())
        state = torch.load(io.BytesIO(stream.getvalue()), weights_only=True, map_location="cpu")
    model.finish(problem, solver)
    assert model.n_iter_ > 2
    np.testing.assert_array_equal(model.transform(X, batch=BATCH), wanted)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tr.Harmony().fit(X), "needs batch"),
        (lambda: tr.Harmony().fit(X, batch=BATCH).transform(X), "needs batch"),
        (lambda: tr.Harmony().fit(X, batch=np.arange(len(X))), "does not hold batches"),
        (lambda: tr.Harmony().fit(X, batch=np.where(BATCH, BATCH, np.nan)), "batch is missing for row"),
        (lambda: tr.RegressOut().fit(X, design=KIND), "something to remove"),
        (lambda: tr.RegressOut().fit(X, batch=BATCH, design=BATCH == 1), "confounded"),
        (lambda: tr.RegressOut().fit(X[:9], batch=range(9)), "explain every difference"),
        (
            lambda: tr.RegressOut().fit(X, batch=BATCH).transform(X, batch=BATCH + 1),
            "'3', which the fit never",
        ),
        (lambda: tr.Preprocess(log2=True).fit(np.eye(3)), "0 at row 0, column 1"),
        (lambda: tr.Preprocess(log2=True, log1p=True).fit(np.eye(3)), "one of log1p and log2"),
        (lambda: tr.Preprocess(min_rows=2).fit(np.eye(3)), "No column meets"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_regression_keeps_a_design_that_the_batches_hold_unequally():
    rng = np.random.default_rng(0)
    batch = np.repeat([0, 1], 200)
    is_treated = rng.random(400) < np.where(batch, 0.85, 0.15)
    x = rng.normal(0, 0.1, (400, 3)) + 5 * batch[:, None] + 2 * is_treated[:, None]
    for side, effect in (({"design": is_treated}, 2), ({}, 1)):
        z = tr.RegressOut().fit_transform(x, batch=batch, **side)
        assert z[is_treated].mean() - z[~is_treated].mean() == pytest.approx(effect, abs=0.15)


def test_features_by_variance_take_negative_values_and_skip_a_batchs_own():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 5)) * [1, 3, 1, 2, 1] + np.outer(BATCH[:90], [20, 0, 0, 0, 0]) - 50
    step = tr.Preprocess(top_features=2, features_by="variance")
    assert step.fit(x).features_.tolist() == [0, 1]
    assert step.fit(x, batch=BATCH[:90]).features_.tolist() == [1, 3]


def test_genes_within_batches_are_scanpys(shared):
    import scanpy

    cells = anndata.read_h5ad(shared / "data" / "pbmc_batches.h5ad")
    cells.X = cells.X.astype(float)
    step = tr.Preprocess(10_000, log1p=True, top_features=400, min_rows=30).fit(
        cells, batch=cells.obs.chemistry
    )
    scanpy.pp.filter_genes(cells, min_cells=30)
    scanpy.pp.normalize_total(cells, target_sum=10_000)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=400, batch_key="chemistry")
    assert cells.n_vars < step.n_features_in_
    assert list(step.get_feature_names_out()) == list(cells.var_names[cells.var.highly_variable])


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_columns_that_break_a_limit_count_for_nothing(layout, tmp_path):
    x = np.array([[1, 0, np.nan, 3], [2, 0, np.nan, 2], [1, 9, 5, 1], [np.nan, 0, 5, 4]])
    step = tr.Preprocess(normalize=4, log2=True, pseudocount=1, min_rows=2, max_missing=0.25).fit(layout(x))
    step.save(tmp_path / "step.pt")
    found = scipy.sparse.csr_array(tr.load(tmp_path / "step.pt").transform(layout(x))).toarray()
    np.testing.assert_allclose(found, np.log2(1 + np.array([[1, 3], [2, 2], [2, 2], [np.nan, 4]])))
    np.testing.assert_allclose(step.inverse_transform(found[:1])[0], [1, 0, 0, 3])
