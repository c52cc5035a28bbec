"""Outliers, many labels, and new rows."""

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr
from tests.training.support import quick_method, run, table_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_hdbscan_leaves_out_far_rows_that_its_sample_missed():
    rng, labels = np.random.default_rng(0), np.arange(30_000) % 3
    angles = np.linspace(0, np.pi, 6)
    far = np.c_[10 + 38 * np.cos(angles), 38 * np.sin(angles)]
    found = tr.analysis.cluster(
        np.r_[rng.normal(size=(30_000, 2)) + 10 * labels[:, None] * [1, 0], far], method="hdbscan"
    )
    assert (found.assignments[-6:] == -1).all()
    assert (found.scores["clusters"], (found.assignments == -1).mean() < 0.005) == (3, True)
    assert found.predict([[0, 0], [0, -38]]).tolist() == [found.assignments[0], -1]


def test_sixty_clusters_are_found_with_their_labels_or_without():
    labels = np.arange(1200) % 60
    z = 30 * np.c_[labels % 8, labels // 8] + np.random.default_rng(0).normal(size=(1200, 2))
    assert tr.analysis.cluster(z, labels=labels).scores["ari"] == 1
    assert tr.analysis.cluster(z).scores["clusters"] == 60
    with pytest.warns(UserWarning, match="1,200 labels are too many"):
        assert tr.analysis.cluster(z, labels=np.arange(1200)).scores["clusters"] == 60


@pytest.mark.parametrize(
    ("method", "cluster"),
    [("pca", "kmeans"), ("pca", "hierarchical"), ("umap", "hdbscan"), ("umap", "leiden")],
)
def test_new_rows_get_the_clusters_of_the_fit(method, cluster, tmp_path):
    run(
        *table_file(tmp_path),
        *quick_method(method),
        f"cluster.method={cluster}",
        "cluster.resolution=0.2",
        f"run_dir={tmp_path}/fit",
    )
    fitted, table = (
        pd.read_csv(tmp_path / "fit" / "clusters.csv").cluster,
        pd.read_csv(tmp_path / "table.csv", index_col=0),
    )
    is_chosen = (fitted == 2).to_numpy()
    new = table[is_chosen].drop(columns="kind") + 0.01
    new.iloc[-1] *= 255 if method == "umap" else 1
    new.to_csv(tmp_path / "new.csv")
    tr.load(tmp_path / "fit" / "model.pt").save(tmp_path / "copy.pt")
    run(
        "task=apply",
        f"model={tmp_path}/copy.pt",
        "data=file",
        f"data.path={tmp_path}/new.csv",
        f"run_dir={tmp_path}/new",
    )
    found = pd.read_csv(tmp_path / "new" / "clusters.csv").cluster.tolist()
    assert found == [2] * (len(new) - 1) + [-1 if method == "umap" else 2]


def test_a_model_without_clusters_says_that_the_new_ones_are_its_own(tmp_path, capsys):
    words = table_file(tmp_path)
    tr.PCA().fit(tr.read(tmp_path / "table.csv", labels="kind")).save(tmp_path / "model.pt")
    assert run("task=apply", f"model={tmp_path}/model.pt", *words, f"run_dir={tmp_path}/new")["ari"] == 1
    assert "do not match those of any other run" in capsys.readouterr().out
