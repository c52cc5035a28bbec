"""Memory caps and interruptions, each in a process of its own."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch

import torchreduce as tr
from tests.memory_jobs import JOBS
from tests.support import assert_near, blobs, numpy, quick
from tests.training.support import ROOT, command, embedding, run, shell, table_file
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.principal_axes import _choose_route
from torchreduce.runtime import memory
from torchreduce.runtime.interrupts import QUICK_CELLS, interruptible
from torchreduce.runtime.shard import Shard

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -d")


def capped(words, cwd):
    return shell(["sh", "-c", 'ulimit -d 2000000 && exec "$@"', "sh", *words], cwd, CUDA_VISIBLE_DEVICES="")


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    monkeypatch.setitem(memory.WORKSPACE_BYTES, "cpu", 0)
    return lambda size: monkeypatch.setattr(memory, "free_memory", lambda device: size)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "params", "free"),
    [
        ("metric_mds", {"n_init": 1, "max_iter": 4}, 30e6),
        ("sammon", {"n_init": 1, "max_iter": 4}, 30e6),
        ("kernel_pca", {}, 60e6),
        ("classical_mds", {"metric": "manhattan"}, 60e6),
    ],
)
def test_little_memory_changes_no_bit(name, params, free, little_memory, monkeypatch):
    monkeypatch.setattr("torchreduce.methods.stress.pairs.BLOCK_PAIRS", 0, raising=False)
    x = np.random.default_rng(0).random((5000, 5), np.float32)
    wanted = quick(name, **params).fit_transform(x)
    little_memory(free)
    model = quick(name, **params)
    np.testing.assert_array_equal(model.fit_transform(x), wanted)
    assert not model.is_approximate_


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_resume_with_less_memory_gives_the_same_map(little_memory, tmp_path, monkeypatch):
    monkeypatch.setattr("torchreduce.methods.stress.pairs.BLOCK_PAIRS", 0, raising=False)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((5000, 5), np.float32))
    words = ["data=file", f"data.path={tmp_path}/x.npy", "method=metric_mds", "method.max_iter=8"]
    run(*words, f"run_dir={tmp_path}/whole")
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*words, "+trainer.max_steps=1", f"run_dir={tmp_path}/run")
    little_memory(30e6)
    run(f"resume={tmp_path}/run", "+trainer.max_steps=-1")
    np.testing.assert_array_equal(embedding(tmp_path / "run"), embedding(tmp_path / "whole"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pairs_that_must_be_ranked_are_refused_with_a_number_that_fits(little_memory):
    x = np.random.default_rng(0).random((2000, 5), np.float32)
    little_memory(60e6)
    with pytest.raises(ValueError, match="set max_pairs=") as refusal:
        tr.NonmetricMDS(max_iter=2).fit(x)
    most = int(re.search(r"max_pairs=(\d+)", str(refusal.value))[1])
    assert "random partners" in tr.NonmetricMDS(max_iter=2, max_pairs=most).fit(x).approximation_


def test_processes_choose_a_route_together(little_memory):
    class BesideACrampedProcess(Shard):
        def max(self, part):
            return torch.ones_like(part)

    little_memory(1e12)
    x = torch.randn(3000, 150)
    assert _choose_route(Centred(x), 2) == "scatter"
    assert _choose_route(Centred(x, shard=BesideACrampedProcess()), 2) == "randomized"


@pytest.mark.parametrize(
    ("words", "shortcut"),
    [
        (["method=pca"], None),
        (["method=kernel_pca", "method.landmarks=20"], "built on 20 landmarks"),
        (
            ["method=metric_mds", "method.n_init=1", "method.max_pairs=1"],
            "fitted to 256 random partners a row",
        ),
    ],
)
def test_a_run_says_whether_it_approximates(words, shortcut, tmp_path):
    scores = run(*table_file(tmp_path, 300), *words, f"run_dir={tmp_path}/run")
    assert (scores["is_approximate"], scores.get("approximation")) == (bool(shortcut), shortcut)
    assert tr.load(tmp_path / "run" / "model.pt").approximation_ == shortcut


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
    (tr.MetricMDS().fit, wide),
    (tr.PCA(solver="svd").fit, wide), (tr.NonmetricMDS().fit, long), (tr.Sammon().fit, long),
    (tr.ParametricMap().fit, long),
    (tr.Autoencoder(hidden=(20_000, 20_000)).fit, x), (tr.NMF(4, n_init=9000).fit, x[:7000]),
    (tr.NMF(2000).fit, wide),
    (tr.KernelPCA().fit, x), (tr.ClassicalMDS(metric="manhattan").fit, x), (tr.MetricMDS(max_iter=2).fit, x),
    (tr.NonmetricMDS(max_iter=2, max_pairs=1).fit, long[:40_000]), (tr.PCA().fit, wide),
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
@pytest.mark.parametrize("name", JOBS)
def test_an_estimate_covers_the_measured_peak(name):
    done = shell([sys.executable, "-m", "tests.memory_jobs", name], ROOT)
    assert done.returncode == 0, done.stderr
    allowed, peak = json.loads(done.stdout)
    assert (allowed - memory.WORKSPACE_BYTES["cpu"]) / 3 < peak <= allowed


@linux
@pytest.mark.slow
@pytest.mark.parametrize("room", [450, 750, 1100])
def test_a_check_that_passes_is_not_followed_by_a_failed_allocation(room, tmp_path):
    script = f"""
import resource, warnings, numpy as np, psutil, torchreduce as tr
from torchreduce.methods.steps.preprocess import Preprocess
warnings.simplefilter("ignore")
x = np.random.default_rng(0).random((25_000, 1000), np.float32)
Preprocess(standardize=True).fit_transform(x[:2000])  # compiling its kernels would take some of the room
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + {room}_000_000, -1))
for model in Preprocess(standardize=True), tr.MetricMDS(max_iter=1, max_pairs=1), tr.KernelPCA(landmarks=500):
    try:
        model.fit_transform(x)
    except ValueError as error:
        assert "would fit" in str(error) and not isinstance(model, Preprocess)
"""
    done = shell([sys.executable, "-c", script], tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr


@linux
@pytest.mark.slow
def test_a_file_larger_than_the_cap_streams(tmp_path):
    rng = np.random.default_rng(0)
    block = (rng.random((10_000, 6)) @ rng.random((6, 1000)) + rng.random((10_000, 1000))).astype(np.float32)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (600_000, 1000))  # 2.4 GB
    try:
        for index, start in enumerate(range(0, len(x), len(block))):
            x[start : start + len(block)] = block * (1 + index / 500)
        x.flush()
        data = ["data=file", "data.path=x.npy", "cluster.method=null"]
        for words in (
            ["method=pca", "data.on_disk=false", "run_dir=fit"],
            ["method=pca", "run_dir=in_parts"],
            ["task=apply", "model=fit/model.pt", "run_dir=applied"],
        ):
            done = capped(command(*data, *words), tmp_path)
            assert done.returncode == 0, done.stderr
        in_memory = tr.PCA(device="cpu").fit(x)
        assert_near(tr.load(tmp_path / "fit" / "model.pt").components_, numpy(in_memory.components_), 1e-6)
        # Read in parts, the float32 products are summed in other groups.
        assert_near(tr.load(tmp_path / "in_parts" / "model.pt").components_, in_memory.components_, 1e-4)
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
    """Sends Ctrl-C some seconds after the first line of output. Gives the exit status and the errors.

    The wait is judged by the processor time of the job's main thread, which a busy machine does not stretch.
    """

    def listen():  # a background job starts with the signal ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=cwd, preexec_fn=listen, **pipes) as job:
        job.stdout.readline()
        time.sleep(8)
        while select.select([job.stdout], [], [], 0)[0] and os.read(job.stdout.fileno(), 2**16):
            pass  # so that the next output is that of stopping
        process = psutil.Process(job.pid)

        def seconds_worked():
            return next(sum(thread[1:]) for thread in process.threads() if thread.id == job.pid)

        before = seconds_worked()
        job.send_signal(signal.SIGINT)
        try:
            while (
                process.status() != psutil.STATUS_ZOMBIE and not select.select([job.stdout], [], [], 0.02)[0]
            ):
                assert seconds_worked() - before < 2
            errors = job.communicate(timeout=60)[1]
        finally:
            job.kill()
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
try:
    tr.TSNE(device="cpu").fit(x)
finally:
    print(flush=True)
"""
    trace = interrupted([sys.executable, "-c", script], tmp_path)[1]
    assert trace.endswith("KeyboardInterrupt\n")
    assert "neighbors_cpu.py" in trace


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


@linux
@pytest.mark.slow
def test_a_program_that_ends_just_after_reading_ends_cleanly(tmp_path):
    """Arrow's threads finish late on a busy machine, so several programs run at once."""
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n")
    words = [sys.executable, "-c", "from torchreduce.io.reader import read; read('t.csv')"]
    jobs = [subprocess.Popen(words, cwd=tmp_path) for _ in range(6)]
    assert [job.wait() for job in jobs] == [0] * len(jobs)
