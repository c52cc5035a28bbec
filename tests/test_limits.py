"""Memory caps and interruptions, each in a process of its own."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import torchreduce as tr
from tests.support import assert_near, blobs, numpy, quick
from tests.training.support import command, embedding, shell
from torchreduce.ops import memory
from torchreduce.ops.interrupts import QUICK_CELLS, interruptible

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -d")


def capped(words, cwd):
    return shell(["sh", "-c", 'ulimit -d 2000000 && exec "$@"', "sh", *words], cwd, CUDA_VISIBLE_DEVICES="")


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    return lambda size: monkeypatch.setattr(memory, "free_memory", lambda device: size)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_low_memory_route_is_taken_by_default(little_memory):
    x = blobs(6000).astype(np.float32)
    little_memory(20e6)
    assert quick("metric_mds", n_init=1, tol=1e-3).fit(x).stress_is_estimate_
    little_memory(190e6)
    assert len(tr.KernelPCA().fit(blobs(9000).astype(np.float32)).anchors_) == 2000


@pytest.mark.parametrize(
    "name", ["pca", "kernel_pca", "nmf", "classical_mds", "metric_mds", "nonmetric_mds", "tsne"]
)
def test_a_refusal_says_what_is_needed_and_what_would_fit(name, little_memory):
    little_memory(100)
    with pytest.raises(
        ValueError, match=r"needs about [\d.]+ GB of memory on \S+, and [\d.]+ GB would fit\. \w"
    ):
        quick(name).fit(blobs(300))


@linux
def test_a_cgroups_cap_counts(tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text("1000\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.free_memory(torch.device("cpu")) == 0


@linux
@pytest.mark.slow
def test_large_jobs_under_a_cap_succeed_or_are_refused(tmp_path):
    script = """
import numpy as np, scipy.sparse, torchreduce as tr, warnings
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
x, long = rng.random((19_000, 8), np.float32), rng.random((3_000_000, 4), np.float32)
wide = scipy.sparse.random_array((60_000, 30_000), density=1e-4, dtype=np.float32, random_state=rng)
jobs = [
    (tr.dissimilarity, long[:40_000]), (tr.TSNE().fit, long), (tr.TSNE(perplexity=5000).fit, x),
    (tr.TSNE().fit, wide),
    (tr.PCA(solver="svd").fit, wide), (tr.NonmetricMDS().fit, long), (tr.Sammon().fit, long),
    (tr.ParametricMap().fit, long),
    (tr.Autoencoder(hidden=(20_000, 20_000)).fit, x), (tr.NMF(4, n_init=9000).fit, x[:7000]),
    (tr.NMF(2000).fit, wide),
    (tr.KernelPCA().fit, x), (tr.ClassicalMDS(metric="manhattan").fit, x), (tr.MetricMDS(max_iter=2).fit, x),
    (tr.NonmetricMDS(max_iter=2).fit, long[:70_000]), (tr.PCA().fit, wide),
    (tr.NMF(max_iter=2).fit, wide), (tr.ICA(max_iter=2).fit, long),
]
for job, data in jobs:
    try:
        job(data)
        print("done")
    except ValueError as error:
        print("refused" if "would fit" in str(error) else error)
"""
    done = capped([sys.executable, "-c", script], tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.split() == ["refused"] * 11 + ["done"] * 7


@linux
@pytest.mark.slow
def test_a_file_larger_than_the_cap_streams(tmp_path):
    rng = np.random.default_rng(0)
    block = (rng.random((10_000, 6)) @ rng.random((6, 1000)) + rng.random((10_000, 1000))).astype(np.float32)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (1_000_000, 1000))  # 4 GB
    try:
        for index, start in enumerate(range(0, len(x), len(block))):
            x[start : start + len(block)] = block * (1 + index / 500)
        x.flush()
        data = ["data=file", "data.path=x.npy", "cluster.method=null"]
        for words in (["method=pca", "run_dir=fit"], ["task=apply", "model=fit/model.pt", "run_dir=applied"]):
            done = capped(command(*data, *words), tmp_path)
            assert done.returncode == 0, done.stderr
        in_memory = tr.PCA(device="cpu").fit(x)
        assert_near(tr.load(tmp_path / "fit" / "model.pt").components_, numpy(in_memory.components_), 1e-6)
        assert_near(embedding(tmp_path / "applied")[::999], in_memory.transform(x[::999]), 1e-5)
        script = """
import numpy as np, torchreduce as tr
x = np.load("x.npy", mmap_mode="r")
for model in tr.NMF(max_iter=2), tr.Autoencoder(hidden=(8,), max_epochs=1, batch_size=4096):
    assert np.isfinite(model.fit_transform(x)).all()
"""
        done = capped([sys.executable, "-c", script], tmp_path)
        assert done.returncode == 0, done.stderr
    finally:
        (tmp_path / "x.npy").unlink()


def interrupted(words, cwd):
    """Sends Ctrl-C some seconds after the first line of output. Gives the exit status and the errors."""

    def listen():  # a background job starts with the signal ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=cwd, preexec_fn=listen, **pipes) as job:
        job.stdout.readline()
        time.sleep(8)
        job.send_signal(signal.SIGINT)
        errors = job.communicate(timeout=300)[1]
    return job.returncode, errors


@linux
@pytest.mark.slow
def test_ctrl_c_stops_a_kernel_in_mid_fit(tmp_path):
    script = """
import torch, torchreduce as tr
torch.set_num_threads(2)
tr.TSNE(device="cpu").fit(torch.randn(100, 9))
x = torch.randn(199_000, 100)
print(flush=True)
tr.TSNE(device="cpu").fit(x)
"""
    trace = interrupted([sys.executable, "-c", script], tmp_path)[1]
    assert trace.endswith("KeyboardInterrupt\n")
    assert "cpu/neighbours.py" in trace


@linux
@pytest.mark.slow
def test_ctrl_c_ends_the_command_by_its_signal(tmp_path):
    status, errors = interrupted(command("method.max_iter=10000000", "run_dir=run"), tmp_path)
    assert status == -signal.SIGINT
    assert "Traceback" not in errors


@linux
def test_a_signal_is_heard_during_a_library_routine():
    released = threading.Event()

    @interruptible
    def deaf(_):
        os.kill(os.getpid(), signal.SIGUSR2)
        released.wait(60)
        return threading.get_ident()

    def stop(*_):
        raise InterruptedError

    before, large = signal.signal(signal.SIGUSR2, stop), torch.empty(QUICK_CELLS)
    try:
        with pytest.raises(InterruptedError):
            deaf(large)
        released.set()
        signal.signal(signal.SIGUSR2, lambda *_: None)
        assert deaf(large) != deaf(large[1:]) == threading.get_ident()
    finally:
        signal.signal(signal.SIGUSR2, before)
    with pytest.raises(RuntimeError, match="at least 2 dimensions"):
        interruptible(torch.linalg.eigh)(large)
