"""The manual's code and commands, and the examples, run as written."""

import re
import runpy
import shlex
import shutil
import sys

import pandas as pd
import pytest

from scripts.draw_figures import follow
from tests.training.support import ROOT, run, shell
from torchreduce.methods import METHODS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python")],
    ids=lambda page: page.relative_to(ROOT).with_suffix("").as_posix(),
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "tr" in follow(page, lambda words: run(*words))


@pytest.mark.slow
def test_the_spreadsheet_tutorials_command_maps_the_wines_by_several_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "tutorials" / "spreadsheet.md"
    exec(blocks(page, "python")[0], {})
    run(*shlex.split(blocks(page, "sh")[0])[1:], "run_dir=run")
    accuracy = pd.read_csv("run/comparison.csv", index_col="method").knn_accuracy
    assert (accuracy[["pca", "nonmetric_mds", "tsne", "umap"]] > 0.9).all()


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("name", METHODS)
def test_every_parameter_is_documented(name):
    pages = ["library", f"methods/{name}", *["methods/metric_mds"] * (name in ("sammon", "nonmetric_mds"))]
    text = "".join((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8") for page in pages)
    assert not [parameter for parameter in METHODS[name]().get_params() if f"`{parameter}`" not in text]


RECIPES = [
    line
    for line in blocks(ROOT / "docs" / "command-line.md", "sh")[0].splitlines()
    if not line.startswith("#")
]
FIGURES = {
    "golub": {"choice", "consensus"},
    "flower": {"map", "tree", "shepard"},
    "eurodist": {"map", "scree"},
    "foetal_ecg": {"sources"},
    "usarrests": {"biplot", "scree", "loadings"},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "golub")) for name in FIGURES]
)
def test_a_recipe(name, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "data")
    (recipe,) = (line for line in RECIPES if f"{name}.csv" in line)
    run(*shlex.split(recipe)[1:], f"run_dir={tmp_path}")
    assert {path.stem for path in (tmp_path / "figures").iterdir()} >= FIGURES[name]
    assert name != "eurodist" or "Hook of Holland" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_mnist_study(tmp_path):
    run(*shlex.split(RECIPES[-1])[1:], f"run_dir={tmp_path}")
    results = pd.read_csv(tmp_path / "comparison.csv", index_col="method")
    assert list(results.index) == [*METHODS, "no reduction"]
    assert results.ari.notna().all()
    assert results.ari["tsne"] > results.ari["no reduction"] > results.ari["pca"]


@pytest.mark.parametrize(
    ("name", "rises"), [("regulariser", False), ("pca_layer", True), ("grid_search", True)]
)
def test_an_example_shows_its_gain(name, rises, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    before, after = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out.splitlines()[-1]))
    assert (after - before if rises else before - after) > 0.03


@pytest.mark.parametrize(
    ("name", "files", "figures", "printed"),
    [
        ("marker_genes", ["pbmc.h5ad"], ["cells", "markers"], r"c\d+ +(NKG7|GNLY|GZMB)"),
        ("ordination", ["dune.csv", "dune_env.csv"], ["ordination"], "R² = 0.34, p = 0.00"),
        ("monitor_training", [], ["epochs"], r"last two maps is 0\.0[0-4]"),
    ],
)
def test_an_example_goes_from_data_to_its_figures(
    name, files, figures, printed, shared, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", *(str(shared / "data" / file) for file in files), "Management"])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(printed, capsys.readouterr().out)
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == figures


def test_a_labs_own_module_and_configs(tmp_path):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path, dirs_exist_ok=True)
    words = (
        (tmp_path / "spectra.py").read_text().split("PYTHONPATH=. torchreduce ")[1].splitlines()[0].split()
    )
    done = shell(
        [shutil.which("torchreduce", path=sys.prefix + "/bin"), *words, "run_dir=run"],
        tmp_path,
        PYTHONPATH=".",
    )
    assert done.returncode == 0, done.stderr
    rows = pd.read_csv(tmp_path / "run" / "embedding.csv")
    assert len(rows) == 300
    assert (pd.crosstab(rows.label, rows[["z1", "z2", "z3"]].idxmax(axis=1)).max(axis=1).sum()) > 290
