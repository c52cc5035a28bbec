"""A method from outside the package, with one class and one config, gets all that ours get."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr
from tests.support import assert_near, blobs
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


@pytest.mark.slow
def test_an_outside_method_with_a_side_input(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    x, plate = blobs(61, 6), np.arange(61) // 20 + 101  # a batch that could pass for a measurement
    table = pd.DataFrame(x + 50 * plate[:, None], [f"s{row}" for row in range(61)]).add_prefix("x")
    table.assign(plate=plate).to_csv(tmp_path / "table.csv")
    table.assign(plate=plate)[:25:-1].to_csv(tmp_path / "some.csv")
    words = [f"hydra.searchpath=[{tmp_path}/configs]", "method=within", "data=file"]
    fit = [*words, f"data.path={tmp_path}/table.csv", "+data.batch=plate"]

    run(*fit, f"run_dir={tmp_path}/whole")
    z, centred = embedding(tmp_path / "whole"), table - table.groupby(plate).transform("mean")
    assert_near(np.abs(z), np.abs(tr.PCA(2).fit_transform(centred.to_numpy())), 1e-4)

    run(*fit, "trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", f"run_dir={tmp_path}/shared")
    assert_near(embedding(tmp_path / "shared"), z, 1e-9)

    with pytest.raises(ValueError, match="ended the fit early"):
        run(*fit, "+trainer.max_steps=2", f"run_dir={tmp_path}/cut")
    done = shell(command("--config-dir", "configs", "resume=cut", "+trainer.max_steps=-1"), tmp_path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(embedding(tmp_path / "cut"), z)

    apply = [*words, "task=apply", f"model={tmp_path}/whole/model.pt", f"data.path={tmp_path}/some.csv"]
    run(*apply, "+data.batch=plate", f"run_dir={tmp_path}/new")
    assert_near(embedding(tmp_path / "new"), z[:25:-1], 1e-9)
    run(*apply, f"run_dir={tmp_path}/as_fitted")  # the model knows the column that its fit used
    assert_near(embedding(tmp_path / "as_fitted"), z[:25:-1], 1e-9)
