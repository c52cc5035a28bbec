"""The result in each form, as the next tool opens it."""

import anndata
import matplotlib
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse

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
