"""Things around a fit that go wrong, and must not take the fit with them."""

import io
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from tests.support import blobs, quick
from tests.training.support import command, quick_method, run, table_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_folder_takes_one_run_at_a_time_and_a_kill_frees_it(tmp_path):
    data, folder = table_file(tmp_path), f"run_dir={tmp_path}/run"
    endless = command(*data, *quick_method("tsne"), "method.max_iter=1000000000", folder)
    with subprocess.Popen(endless, stdout=subprocess.DEVNULL) as job:
        try:
            while job.poll() is None and not (tmp_path / "run" / "run.json").exists():
                time.sleep(0.05)
            for second in (["method=pca", *data, folder], [f"resume={tmp_path}/run", "+trainer.max_steps=1"]):
                with pytest.raises(FileExistsError, match="Another run is using"):
                    run(*second)
        finally:
            job.kill()
    assert run("method=pca", *data, folder)["explained_variance"] > 0.5


def test_a_run_that_finishes_first_keeps_its_folder(tmp_path, monkeypatch):
    from torchreduce.training.run.run import Run

    words, read_data = [*table_file(tmp_path), "method=pca", f"run_dir={tmp_path}/run"], Run.read_data

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        run(*words, "method.n_components=3")
        return read_data(*arguments, **options)

    monkeypatch.setattr(Run, "read_data", overtaken)
    with pytest.raises(FileExistsError, match="already holds"):
        run(*words)


def test_closed_output_loses_nothing(tmp_path):
    words = command(*table_file(tmp_path), *quick_method("tsne"), "run_dir=run")
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        job.stdout.readline()
        job.stdout.close()
    assert job.returncode == 0
    assert (tmp_path / "run" / "metrics.json").exists()


def test_a_log_gets_plain_lines(tmp_path, capsys, monkeypatch):
    words = [*table_file(tmp_path), *quick_method("tsne"), "trainer.enable_progress_bar=true"]
    run(*words, f"run_dir={tmp_path}/quick")
    output = capsys.readouterr().out
    assert "\r" not in output
    assert [line.split(",")[0] for line in output.splitlines() if "Fitting" in line] == [
        "Fitting TSNE: step 13 of 13"
    ]
    monkeypatch.setattr("torchreduce.runtime.progress.SECONDS_BETWEEN_LINES", 0)
    run(*words, f"run_dir={tmp_path}/slow")
    assert capsys.readouterr().out.count("kl_divergence") > 13


@pytest.mark.parametrize("place", ["terminal", "notebook"])
def test_verbose_shows_one_bar(place, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stdout", screen)
    if place == "notebook":
        monkeypatch.setitem(
            sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
        )
    quick("tsne", verbose=True).fit(blobs())
    assert screen.getvalue().count("\n") == 1
    assert "13/13" in (last := screen.getvalue().split("\r")[-1])
    assert "kl_divergence" in last


def test_verbose_outlasts_its_reader(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, write_through=True))
        assert quick("tsne", verbose=True).fit(blobs()).n_iter_ == 120


def test_a_failing_logger_is_a_warning(tmp_path, monkeypatch):
    def fail(*_):
        raise ConnectionError

    monkeypatch.setattr(CSVLogger, "log_metrics", fail)
    assert run(*table_file(tmp_path), *quick_method("tsne"), f"run_dir={tmp_path}/run")["iterations"] == 120
    assert "The csv logger failed" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("name", ["autoencoder", "parametric"])
def test_gradients_are_clipped_under_mixed_precision(name, tmp_path, monkeypatch):
    limits, clip = [], torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(
        torch.nn.utils, "clip_grad_norm_", lambda weights, most: limits.append(most) or clip(weights, most)
    )
    words = ["+trainer.gradient_clip_val=1", "trainer.precision=bf16-mixed", f"run_dir={tmp_path}/run"]
    assert run(*table_file(tmp_path), *quick_method(name), *words)["iterations"] == 20
    assert limits == [1] * 20


def test_settings_for_networks_leave_other_methods_alone(tmp_path, monkeypatch):
    """On CUDA, 16-mixed would bring a gradient scaler, which a solver has no use for."""
    from torchreduce.training.lightning import fitting

    trainers, build = [], fitting.Trainer
    monkeypatch.setattr(
        fitting, "Trainer", lambda **options: trainers.append(build(**options)) or trainers[-1]
    )
    words = ["+trainer.gradient_clip_val=1", "trainer.precision=16-mixed", f"run_dir={tmp_path}/run"]
    run(*table_file(tmp_path), "method=pca", *words)
    assert [trainer.precision for trainer in trainers] == ["32-true"]
