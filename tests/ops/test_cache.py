"""The cache of compiled kernels, each time in a new process."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.training.support import ROOT, shell
from torchreduce.training.head_start import compiling_ahead

SCRIPT = """
import torch
from torchreduce.ops.pairs.distances import ABSOLUTE, between
print(between.cpu_kernel(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]), torch.full((2,), ABSOLUTE)).item())
"""


def distance(folder, before=""):
    done = shell([sys.executable, "-c", before + SCRIPT], folder, NUMBA_CACHE_DIR=str(folder / "cache"))
    assert done.returncode == 0, done.stderr
    return float(done.stdout)


@pytest.mark.slow
def test_a_constant_changed_in_another_file_is_not_stale(tmp_path):
    shutil.copytree(
        ROOT / "torchreduce", tmp_path / "torchreduce", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert distance(tmp_path) == 7
    path = tmp_path / "torchreduce" / "ops" / "pairs" / "distances.py"
    path.write_text(
        path.read_text().replace("SQUARE = 0", "SQUARE = -10").replace("ABSOLUTE = 1", "ABSOLUTE = 0")
    )
    assert distance(tmp_path) == 7  # the old kernel takes rule 0 for the Euclidean distance, 5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_or_damaged_cache_stops_nothing(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))"
    assert distance(tmp_path, "import torch, torchreduce; " + full) == 7
    assert not list(tmp_path.rglob("*.nbc"))
    distance(tmp_path)
    damaged = list(tmp_path.rglob("*.nb?"))
    for path in damaged:
        path.write_bytes(path.read_bytes()[:40])
    assert distance(tmp_path) == 7
    assert len(damaged) == 2
    assert all(path.stat().st_size > 40 for path in damaged)  # and it is mended


@pytest.mark.slow
def test_a_first_run_compiles_ahead_and_a_later_one_does_not(tmp_path, monkeypatch):
    helpers, start = [], subprocess.Popen
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: helpers.append(start(*a, **k)) or helpers[-1])
    with compiling_ahead("torchreduce.TSNE"):
        pass
    assert helpers[0].returncode != 0  # it does not outlive the job
    with compiling_ahead("torchreduce.TSNE"):
        assert helpers[1].wait(300) == 0
    assert list(tmp_path.rglob("forces_cpu.*.nbi"))
    with compiling_ahead("torchreduce.TSNE"):
        assert len(helpers) == 2
