import importlib.util
import json
import re
import sys

import pytest

from tests.conftest import need
from tests.training.support import ROOT, shell
from torchreduce.methods import METHODS


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_does_the_default_run(source, tmp_path):
    pip, site = [sys.executable, "-m", "pip"], tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        built = shell([*pip, "wheel", *offline, ROOT], tmp_path)
        assert built.returncode == 0, built.stderr
    else:
        need((ROOT / ".git").exists(), "this is not a git checkout")
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    installed = shell([*pip, "install", *offline, "--target", site, package], tmp_path)
    assert installed.returncode == 0, installed.stderr
    where = shell(
        [sys.executable, "-c", "from torchreduce.training import cli; print(cli.CONFIGS)"],
        tmp_path,
        PYTHONPATH=str(site),
    )
    assert where.stdout.strip() == str(site / "torchreduce" / "configs")
    done = shell([site / "bin" / "torchreduce", "run_dir=run"], tmp_path, PYTHONPATH=str(site))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["knn_accuracy"] >= 0.9


@pytest.mark.slow
def test_the_benchmarks_run_and_agree_with_a_peer(shared, tmp_path):
    shell([shared / "mnist" / "unpack", tmp_path], tmp_path)
    done = shell(
        [sys.executable, "-m", "benchmarks", "pca", "--root", tmp_path, "--shrink", "50", "--threads", "1"],
        ROOT,
    )
    assert done.returncode == 0, done.stderr
    ours, theirs = map(float, re.findall(r"variance kept ([\d.]+)", done.stdout)[:2])
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.slow
def test_the_gpu_check_is_rehearsed(tmp_path):
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    words = [
        sys.executable,
        "-m",
        "benchmarks.gpu_check",
        "--root",
        tmp_path,
        "--output",
        tmp_path / "table.md",
    ]
    words += ["--gpu=pretend", "--shrink=700", "--patience=3", "--only", "momentum_step or (resumes and pca)"]
    done = shell(words, ROOT, timeout=1500)
    assert done.returncode == 0, done.stderr
    table = (tmp_path / "table.md").read_text()
    assert table.startswith("pretend GPU")
    assert table.count(" passed") == 2
    assert len(re.findall(r", (70,000|a million) \| [\d.e-]+ \| recall 0", table)) == len(METHODS) + 2
