import json

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import yaml

import torchreduce as tr
from tests.support import assert_near, quick
from tests.training.support import ROOT, command, embedding, quick_method, run, shell, table_file
from torchreduce.data.images import MNISTSample
from torchreduce.data.modules import table_of
from torchreduce.graph import neighbor_graph
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read_table(folder):
    return pd.read_csv(folder / "table.csv", index_col=0)


def test_the_default_run(tmp_path):
    done = shell(command(), tmp_path)
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "checkpoints").iterdir()
    for name in (
        "embedding.csv",
        "model.pt",
        "metrics.json",
        "config.yaml",
        "last.ckpt",
        "report.html",
        "figures",
    ):
        assert f"{folder.name}/{name}" in done.stdout
    assert json.loads((folder / "metrics.json").read_text())["knn_accuracy"] >= 0.90
    assert pd.read_csv(folder / "logs" / "metrics.csv").kl_divergence.dropna().iloc[-1] < 2
    assert (folder / "figures" / "map.png").stat().st_size > 50_000
    table, rows = table_of(MNISTSample()), pd.read_csv(folder / "embedding.csv")
    assert list(rows) == ["id", "label", "z1", "z2"]
    assert (rows.id == table.ids).all()
    assert (rows.label.value_counts() == 500).all()
    model = tr.load(folder / "model.pt")
    assert model[0].n_components_ == 50
    assert_near(model.transform(table.values[1234:1237]), embedding(folder)[1234:1237], 1e-6)


@pytest.mark.parametrize("name", METHODS)
def test_lightning_gives_the_librarys_result(name, tmp_path):
    run(*table_file(tmp_path), *quick_method(name), f"run_dir={tmp_path}/run")
    x = read_table(tmp_path).drop(columns="kind")
    assert_near(embedding(tmp_path / "run"), quick(name).fit_transform(x), 1e-12)
    assert_near(tr.load(tmp_path / "run" / "model.pt").transform(x), embedding(tmp_path / "run"), 1e-9)
    if name in ("pca", "ica", "nmf"):
        assert list(pd.read_csv(tmp_path / "run" / "components.csv").feature) == list(x.columns)
    drawn = {path.stem for path in (tmp_path / "run" / "figures").glob("*.pdf")}
    wanted = {
        "pca": {"scree", "biplot"},
        "ica": {"sources"},
        "sammon": {"tree", "shepard"},
        "autoencoder": {"reconstructions", "curves"},
    }
    assert drawn >= {"map", *wanted.get(name, ())}


@pytest.mark.parametrize("name", METHODS)
def test_a_methods_config_has_its_classs_defaults(name):
    config = yaml.safe_load((ROOT / "configs" / "method" / f"{name}.yaml").read_text())
    assert config.pop("_target_") == f"torchreduce.{METHODS[name].__name__}"
    left_out = ("device", "verbose", "encoder", "decoder")
    assert config | {"random_state": 0} == {
        key: value for key, value in METHODS[name]().get_params().items() if key not in left_out
    }


def test_preprocessing_is_kept_and_apply_matches_columns_by_name(tmp_path):
    data, frame = table_file(tmp_path), read_table(tmp_path)
    frame.iloc[3, 1] = np.nan
    frame.to_csv(tmp_path / "table.csv")
    steps = [
        "preprocess.log1p=true",
        "preprocess.impute=median",
        "preprocess.standardize=true",
        "preprocess.pca=4",
    ]
    run(*data, "method=pca", *steps, f"run_dir={tmp_path}/fit")
    logs = np.log1p(frame.drop(columns="kind"))
    assert_near(
        np.abs(embedding(tmp_path / "fit")),
        np.abs(tr.PCA(standardize=True).fit_transform(logs.fillna(logs.median()))),
        1e-9,
    )
    new = ["task=apply", f"model={tmp_path}/fit/model.pt", "data=file", f"data.path={tmp_path}/new.csv"]
    for count in (1, 9):
        frame.iloc[3 : 3 + count, ::-1].assign(remark="fine").to_csv(tmp_path / "new.csv")
        run(*new, f"run_dir={tmp_path}/new{count}")
        assert_near(embedding(tmp_path / f"new{count}"), embedding(tmp_path / "fit")[3 : 3 + count], 1e-9)
    frame.drop(columns="x2").to_csv(tmp_path / "new.csv")
    with pytest.raises(ValueError, match="needs: 'x2'"):
        run(*new, f"run_dir={tmp_path}/bad")


@pytest.mark.parametrize(("name", "figure"), [("nmf", "components"), ("autoencoder", "reconstructions")])
def test_image_data_is_drawn_as_images(name, figure, tmp_path):
    run("data.subset=200", *quick_method(name), "method.n_components=8", f"run_dir={tmp_path}")
    height, width, _ = matplotlib.image.imread(tmp_path / "figures" / f"{figure}.png").shape
    assert width > 4 * height  # a strip of small images


def test_a_matrix_is_fitted_and_applied_by_its_labels(tmp_path):
    table_file(tmp_path)
    x = read_table(tmp_path).drop(columns="kind")
    d = pd.DataFrame(tr.dissimilarity(x), x.index, x.index)
    d.iloc[:50, 49::-1].to_csv(tmp_path / "old.csv")
    d.iloc[50:].to_csv(tmp_path / "new.csv")
    run(
        "data=file",
        f"data.path={tmp_path}/old.csv",
        "method=classical_mds",
        "method.metric=precomputed",
        f"run_dir={tmp_path}/fit",
    )
    run(
        "data=file",
        f"data.path={tmp_path}/new.csv",
        "task=apply",
        f"model={tmp_path}/fit/model.pt",
        f"run_dir={tmp_path}/new",
    )
    assert_near(embedding(tmp_path / "new"), tr.ClassicalMDS().fit(x[:50]).transform(x[50:]), 1e-9)


def test_compare_shows_a_failure_and_goes_on(tmp_path):
    settings = ["task.methods=[tsne,pca,sammon]", "method.perplexity=99", "+task.settings.sammon.n_init=1"]
    run(*table_file(tmp_path), "task=compare", *settings, f"run_dir={tmp_path}/run")
    results = pd.read_csv(tmp_path / "run" / "comparison.csv", index_col="method")
    assert list(results.index) == ["tsne", "pca", "sammon", "no reduction"]
    assert "between 1 and 60" in results.error["tsne"]
    assert "between 1 and 60" in (tmp_path / "run" / "report.html").read_text()
    assert (results.ari[1:] > 0.9).all()


def test_a_finished_run_is_never_overwritten(tmp_path):
    overrides = [*table_file(tmp_path), "method=pca", f"run_dir={tmp_path}"]
    run(*overrides)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(FileExistsError, match="already holds"):
        run(*overrides, "method.n_components=3")
    with pytest.raises(ValueError, match="finished"):
        run(f"resume={tmp_path}")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("method=tnse", "tnse"),
        ("method.perplexty=5", "perplexty"),
        ("method.perplexity=9000", "between 1 and 4999"),
        ("data=mnist data.root=nowhere data.download=false", "nowhere/MNIST/raw"),
        ("data=file data.path=absent.csv", "absent.csv"),
        ("+method.colour=red", "colour"),
    ],
)
def test_a_mistake_ends_in_one_line(words, cause, tmp_path):
    done = shell(command(*words.split()), tmp_path)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_sweep_gives_a_folder_for_each_job_and_one_table(tmp_path):
    done = shell(
        command(
            "--multirun", *table_file(tmp_path), "method=pca", "method.n_components=1,9,3", "run_dir=sweep"
        ),
        tmp_path,
    )
    results = pd.read_csv(tmp_path / "sweep" / "results.csv")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "error: 1 job(s) of the sweep failed.")
    assert "at most 5" in results.error[1]
    assert results.explained_variance[2] > results.explained_variance[0]
    assert [embedding(tmp_path / "sweep" / job).shape[1] for job in "02"] == [1, 3]


@pytest.mark.slow
def test_the_submitit_launcher_runs_the_jobs(tmp_path):
    shown = shell(command("hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher"), tmp_path)
    assert "SlurmLauncher" in shown.stdout
    assert "max_num_timeout: 10" in shown.stdout
    done = shell(
        command(
            "--multirun",
            "hydra/launcher=submitit_local",
            *table_file(tmp_path),
            "method=pca",
            "seed=1,2",
            "run_dir=sweep",
        ),
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert list(pd.read_csv(tmp_path / "sweep" / "results.csv").seed) == [1, 2]


def test_a_comparison_searches_once(tmp_path, monkeypatch):
    counts, search = [], neighbor_graph.find_neighbors
    monkeypatch.delattr("torchreduce.core.neighbor_search.find_neighbors")
    monkeypatch.setattr(
        neighbor_graph,
        "find_neighbors",
        lambda space, k, **more: counts.append(k) or search(space, k, **more),
    )
    scores = run(
        *table_file(tmp_path, 150),
        "task=compare",
        "task.methods=[umap,tsne,pacmap]",
        f"run_dir={tmp_path}/run",
    )
    assert counts == [90]
    assert scores["umap/ari"] == scores["tsne/ari"] == scores["pacmap/ari"] == 1
    assert (tmp_path / "run" / "figures" / "clusters.png").exists()


@pytest.mark.parametrize("method", ["leiden", "hdbscan"])
def test_a_supervised_run_draws_its_clusters(method, tmp_path):
    words = "method=umap", "method.supervised=true", f"cluster.method={method}"
    assert run(*table_file(tmp_path), *words, f"run_dir={tmp_path}/run")["ari"] > 0.9
    assert (tmp_path / "run" / "figures" / "clusters.png").exists()
