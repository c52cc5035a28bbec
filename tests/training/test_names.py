"""Names of files and columns as people write them, on the command line and on the screen."""

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from tests.support import blobs
from tests.training.support import command, embedding, run, shell
from torchreduce.training.settings.overrides import for_hydra

FRAME = pd.DataFrame(blobs(20, 3), columns=["a", "größe (cm)", "c"]).assign(**{"Δ group": list("αβ") * 10})


@pytest.mark.parametrize(
    "name",
    ["données.csv", "data (1).csv", "a,b.csv", "[old] Ann's #2 & more.csv", "run(2)", "1.10", "数据.csv"],
)
def test_a_path_needs_no_quotes_of_its_own(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv(name)
    words = ["data.labels=Δ group", "data.drop=[größe (cm)]", "method=pca"]
    run("data=file", f"data.path={name}", *words, "run_dir=2024.10")
    assert embedding(tmp_path / "2024.10").shape == (20, 2)


@pytest.mark.parametrize(
    ("word", "wanted"),
    [
        ("data.drop=[é, a b,'c,d',mass (g, dry),3]", ["é", "a b", "c,d", "mass (g, dry)", 3]),
        ("data.columns=[é*]", ["é*"]),
        ("data.path='é.csv'", "é.csv"),
        ("resume=null", None),
        ("+method.types={a:ordinal}", {"a": "ordinal"}),
    ],
)
def test_other_values_keep_their_meaning(word, wanted):
    assert OverridesParser.create().parse_override(for_hydra([word])[-1]).value() == wanted


def test_a_sweep_over_such_names():
    words = for_hydra(["--multirun", "data.path=é.csv,data (1).csv", "seed=range(2)"])[1:]
    paths, seeds = OverridesParser.create().parse_overrides(words)
    assert ([path.text for path in paths.sweep_iterator()], list(seeds.sweep_iterator())) == (
        ["é.csv", "data (1).csv"],
        [0, 1],
    )


@pytest.mark.slow
def test_a_name_that_the_screen_cannot_show(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    words = command("data=file", "data.path=t.csv", "data.labels=Δ group", "method=pca", "run_dir=run")
    done = shell(words, tmp_path, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert "Column '\\u0394 group' gives the labels" in done.stdout
    assert "Δ group" in (tmp_path / "run" / "config.yaml").read_text(encoding="utf-8")
