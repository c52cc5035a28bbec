"""Runs on tables that stay on disk."""

import collections
import os
import shutil
import signal

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import torchreduce as tr
from benchmarks import known_shapes, measures, synthetic
from tests.support import assert_near
from tests.training.support import embedding, quick_method, run
from torchreduce.io.stored.rows import FileRows
from torchreduce.runtime.scratch import Scratch
from torchreduce.training.errors import Stopped
from torchreduce.training.lightning.checkpoints import read_state

N = 7000  # enough for a walk
X = synthetic.clustered(N, 24)
IDS = ["=1+1", *(f"s{row}" for row in range(1, N))]
UMAP = ["method=umap", "method.n_epochs=30"]


def shards(folder, x=X, count=3):
    (folder := folder / "shards").mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(x)), count)):
        cells = pa.FixedSizeListArray.from_arrays(x[rows].ravel(), x.shape[1])
        table = pa.table({"id": np.array(IDS)[rows], "kind": rows % 3, "vector": cells})
        pq.write_table(table, folder / f"{number}.parquet", 1000)
    return ["data=file", f"data.path={folder}", "data.labels=kind", "data.on_disk=true", "trainer=cpu"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("torchreduce.runtime.stages.FEWEST_ROWS", 1000)
    monkeypatch.setattr("torchreduce.training.run.survey.MOST_SAMPLED_ROWS", 300)
    monkeypatch.setattr("torchreduce.training.run.survey.FEWEST_SAMPLED_ROWS", 300)
    monkeypatch.setattr("torchreduce.training.lightning.fitting.WRITTEN_CELLS", 5000)


@pytest.fixture(scope="module")
def wanted():
    return tr.UMAP(n_epochs=30, device="cpu").fit_transform(X)


@pytest.fixture
def written(monkeypatch):
    """How often each piece of each stage was made."""
    counts, mark = collections.Counter(), Scratch.mark
    monkeypatch.setattr(
        Scratch,
        "mark",
        lambda self, name, rows: counts.update([(name, rows.start)]) or mark(self, name, rows),
    )
    return counts


def test_the_files_have_every_row_and_the_report_a_sample(wanted, tmp_path, capsys):
    scores = run(*shards(tmp_path), *UMAP, f"run_dir={tmp_path}/run")
    np.testing.assert_array_equal(embedding(tmp_path / "run").astype(np.float32), wanted)
    maps, clusters = (pd.read_csv(tmp_path / "run" / f"{name}.csv") for name in ("embedding", "clusters"))
    assert list(maps.id) == list(clusters.id) == ["'=1+1", *IDS[1:]]
    assert list(maps.label) == [row % 3 for row in range(N)]
    assert (scores["rows_compared"], clusters.cluster.nunique()) == (300, 3)
    assert "'=1+1' got a leading apostrophe" in capsys.readouterr().out
    assert "300 random rows of the 7,000" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert not (tmp_path / "run" / "scratch").exists()


def test_a_search_that_is_stopped_goes_on_from_its_last_piece(wanted, written, tmp_path, monkeypatch):
    mark = Scratch.mark

    def mark_and_signal(self, name, rows):
        mark(self, name, rows)
        if name.startswith("walking") and rows.start == 2000:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Scratch, "mark", mark_and_signal)
    with pytest.raises(Stopped):
        run(*shards(tmp_path), *UMAP, f"run_dir={tmp_path}/run")
    assert max(start for name, start in written if name.startswith("walking")) == 2000
    run(f"resume={tmp_path}/run")
    np.testing.assert_array_equal(embedding(tmp_path / "run").astype(np.float32), wanted)
    assert set(written.values()) == {1}


@pytest.mark.parametrize(("name", "step"), [("tsne", 3), ("pacmap", 25)])
def test_a_layout_goes_on_from_its_saved_graph(name, step, written, tmp_path):
    words = [*shards(tmp_path, X[:900]), *quick_method(name), "preprocess.pca=15"]
    run(*words, f"run_dir={tmp_path}/whole")
    written.clear()
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*words, f"+trainer.max_steps={step}", f"run_dir={tmp_path}/run")
    assert read_state(tmp_path / "run" / "last.ckpt")["solver"]["edges"] == []
    shutil.copytree(tmp_path / "run", tmp_path / "cleaned", ignore=shutil.ignore_patterns("scratch"))
    run(f"resume={tmp_path}/run", "+trainer.max_steps=-1")
    np.testing.assert_array_equal(embedding(tmp_path / "run"), embedding(tmp_path / "whole"))
    assert set(written.values()) == {1}
    with pytest.raises(ValueError, match="scratch folder, and is gone"):
        run(f"resume={tmp_path}/cleaned", "+trainer.max_steps=-1")


def test_other_data_gets_no_stage_of_an_earlier_attempt(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("torchreduce.graph.affinities.merged_edges")
        with pytest.raises(NameError):
            run(*shards(tmp_path / "first", X[:500]), *UMAP, f"run_dir={tmp_path}/run")
    run(*shards(tmp_path / "second", X[500:1000]), *UMAP, f"run_dir={tmp_path}/run")
    assert_near(
        embedding(tmp_path / "run"), tr.UMAP(n_epochs=30, device="cpu").fit_transform(X[500:1000]), 1e-6
    )


def test_a_resume_takes_the_same_rows_in_other_shards_but_no_changed_cell(tmp_path):
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*shards(tmp_path, X[:500]), *UMAP, "+trainer.max_steps=2", f"run_dir={tmp_path}/run")
    changed = X[:500].copy()
    changed[321, 5] += 1e-3
    resume = [f"resume={tmp_path}/run", "+trainer.max_steps=-1"]
    with pytest.raises(ValueError, match="the data has changed"):
        run(*resume, shards(tmp_path / "changed", changed)[1])
    assert run(*resume, shards(tmp_path / "split", X[:500], 7)[1])["iterations"] == 30


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "run" / "scratch").mkdir(parents=True)
    (tmp_path / "run" / "scratch" / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="already holds scratch"):
        run(*shards(tmp_path, X[:500]), *UMAP, f"run_dir={tmp_path}/run")
    assert (tmp_path / "run" / "scratch" / "notes.txt").exists()


def test_too_little_disk_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10**6))
    with pytest.raises(ValueError, match=r"UMAP of 7,000 rows needs about [\d.]+ GB of disk"):
        run(*shards(tmp_path), *UMAP, f"run_dir={tmp_path}/run")


def test_more_rows_than_a_graph_can_number_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("torchreduce.core.neighbor_search.MOST_ROWS", 499)
    with pytest.raises(ValueError, match="UMAP of 500 rows is past the limit of 499"):
        run(*shards(tmp_path, X[:500]), *UMAP, f"run_dir={tmp_path}/run")


@pytest.mark.parametrize("setting", ["output=h5ad", "task=compare"])
def test_what_needs_the_table_in_memory_says_so(setting, tmp_path):
    with pytest.raises(ValueError, match=f"{setting} needs the table in memory"):
        run(*shards(tmp_path, X[:500]), setting, f"run_dir={tmp_path}/run")


def test_counts_are_reduced_in_four_passes_as_they_are_in_memory(tmp_path, monkeypatch):
    anndata.AnnData(scipy.sparse.csr_matrix(synthetic.counts(3000, 800))).write_h5ad(tmp_path / "cells.h5ad")
    words = ["data=file", f"data.path={tmp_path}/cells.h5ad", "method=pca", "method.n_components=10"]
    words += [f"preprocess.{step}" for step in ("normalize=median", "log1p=true", "top_features=300")]
    words += ["preprocess.standardize=true", "output=parquet"]
    run(*words, f"run_dir={tmp_path}/loaded")
    counts, take = [], FileRows.take
    monkeypatch.setattr("torchreduce.runtime.tiles.CPU_TILE_CELLS", 5000)
    monkeypatch.setattr(
        FileRows, "take", lambda *given: (tile := take(*given), counts.append(tile.shape[0]))[0]
    )
    run(*words, "data.on_disk=true", f"run_dir={tmp_path}/stored")
    assert 3 < sum(counts) / 3000 < 4.5
    for name in ("embedding", "components"):
        stored, loaded = (pd.read_parquet(tmp_path / way / f"{name}.parquet") for way in ("stored", "loaded"))
        assert list(stored.iloc[:, 0]) == list(loaded.iloc[:, 0])
        assert_near(stored.iloc[:, 1:].to_numpy(), loaded.iloc[:, 1:].to_numpy(), 1e-4)


def test_wide_rows_under_cosine_are_narrowed_and_judged_as_they_were(tmp_path):
    rng = np.random.default_rng(0)
    x = (synthetic.clustered(600, 200) + 3 * rng.normal(size=(600, 200))) * rng.lognormal(0, 2, (600, 1))
    scores = run(*shards(tmp_path, x), *UMAP, "method.metric=cosine", f"run_dir={tmp_path}/run")
    pca = tr.load(tmp_path / "run" / "model.pt")[0]
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    assert_near(pca.explained_variance_, tr.PCA(120, center=False).fit(unit).explained_variance_, 1e-9)
    rows = np.sort(np.random.default_rng(0).choice(600, 300, replace=False))
    judged = tr.analysis.quality(x[rows], embedding(tmp_path / "run")[rows], metric="cosine")
    assert scores["neighbour_recall"] == pytest.approx(judged["neighbour_recall"], abs=1e-3)


def test_a_model_that_keeps_a_sample_places_old_and_new_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("torchreduce.core.pairwise.MOST_KEPT_ROWS", 2000)
    monkeypatch.setattr("torchreduce.inputs.in_parts.PART_CELLS", 50_000)
    run(*shards(tmp_path / "old", X[:6000]), "method=umap", f"run_dir={tmp_path}/fit")
    assert len(tr.load(tmp_path / "fit" / "model.pt").training_rows_) == 2000
    run(*shards(tmp_path), "task=apply", f"model={tmp_path}/fit/model.pt", f"run_dir={tmp_path}/applied")
    z, clusters = embedding(tmp_path / "applied"), pd.read_csv(tmp_path / "applied" / "clusters.csv").cluster
    np.testing.assert_array_equal(z[:6000], embedding(tmp_path / "fit"))
    nearest = ((X[6000:] @ X[:6000].T) * 2 - np.square(X[:6000]).sum(1)).argmax(1)
    assert (clusters[6000:].to_numpy() == clusters[nearest].to_numpy()).mean() > 0.95


@pytest.mark.not_pretend
@pytest.mark.parametrize("method", [tr.UMAP(), tr.TSNE(max_iter=400)], ids=["umap", "tsne"])
def test_the_shortcuts_for_millions_of_rows_keep_a_loop_whole(method, device, monkeypatch):
    monkeypatch.setattr("torchreduce.methods.neighbors.starts.MOST_GATHERED_ROWS", 0)
    monkeypatch.setattr("torchreduce.methods.neighbors.starts.whole_graph", None)
    monkeypatch.setattr("torchreduce.methods.neighbors.tsne.MOST_ROWS_WITH_ALL_NEIGHBORS", 0)
    monkeypatch.setattr("torchreduce.methods.neighbors.tsne.MOST_ROWS_WITH_ROOM", 1000)
    x = known_shapes.loop(10_000)[0]
    z = method.set_params(device=device).fit_transform(x)
    assert measures.islands(z) == 1
    assert measures.torn_edges(x, z) == 0
    assert ("nearest 30 neighbours" in (method.approximation_ or "")) == isinstance(method, tr.TSNE)


def test_a_crowded_tsne_map_is_enlarged_to_a_lower_divergence(monkeypatch):
    x = np.random.default_rng(0).random((10_000, 3), np.float32)
    model = tr.TSNE(early_iter=50, max_iter=150, device="cpu")
    crowded = model.fit(x).kl_divergence_
    monkeypatch.setattr("torchreduce.methods.neighbors.tsne.MOST_ROWS_WITH_ROOM", 2000)
    assert model.fit(x).kl_divergence_ < 0.9 * crowded


def test_pacmap_finds_mid_near_pairs_in_several_circles(monkeypatch):
    whole = measures.recall(X[:2000], tr.PaCMAP(device="cpu").fit_transform(X[:2000]))
    monkeypatch.setattr("torchreduce.methods.neighbors.pacmap.CIRCLE_ROWS", 300)
    assert measures.recall(X[:2000], tr.PaCMAP(device="cpu").fit_transform(X[:2000])) > 0.95 * whole


@pytest.mark.slow
def test_three_processes_finish_what_two_began(wanted, tmp_path):
    several = ["trainer=ddp", "trainer.accelerator=cpu"]
    words = [*shards(tmp_path)[:-1], *several, *UMAP, "output=parquet"]
    with pytest.raises(ChildProcessError, match="ended the fit early"):
        run(*words, "trainer.devices=2", "+trainer.max_steps=2", f"run_dir={tmp_path}/run")
    assert len(list((tmp_path / "run" / "scratch").glob("graph.*.done"))) == 2
    run(f"resume={tmp_path}/run", "trainer.devices=3", "+trainer.max_steps=-1")
    result = pd.read_parquet(tmp_path / "run" / "embedding.parquet")
    assert list(result.id) == IDS
    np.testing.assert_array_equal(result[["z1", "z2"]], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("on_disk", ["true", "false"])
def test_two_processes_fit_the_steps_and_apply_the_model(on_disk, tmp_path):
    words = [*shards(tmp_path, np.exp(X / 4))[:-2], f"data.on_disk={on_disk}"]
    several = ["trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2"]
    steps = [
        "method=pca",
        "preprocess.normalize=median",
        "preprocess.top_features=9",
        "preprocess.standardize=true",
    ]
    run(*words, *steps, "trainer=cpu", f"run_dir={tmp_path}/alone")
    if on_disk == "true":
        run(*words, *steps, *several, f"run_dir={tmp_path}/together")
        assert_near(embedding(tmp_path / "together"), embedding(tmp_path / "alone"), 1e-5)
    run(*words, *several, "task=apply", f"model={tmp_path}/alone/model.pt", f"run_dir={tmp_path}/applied")
    assert_near(embedding(tmp_path / "applied"), embedding(tmp_path / "alone"), 1e-5)
    assert (tmp_path / "applied" / "clusters.csv").read_text() == (
        tmp_path / "alone" / "clusters.csv"
    ).read_text()
