"""A method from outside the package, with one class and one config, gets all that ours get."""

import json
import shutil

import numpy as np
import pytest

import torchreduce as tr
from tests.support import assert_near
from tests.training.support import ROOT, command, embedding, run, shell, table_file


def test_an_outside_method(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    data, lab = table_file(tmp_path, p=30), [f"hydra.searchpath=[{tmp_path}/configs]", "method=power"]
    scores = run(*lab, *data, f"run_dir={tmp_path}/whole")
    assert 0 < scores["last_move"] < 0.01
    assert {path.stem for path in (tmp_path / "whole" / "figures").iterdir()} >= {"map", "moves", "biplot"}
    assert "How far the axes still moved" in (tmp_path / "whole" / "report.html").read_text()
    assert tr.load(tmp_path / "whole" / "model.pt")[0].n_components_ == 20

    with pytest.raises(ValueError, match="ended the fit early"):
        run(*lab, *data, "+trainer.max_steps=2", f"run_dir={tmp_path}/run")
    for words in (
        ["resume=run", "+trainer.max_steps=-1"],
        ["task=apply", "method=power", "model=run/model.pt", *data, "run_dir=new"],
    ):
        done = shell(command("--config-dir", "configs", *words), tmp_path, PYTHONPATH=".")
        assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(embedding(tmp_path / "run"), embedding(tmp_path / "whole"))
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["last_move"] == scores["last_move"]
    assert_near(embedding(tmp_path / "new"), embedding(tmp_path / "whole"), 1e-12)
