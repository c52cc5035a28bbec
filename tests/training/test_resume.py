import contextlib
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from tests.support import quick
from tests.training.support import ITERATIVE, QUIET, command, embedding, quick_method, run, shell, table_file
from torchreduce.training.errors import Stopped
from torchreduce.training.lightning import checkpoints
from torchreduce.training.processes.launch import STOP_SIGNALS
from torchreduce.training.run.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run_until_signal(monkeypatch, *overrides, number=signal.SIGTERM, step=2):
    def send(self, trainer, *_):
        if trainer.global_step == step - 1:
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Supervisor, "on_train_batch_start", send)
        with pytest.raises(Stopped):
            run(*overrides)


@pytest.mark.parametrize("name", ITERATIVE)
def test_sigterm_then_resume_gives_the_same_bits(name, tmp_path, monkeypatch):
    data, folder = table_file(tmp_path), tmp_path / "run"
    longer = {"nmf": {"n_components": 3}, "nonmetric_mds": {"n_init": 2}}.get(name, {})
    settings = [*quick_method(name), *(f"method.{key}={value}" for key, value in longer.items())]
    run_until_signal(monkeypatch, *data, *settings, "trainer=cpu", f"run_dir={folder}", step=1)
    assert not checkpoints.read_state(folder / "last.ckpt")["solver"]["done"]
    assert not (folder / "embedding.csv").exists()
    run(f"resume={folder}")
    x = pd.read_csv(tmp_path / "table.csv", index_col=0).drop(columns="kind")
    np.testing.assert_array_equal(embedding(folder), quick(name, device="cpu", **longer).fit_transform(x))


def test_no_finished_stage_is_repeated(tmp_path, monkeypatch):
    overrides = [
        *table_file(tmp_path),
        *quick_method("tsne"),
        "preprocess.pca=3",
        "preprocess.standardize=true",
    ]
    run(*overrides, f"run_dir={tmp_path}/whole")
    run_until_signal(monkeypatch, *overrides, f"run_dir={tmp_path}/run", step=6)
    monkeypatch.delattr("torchreduce.training.run.preprocessing._fitted")
    monkeypatch.delattr("torchreduce.graph.affinities.merged_edges")
    run(*overrides, f"resume={tmp_path}/run")
    np.testing.assert_array_equal(embedding(tmp_path / "run"), embedding(tmp_path / "whole"))
    whole, resumed = (
        pd.read_csv(tmp_path / name / "logs" / "metrics.csv")[["step", "kl_divergence"]]
        for name in ("whole", "run")
    )
    pd.testing.assert_frame_equal(resumed, whole)


def test_changed_settings_or_data_are_refused(tmp_path, monkeypatch):
    overrides, resume = (
        [*table_file(tmp_path), *quick_method("tsne"), f"run_dir={tmp_path}/run"],
        f"resume={tmp_path}/run",
    )
    run_until_signal(monkeypatch, *overrides)
    with pytest.raises(FileExistsError, match="resume="):
        run(*overrides)
    for change, cause in (
        ("method.perplexity=9", "perplexity was 3 and is now 9"),
        ("seed=4", "seed was 0"),
        ("method=pca", "_target_"),
    ):
        with pytest.raises(ValueError, match=cause):
            run(resume, change)
    table_file(tmp_path, n=62)
    with pytest.raises(ValueError, match="data has changed"):
        run(resume)
    config = tmp_path / "run" / "config.yaml"
    config.write_text(config.read_text().replace("max_iter: 120", "max_iter: 130"))
    with pytest.raises(ValueError, match="max_iter was 120"):
        run(resume)


def test_slurms_signal_requeues_and_the_same_command_resumes(tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    overrides = [*table_file(tmp_path), *quick_method("tsne")]
    run_until_signal(monkeypatch, *overrides, f"run_dir={tmp_path}/first", number=signal.SIGUSR1)
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    run(*table_file(tmp_path), "method=pca", f"run_dir={tmp_path}/another_command_of_the_script")
    assert not (tmp_path / "first" / "metrics.json").exists()
    run(*overrides, f"run_dir={tmp_path}/a_later_default_name")
    assert (tmp_path / "first" / "metrics.json").exists()


def test_one_task_of_an_array_requeues_itself_alone(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(subprocess, "run", lambda words, **_: asked.append(words))
    for name, value in {"JOB_ID": "77", "ARRAY_JOB_ID": "77", "ARRAY_TASK_ID": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    overrides = [*table_file(tmp_path), *quick_method("tsne"), f"run_dir={tmp_path}/run"]
    run_until_signal(monkeypatch, *overrides, number=signal.SIGUSR1)
    assert asked[-1] == ["scontrol", "requeue", "77_4"]


@pytest.mark.parametrize(("stage", "stops"), [("read_data", True), ("finish", False)])
def test_slurms_signal_outside_the_fit_kills_nothing(stage, stops, tmp_path, monkeypatch):
    original, before = getattr(Run, stage), [signal.getsignal(number) for number in STOP_SIGNALS]

    def signalled(*arguments, **options):
        signal.raise_signal(signal.SIGUSR1)
        return original(*arguments, **options)

    monkeypatch.setattr(Run, stage, signalled)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(Stopped) if stops else contextlib.nullcontext():
        run(*table_file(tmp_path), *quick_method("tsne"), f"run_dir={tmp_path}/run")
    assert checkpoints.read_state(tmp_path / "run" / "last.ckpt")["solver"]["done"] != stops
    assert [signal.getsignal(number) for number in STOP_SIGNALS] == before


def test_a_trainers_limit_gives_no_partial_result(tmp_path):
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*table_file(tmp_path), *quick_method("tsne"), "+trainer.max_steps=3", f"run_dir={tmp_path}/run")
    assert not (tmp_path / "run" / "model.pt").exists()
    assert run(f"resume={tmp_path}/run", "+trainer.max_steps=-1")["iterations"] == 120


@pytest.mark.parametrize("fault", ["a kill", "a full disk"])
def test_a_failed_save_leaves_the_previous_checkpoint(fault, tmp_path, monkeypatch):
    run_until_signal(monkeypatch, *table_file(tmp_path), *quick_method("tsne"), f"run_dir={tmp_path}/run")
    path = tmp_path / "run" / "last.ckpt"
    # Past its size limit a process is killed in mid-write or, as Python prefers, told that the write failed.
    script = f"""
import resource, signal, torch
from torchreduce.io.files import write_tensors
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if fault == "a kill" else "SIG_IGN"})
resource.setrlimit({resource.RLIMIT_FSIZE}, (5000, 5000))
write_tensors(torch.ones(100_000), {str(path)!r})
"""
    done = shell([sys.executable, "-c", script], tmp_path)
    assert done.returncode == -signal.SIGXFSZ if fault == "a kill" else "Cannot write" in done.stderr
    assert checkpoints.read_state(path)["solver"]["iteration"] == 10


LONGER = {
    "tsne": ["method.max_iter=2000"],
    "pacmap": [],
    "umap": ["method.n_epochs=3000"],
    "autoencoder": ["method.max_epochs=150"],
    "parametric": ["method.max_epochs=150"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number", "processes"),
    [
        *(
            pytest.param(
                name, signal.SIGKILL, 1, marks=[pytest.mark.exhaustive] * (name not in ("tsne", "nmf"))
            )
            for name in ITERATIVE
        ),
        ("nmf", signal.SIGTERM, 2),
        ("autoencoder", signal.SIGTERM, 2),
    ],
)
def test_a_killed_job_resumes_to_the_same_bits(name, number, processes, tmp_path):
    longer = LONGER.get(
        name, ["method.n_init=40", "method.tol=1e-10", *["method.n_components=4"] * (name == "nmf")]
    )
    trainer = ["trainer=ddp", f"trainer.devices={processes}", "trainer.accelerator=cpu"]
    overrides = [*table_file(tmp_path, 200 if name == "nmf" else 61), *quick_method(name), *longer, *trainer]
    with subprocess.Popen(
        command(*overrides, "checkpoint.every=1", "run_dir=run", QUIET),
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
    ) as job:
        while job.poll() is None and not (tmp_path / "run" / "last.ckpt").exists():
            time.sleep(0.002)
        job.send_signal(number)
    assert job.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert not checkpoints.read_state(tmp_path / "run" / "last.ckpt")["solver"]["done"]
    run(f"resume={tmp_path}/run", "checkpoint.every=null")
    run(*overrides, f"run_dir={tmp_path}/whole")
    np.testing.assert_array_equal(embedding(tmp_path / "run"), embedding(tmp_path / "whole"))
