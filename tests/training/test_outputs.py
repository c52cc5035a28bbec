"""The result in each form, as the next tool opens it."""

import shutil
from types import SimpleNamespace

import anndata
import matplotlib
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
from sklearn.metrics import adjusted_rand_score

import torchreduce as tr
from tests.data.test_files import load
from tests.support import assert_near, blobs
from tests.training.support import embedding, quick_method, run, table_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_h5ad_holds_the_input_and_plots_in_scanpy(tmp_path):
    obs = pd.DataFrame({"patient": "Secret", "batch": list("ab") * 30}, [f"cell{row}" for row in range(60)])
    counts = scipy.sparse.csr_matrix(blobs(60, 9).round())
    anndata.AnnData(counts, obs, layers={"spliced": counts}).write_h5ad(tmp_path / "cells.h5ad")
    words = [
        "experiment=single_cell",
        f"data.path={tmp_path}/cells.h5ad",
        "preprocess.top_features=5",
        "method=pca",
        "cluster.method=kmeans",
    ]
    run(*words, f"run_dir={tmp_path}/csv")
    run(*words, "output=h5ad", "data.drop=[patient]", f"run_dir={tmp_path}/run")
    data = scanpy.read_h5ad(tmp_path / "run" / "embedding.h5ad")
    assert (list(data.obs), list(data.obs_names)) == (["batch", "cluster"], list(obs.index))
    assert (counts != data.X).nnz == (counts != data.layers["spliced"]).nnz == 0
    assert_near(data.obsm["X_pca"], embedding(tmp_path / "csv"), 1e-12)
    loadings = pd.read_csv(tmp_path / "csv" / "components.csv", index_col="feature")
    assert_near(data.varm["PCs"], loadings.reindex(range(9), fill_value=0), 1e-12)
    matplotlib.use("agg")
    assert_near(
        scanpy.pl.pca(data, color="cluster", show=False).collections[0].get_offsets(),
        data.obsm["X_pca"],
        1e-9,
    )
    assert not (tmp_path / "run" / "embedding.csv").exists()


def test_h5ad_from_a_spreadsheet(tmp_path):
    run(
        *table_file(tmp_path),
        *quick_method("tsne"),
        "output=h5ad",
        "data.subset=30",
        f"run_dir={tmp_path}/run",
    )
    data, frame = (
        anndata.read_h5ad(tmp_path / "run" / "embedding.h5ad"),
        pd.read_csv(tmp_path / "table.csv", index_col=0),
    )
    assert list(data.obs.kind) == list(frame.kind[data.obs_names])
    assert_near(data.X, frame.loc[data.obs_names, data.var_names], 1e-12)
    assert data.obsm["X_tsne"].shape == (30, 2)


def cells(n=240, genes=120):
    draws, types = np.random.default_rng(0), np.arange(n) % 3
    rates = (
        1
        + 6 * (np.arange(genes) // 10 == types[:, None])
        + np.linspace(0, 1, n)[:, None] * (np.arange(genes) > 100)
    )
    counts = scipy.sparse.csr_matrix(draws.poisson(rates).astype(np.float32))
    obs = pd.DataFrame({"type": pd.Categorical(types)}, [f"cell{row}" for row in range(n)])
    return anndata.AnnData(counts, obs, pd.DataFrame(index=[f"g{place}" for place in range(genes)]))


def single_cell(data, folder, *words):
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(folder / "cells.h5ad", convert_strings_to_categoricals=False)
    words = ["experiment=single_cell", f"data.path={folder}/cells.h5ad", "output=h5ad", *words]
    run("preprocess.top_features=80", *words, f"run_dir={folder}/run")
    path = folder / "run" / "embedding.h5ad"
    return anndata.read_h5ad(path) if path.exists() else None


def test_a_colleague_goes_on_in_scanpy(tmp_path):
    data, theirs = single_cell(cells(), tmp_path), cells()
    scanpy.pp.normalize_total(theirs, target_sum=10_000)
    scanpy.pp.log1p(theirs)
    scanpy.pp.highly_variable_genes(theirs, n_top_genes=80)
    scanpy.pp.pca(theirs, 50, svd_solver="covariance_eigh")
    assert data.var.highly_variable.equals(theirs.var.highly_variable)
    for part in (
        lambda d: d.obsm["X_pca"][:, :2],
        lambda d: d.varm["PCs"][:, :2],
        lambda d: d.uns["pca"]["variance_ratio"],
    ):
        assert_near(abs(part(data)), abs(part(theirs)), 1e-3)
    nearest = tr.neighbors(data.obsm["X_pca"], data.uns["neighbors"]["params"]["n_neighbors"] - 1)
    assert abs(data.obsp["distances"] - nearest.to_scipy()).max() < 1e-4
    assert (
        abs(data.obsp["connectivities"] - tr.UMAP(n_neighbors=16).fit(data.obsm["X_pca"]).graph_).max() < 1e-3
    )
    scanpy.tl.leiden(data, flavor="igraph", n_iterations=2)
    assert (
        adjusted_rand_score(data.obs.leiden, data.obs.type)
        == adjusted_rand_score(data.obs.cluster, data.obs.type)
        > 0.95
    )
    theirs.obs["cluster"] = data.obs.cluster
    scanpy.tl.rank_genes_groups(theirs, "cluster")
    ours, wanted = (scanpy.get.rank_genes_groups_df(d, "0").set_index("names") for d in (data, theirs))
    assert set(ours.index[:10]) == set(wanted.index[:10])
    assert_near(ours.logfoldchanges[wanted.index], wanted.logfoldchanges, 1e-4)
    matplotlib.use("agg")
    for basis in ("umap", "pca"):
        drawn = getattr(scanpy.pl, basis)(data, color="leiden", show=False).collections[0].get_offsets()
        assert_near(drawn, data.obsm[f"X_{basis}"][:, :2], 1e-9)
    scanpy.pl.rank_genes_groups(data, show=False)
    scanpy.pl.rank_genes_groups_dotplot(data, n_genes=2, show=False)


def test_scanpy_draws_a_diffusion_map(tmp_path):
    data = single_cell(cells()[::3].copy(), tmp_path, "method=diffusion_map")
    matplotlib.use("agg")
    assert_near(
        scanpy.pl.diffmap(data, show=False).collections[0].get_offsets(), data.obsm["X_diffusion_map"], 1e-9
    )
    scanpy.tl.paga(data, "cluster")


def test_nothing_in_the_input_is_replaced(tmp_path, capsys):
    given = cells()
    given.raw = given
    given.obs["cluster"] = pd.array(given.obs_names, "string")
    given.var["highly_variable"] = True
    given.obsm.update({"X_pca": blobs(240, 30), "X_umap": blobs(240, 2)})
    given.varm["PCs"] = blobs(120, 30)
    given.obsp["distances"] = scipy.sparse.eye(240, format="csr")
    given.uns["rank_genes_groups"] = {"params": {"groupby": "type"}}
    pd.Series(["new"] * 240, given.obs_names, name="type").to_csv(tmp_path / "labels.csv")
    data = single_cell(given, tmp_path, f"data.labels={tmp_path}/labels.csv")
    for slot in ("obs", "var", "obsm", "varm"):
        for name, part in getattr(given, slot).items():
            np.testing.assert_array_equal(getattr(data, slot)[name], part)
    assert (data.raw.X != given.X).nnz == (data.obsp["distances"] != given.obsp["distances"]).nnz == 0
    assert data.uns["rank_genes_groups"] == given.uns["rank_genes_groups"]
    assert set(data.obs.type_torchreduce) == {"new"}
    assert data.uns["rank_genes_groups_torchreduce"]["params"]["groupby"] == "cluster_umap"
    assert data.uns["neighbors_torchreduce"]["params"]["use_rep"] == "X_pca_torchreduce"
    scanpy.tl.leiden(data, flavor="igraph", n_iterations=2, neighbors_key="neighbors_torchreduce")
    assert "this run's is obsm['X_umap_torchreduce']" in capsys.readouterr().out


def test_each_compared_method_has_its_own_results(tmp_path):
    single_cell(
        cells(), tmp_path, "task=compare", "task.methods=[pca,nmf]", "cluster.method=kmeans", "cluster.k=5"
    )
    for name in ("pca", "nmf"):
        data = anndata.read_h5ad(tmp_path / "run" / "methods" / name / "embedding.h5ad")
        assert (list(data.obs), list(data.obsm)) == (["type", "cluster"], [f"X_{name}"])
        wanted = tr.analysis.cluster(data.obsm[f"X_{name}"], k=5).assignments
        assert list(data.obs.cluster.cat.codes) == list(wanted)


def test_the_raw_counts_can_be_the_data(tmp_path):
    given = cells()
    given.raw = given
    given = given[:, 60:].copy()
    scanpy.pp.log1p(given)
    data = single_cell(given, tmp_path, "data.key=raw", "data.drop=[g3]", "data.subset=200")
    assert (data.shape, data.raw.shape, data.raw.var.highly_variable.sum()) == ((200, 60), (200, 119), 80)
    assert tr.load(tmp_path / "run" / "model.pt").n_features_in_ == 119


def test_awkward_names_are_written(tmp_path):
    frame = (
        pd.DataFrame(blobs(20, 3))
        .add_prefix("x")
        .assign(**{"mg/L": 0.5, "_index": "a", "when": "2024-01-31"})
    )
    frame.to_csv(tmp_path / "t.csv")
    words = ["data=file", f"data.path={tmp_path}/t.csv", "data.metadata=[mg/L,_index]", "output=h5ad"]
    run(*words, "method=classical_mds", "method.metric=gower", f"run_dir={tmp_path}/run")
    obs = anndata.read_h5ad(tmp_path / "run" / "embedding.h5ad").obs
    assert list(obs) == ["when", "mg_L", "_index_torchreduce", "cluster"]


def test_what_cannot_be_written_is_found_before_the_fit(tmp_path, monkeypatch):
    pd.DataFrame(blobs(20, 3)).add_prefix("x").assign(kind="a\0b").to_parquet(tmp_path / "t.parquet")
    words = ["data=file", f"data.path={tmp_path}/t.parquet", "output=h5ad", f"run_dir={tmp_path}/run"]
    with pytest.raises(ValueError, match=r"cannot be written as \.h5ad.*NULL"):
        run(*words, "data.labels=kind")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(OSError, match=r"embedding\.h5ad needs"):
        run(*words, "data.drop=[kind]")
    assert not (tmp_path / "run").exists()


def test_escaped_labels_are_mentioned_and_come_back(tmp_path, capsys):
    ids, labels = ["007", "=x", *map(str, range(10, 20))], ["+ve", "-ve", "'+ve"] * 4
    frame = pd.DataFrame(blobs(12), pd.Index(ids, name="id")).add_prefix("x").assign(kind=labels)
    frame.to_parquet(tmp_path / "t.parquet")
    words = ["data=file", f"data.path={tmp_path}/t.parquet", "data.labels=kind", "method=pca"]
    run(*words, f"run_dir={tmp_path}/csv")
    assert "'=x', '+ve', '-ve'" in capsys.readouterr().out
    again = load(tmp_path / "csv" / "embedding.csv", labels="label")
    run(*words, "output=parquet", f"run_dir={tmp_path}/parquet")
    assert "apostrophe" not in capsys.readouterr().out
    exact = pd.read_parquet(tmp_path / "parquet" / "embedding.parquet")
    assert list(again.ids) == list(exact.id) == ids
    assert list(again.labels) == list(exact.label) == labels
    np.testing.assert_array_equal(again.values, exact[["z1", "z2"]])
