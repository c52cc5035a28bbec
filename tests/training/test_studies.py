"""From several samples to one map, and from that map to the next sample."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import torchreduce as tr
from benchmarks.synthetic import batched, batched_counts
from tests.support import assert_near
from tests.training.support import embedding, run
from torchreduce.analysis.batches import confounding

pytestmark = pytest.mark.filterwarnings("default::UserWarning")
GENES = ["MT-CO1", *(f"gene{number}" for number in range(1, 200))]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The fit of three samples. Only the fourth has cells of kind k0."""
    folder = tmp_path_factory.mktemp("study")
    counts, batch, kind = batched_counts(900, 200, batches=4, kinds=4)
    for sample in range(4):
        own = (batch == sample) & ((kind > 0) | (sample == 3))
        x = counts[own]
        x[0, 0], x[1] = 5000, 0
        obs = pd.DataFrame(
            {"kind": [f"k{code}" for code in kind[own]]}, [f"cell{row}" for row in range(len(x))]
        )
        anndata.AnnData(scipy.sparse.csr_matrix(x), obs, pd.DataFrame(index=GENES)).write_h5ad(
            folder / f"s{sample}.h5ad"
        )
    settings = "data.labels=kind", "preprocess.top_features=150", "preprocess.pca=15", "preprocess.min_rows=3"
    limits = "qc.min_total=50", "qc.max_mitochondrial=0.5"
    paths = ",".join(f"{folder}/s{sample}.h5ad" for sample in range(3))
    return folder, run(
        "experiment=single_cell",
        f"data.path=[{paths}]",
        *settings,
        *limits,
        "output=h5ad",
        f"run_dir={folder}/fit",
    )


def test_samples_are_integrated_and_the_run_says_what_it_did(study):
    folder, scores = study
    assert scores["mixing_before"] < 0.5 < 0.85 < min(scores["mixing"], scores["mixing_on_map"])
    assert scores["knn_accuracy"] > 0.98
    removed = pd.read_csv(folder / "fit" / "removed.csv", index_col="id")
    assert removed.fault.tolist() == ["mitochondrial above 0.5", "total below 50"] * 3
    assert (removed.index[-1], removed.batch.iloc[-1]) == ("cell1-s2", "s2")
    page = (folder / "fit" / "report.html").read_text(encoding="utf-8")
    assert "Clusters by batch" in page
    assert "Quality control removed 6 of" in page
    assert "confounded" not in page
    cells = anndata.read_h5ad(folder / "fit" / "embedding.h5ad")
    assert cells.uns["neighbors"]["params"]["use_rep"] == "X_pca_harmony"
    assert tr.analysis.mixing(cells.obsm["X_pca_harmony"], cells.obs.batch) > 0.85
    assert_near(
        tr.load(folder / "fit" / "model.pt").transform(cells, batch=cells.obs.batch),
        cells.obsm["X_umap"],
        1e-6,
    )


@pytest.mark.parametrize("setting", ["task.extend=true", "data.on_disk=true"])
def test_a_fourth_sample_gets_clusters_labels_and_novelty(setting, study, tmp_path):
    folder = study[0]
    data = "data=file", f"data.path={folder}/s3.h5ad", "data.labels=kind"
    scores = run("task=apply", f"model={folder}/fit/model.pt", *data, setting, f"run_dir={tmp_path}")
    found, truth = pd.read_csv(tmp_path / "predictions.csv"), pd.read_csv(tmp_path / "embedding.csv").label
    assert list(found.columns) == ["id", "cluster", "label", "confidence", "novelty"]
    assert pd.read_csv(tmp_path / "removed.csv").id.tolist() == ["cell0", "cell1"]
    is_known = truth != "k0"
    assert (found.label == truth)[is_known].mean() > 0.97
    assert (found.novelty > 0.95)[is_known].mean() < 0.15 < 0.8 < (found.novelty > 0.95)[~is_known].mean()
    assert scores["novel_share"] == (found.novelty > 0.95).mean()
    cells = anndata.read_h5ad(folder / "fit" / "embedding.h5ad")
    kinds = cells.obs.groupby(cells.obs.cluster.astype(int)).kind.first()
    assert (found.cluster.map(kinds) == truth)[is_known].mean() > 0.97
    if setting == "task.extend=true":
        model = tr.load(tmp_path / "model.pt")
        np.testing.assert_array_equal(model.embedding_[: len(cells)], cells.obsm["X_umap"])
        assert_near(model.embedding_[len(cells) :], embedding(tmp_path), 1e-6)
        assert [model.label_names_[code] for code in model.label_codes_] == [*cells.obs.kind, *truth]
        assert model[-2].batches_ == ["s0", "s1", "s2", "s3"]


def test_a_bulk_table_loses_its_batches_and_its_pca_tells_new_rows_apart(tmp_path, open_page):
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame(
        {
            "run": rng.choice(["a", "b"], 400),
            "age": rng.uniform(20, 80, 400),
            "arm": rng.choice(["x", "y"], 400),
        }
    )
    effects = np.c_[4 * (sheet.run == "a"), sheet.age / 20, 1.5 * (sheet.arm == "x")] @ rng.normal(
        size=(3, 30)
    )
    values = pd.DataFrame(2 ** (10 + effects + rng.normal(size=(400, 30)))).add_prefix("p")
    values.iloc[-20:, :3] *= 2**9
    values.iloc[::2, -1] = values.iloc[5, 5] = np.nan
    table = values.join(sheet).rename(index="s{}".format)
    table[:200].to_csv(tmp_path / "old.csv")
    table[200:].to_csv(tmp_path / "new.csv")
    steps = "max_missing=0.3", "log2=true", "impute=median", "batch=regression", "standardize=true"
    scores = run(
        "method=pca",
        "data=file",
        f"data.path={tmp_path}/old.csv",
        "data.labels=arm",
        "data.batch=run",
        "data.covariates=age",
        "data.design=arm",
        *(f"preprocess.{step}" for step in steps),
        f"run_dir={tmp_path}/fit",
    )
    assert scores["mixing_before"] < 0.1 < 0.9 < scores["mixing"]
    model = tr.load(tmp_path / "fit" / "model.pt")
    assert (model.n_features_in_, model[-1].n_features_in_) == (30, 29)
    assert len(model.group_means_) <= 200 / 5
    scores = run(
        "task=apply",
        f"model={tmp_path}/fit/model.pt",
        "data=file",
        f"data.path={tmp_path}/new.csv",
        "data.labels=arm",
        f"run_dir={tmp_path}/new",
    )
    novelty = pd.read_csv(tmp_path / "new" / "predictions.csv").novelty
    assert (novelty[:-20] > 0.95).mean() < 0.15 < 0.95 < novelty[-20:].min()
    assert scores["transfer_accuracy"] > 0.97
    page = open_page(tmp_path / "new" / "report.html")
    assert {"novelty", "transferred label"} <= set(page.locator("#colour option").all_text_contents())
    greys = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter(v => v == 212).length"
    assert page.locator(".view canvas").first.evaluate(greys) > 300


def test_what_a_pca_step_leaves_out_counts_as_novel(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 80)) * np.r_[[10] * 5, [1] * 75]
    np.save(tmp_path / "x.npy", x[:400])
    run(
        "method=umap",
        "preprocess.pca=5",
        "cluster.method=null",
        "data=file",
        f"data.path={tmp_path}/x.npy",
        f"run_dir={tmp_path}/fit",
    )
    model = tr.load(tmp_path / "fit" / "model.pt")
    assert 0.02 < (model.novelty(x[400:]) > 0.95).mean() < 0.09
    assert model.novelty(x[400:] + 15 * (np.arange(80) == 70)).min() > 0.95


def test_harmony_as_the_method_of_rows_on_disk_warns_of_confounded_labels(tmp_path):
    x, batch, _ = batched(600, 8, batches=3, kinds=3)
    pd.DataFrame(x).add_prefix("x").assign(site=batch, arm=batch > 0).to_parquet(tmp_path / "t.parquet")
    data = (
        "data=file",
        f"data.path={tmp_path}/t.parquet",
        "data.on_disk=true",
        "data.batch=site",
        "data.labels=arm",
    )
    run("method=harmony", *data, f"run_dir={tmp_path}/run")
    assert_near(embedding(tmp_path / "run"), tr.Harmony().fit_transform(x, batch=batch), 1e-4)
    assert "each batch has one label" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_confounding_is_told_from_chance():
    rng = np.random.default_rng(0)
    batch = pd.Series(np.arange(24) % 4)
    assert sum(confounding(batch, pd.Series(rng.permutation(24) % 3)) is not None for _ in range(100)) <= 3
    batch, labels = pd.Series(np.arange(300) % 3), pd.Series(rng.choice(["T", "B"], 300))
    assert "'NK' come from one batch" in confounding(
        batch, labels.mask((batch == 0) & (batch.index < 45), "NK")
    )
