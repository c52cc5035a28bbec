"""Several processes against one. All talk over loopback."""

import datetime
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import torch.distributed as dist
from sklearn.datasets import make_blobs

import torchreduce as tr
from benchmarks import synthetic
from tests.support import assert_near, blobs, quick
from tests.training.support import QUIET, ROOT, command, embedding, quick_method, run, shell, table_file
from torchreduce.data.modules import TableDataModule
from torchreduce.io.table import Table
from torchreduce.runtime.shard import ALONE
from torchreduce.training.processes import launch, place
from torchreduce.training.processes.group import join_group

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
X = blobs(301, 7) + np.random.default_rng(1).random((301, 7)) / 16
LONG = np.tile(X, (70, 1))[:-1] * np.random.default_rng(2).uniform(0.9, 1.1, (21069, 7))
UNIFORM = np.random.default_rng(3).random((9000, 14), np.float32)  # its search is approximate
HOLED = np.where(np.arange(301 * 7).reshape(301, 7) == 2000, np.nan, X)
# Each with the fitted attribute that must agree at the end, and how closely.
FITS = [
    ("pca", {"solver": "scatter"}, X, "components_", 1e-9),
    ("pca", {"solver": "randomized"}, scipy.sparse.csr_array(X), "components_", 1e-9),
    ("pca", {"solver": "scatter", "n_components": 1}, X[:2], "components_", 1e-9),
    ("kernel_pca", {}, X, "embedding_", 1e-8),
    ("kernel_pca", {"landmarks": 100}, X, "embedding_", 1e-8),
    ("classical_mds", {"metric": "manhattan"}, X, "embedding_", 1e-8),
    ("ica", {}, X, "negentropy_", 1e-4),
    ("ica", {}, LONG, "negentropy_", 1e-3),
    ("nmf", {}, HOLED, "loss_", 1e-3),
    ("nmf", {"loss": "kl", "l1": 0.01}, LONG, "loss_", 1e-3),
    ("nmf", {"n_components": 3}, X * [1, 1, 1e5, 1, 1, 1, 1], "loss_", 1e-3),
    ("metric_mds", {}, X, "stress_", 1e-3),
    ("metric_mds", {"max_pairs": 1}, X, "stress_", 1e-3),
    ("sammon", {}, X[:4], "stress_", 1e-3),
    ("nonmetric_mds", {"metric": "gower"}, X, "stress_", 1e-2),
    (
        "tsne",
        {"perplexity": 30, "early_iter": 250, "max_iter": 750, "init": X[:, :2]},
        X,
        "kl_divergence_",
        1e-2,
    ),
    ("tsne", {"metric": "manhattan", "early_iter": 0, "max_iter": 1}, X, "embedding_", 1e-5),
    ("tsne", {"early_iter": 0, "max_iter": 1}, LONG, "embedding_", 1e-5),
    (
        "tsne",
        {"perplexity": 4, "early_iter": 0, "max_iter": 1},
        synthetic.clustered(7000, 20),
        "embedding_",
        1e-5,
    ),
    (
        "umap",
        {"n_epochs": 10, "metric": "cosine", "init": np.random.default_rng(4).random((6000, 2))},
        synthetic.texts(6000),
        "embedding_",
        0,
    ),
    ("umap", {}, LONG, "embedding_", 0),
    ("umap", {"n_epochs": 10}, UNIFORM, "embedding_", 0),
    (
        "umap",
        {"metric": "jaccard"},
        np.eye(301)[:, :40] + np.pad(X > 5, ((0, 0), (0, 33))) * (np.arange(301) > 39)[:, None],
        "embedding_",
        0,
    ),
    ("umap", {"n_components": 5, "metric": "manhattan"}, X, "embedding_", 0),
    ("umap", {"densmap": True, "n_epochs": 20}, X, "embedding_", 0),
    ("umap", {"n_components": 1}, X[:2], "embedding_", 0),
    ("umap", {"global_weight": 1}, X, "embedding_", 0),
    ("pacmap", {"local": True}, X, "embedding_", 0),
    *((name, {}, X, "embedding_", 1e-5) for name in ("spectral", "diffusion_map", "isomap", "phate")),
]


def solve_all(shard, device="cpu"):
    results = []
    for name, params, x, attribute, _ in FITS:
        for limit in (
            ({}, {"max_iter": 1, "n_init": 1})
            if name in ("ica", "nmf", "metric_mds", "sammon", "nonmetric_mds")
            else ({},)
        ):
            model = quick(name, device=device, **params | limit)
            problem = model.solve(model.check_input(x, shard))
            results.append(model.training_positions(problem) if limit else getattr(model.tensors, attribute))
    # The processes fill a grid together, and the order in which they finish must not show in the map.
    maps = [quick("tsne", device=device, early_iter=10, max_iter=30) for _ in range(2)]
    for model in maps:
        model.solve(model.check_input(LONG, shard))
    assert np.array_equal(maps[0].embedding_, maps[1].embedding_)
    return results + steps_with_batches(shard, device)


def steps_with_batches(shard, device):
    """The batches are in order, so that some process lacks each. Harmony has more rows than it samples."""
    many, batch, _ = synthetic.batched(45_000, 4, 3, 3)
    few = np.arange(301) // 101
    fits = [
        (tr.Harmony(n_clusters=6, max_iter=2, device=device), many, batch),
        (tr.RegressOut(device=device), HOLED, few),
        (tr.Preprocess(top_features=3, min_rows=5, quantile=True, features_by="variance"), HOLED, few),
    ]
    return [
        step.training_positions(step.solve(step.check_input(x, shard, batch=b))).nan_to_num()
        for step, x, b in fits
    ]


def worker(rank, world, folder):
    torch.set_num_threads(1)
    os.environ.update(LOOPBACK)
    shard = join_group("gloo", folder / "meeting", rank, world)
    assert sys.platform != "linux" or os.sched_getscheduler(0) == os.sched_getscheduler(os.getppid())
    torch.save(solve_all(shard), folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.parametrize("world", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_solvers_agree_with_one_process(world, tmp_path):
    torch.multiprocessing.spawn(worker, (world, tmp_path), world)
    assert_all_agree(solve_all(ALONE), [torch.load(tmp_path / f"{rank}.pt") for rank in range(world)])


def assert_all_agree(alone, shared):
    torch.testing.assert_close(shared[-1], shared[0], rtol=0, atol=0)
    steps = [
        [share, 1e-5][: 1 + (name in ("ica", "nmf", "metric_mds", "sammon", "nonmetric_mds"))]
        for name, *_, share in FITS
    ]
    for together, single, share in zip(shared[0], alone, np.concatenate([*steps, [1e-5] * 3]), strict=True):
        assert_near(together, single, share)


def weigh_graphs(rank, world, folder):
    torch.set_num_threads(1)
    os.environ.update(LOOPBACK)
    shard = join_group("gloo", folder / "meeting", rank, world)
    torch.save(graph_bytes(shard), folder / f"{rank}.pt")
    dist.destroy_process_group()


def graph_bytes(shard):
    sizes = []
    for model in (quick("tsne", device="cpu", perplexity=30), quick("umap", device="cpu")):
        solver = model.solver_for(model.check_input(LONG, shard))
        for _ in range(4):
            solver.step()
        sizes.append(sum(part.untyped_storage().nbytes() for part in solver.edges))
    return torch.tensor(sizes)


@pytest.mark.slow
def test_each_of_four_processes_holds_its_share_of_the_graph(tmp_path):
    torch.multiprocessing.spawn(weigh_graphs, (4, tmp_path), 4)
    shares = torch.stack([torch.load(tmp_path / f"{rank}.pt") for rank in range(4)]) / graph_bytes(ALONE)
    assert shares.max() < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("world", [2, pytest.param(3, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("name", "score"), [("autoencoder", "reconstruction_error"), ("parametric", "trustworthiness")]
)
def test_networks_train_by_ddp(name, score, world, tmp_path):
    overrides = [*table_file(tmp_path, 301), *quick_method(name), "method.max_epochs=150"]
    alone = run(*overrides, "trainer=cpu", f"run_dir={tmp_path}/alone")
    together = run(*overrides, *DDP, f"trainer.devices={world}", f"run_dir={tmp_path}/together")
    assert together[score] == pytest.approx(alone[score], rel=0.05)


def assert_same_run(folder, tmp_path, overrides):
    run(*overrides, "trainer=cpu", f"run_dir={folder}_alone")
    assert list(pd.read_csv(folder / "embedding.csv").id) == [f"s{row}" for row in range(61)]
    assert_near(embedding(folder), embedding(Path(f"{folder}_alone")), 1e-5)


@pytest.mark.slow
def test_a_sweep_of_ddp_jobs(tmp_path):
    overrides = [*table_file(tmp_path), "method=pca", "method.solver=scatter"]
    done = shell(
        command("--multirun", *overrides, *DDP, "trainer.devices=2,3", "run_dir=sweep", QUIET), tmp_path
    )
    assert done.returncode == 0, done.stderr
    for job in "01":
        assert f'"processes": {2 + int(job)}' in (tmp_path / "sweep" / job / "run.json").read_text()
        assert_same_run(tmp_path / "sweep" / job, tmp_path, overrides)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def slurm_task(rank, counts):
    """The variables that srun gives a task, with so many tasks on each node."""
    node, local_rank = [(node, own) for node, count in enumerate(counts) for own in range(count)][rank]
    variables = {"PROCID": rank, "LOCALID": local_rank, "NODEID": node, "STEP_NUM_TASKS": sum(counts)}
    variables |= {"STEP_NUM_NODES": len(counts), "STEP_TASKS_PER_NODE": ",".join(map(str, counts))}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


def on_two_nodes(starter, overrides, tmp_path, counts=(1, 1), **second_node):
    """Gives the run's folder. The second node has further variables in its environment."""
    words, port, tasks = command(*overrides, *DDP, QUIET), free_port(), []
    for rank in range(sum(counts)):
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            f"--node-rank={rank}",
            "--master-addr=127.0.0.1",
            "--local-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        line = words if starter == "srun" else [sys.executable, *torchrun, *words[1:]]
        own = slurm_task(rank, counts) | {"MASTER_PORT": port} if starter == "srun" else {}
        own |= second_node if rank >= counts[0] else {}
        tasks.append(subprocess.Popen(line, cwd=tmp_path, env=os.environ | LOOPBACK | own))
    assert [task.wait(400) for task in tasks] == [0] * len(tasks)
    (folder,) = (tmp_path / "checkpoints").iterdir()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("starter", "counts"), [("torchrun", (1, 1)), ("srun", (2, 1))])
def test_two_nodes(starter, counts, tmp_path):
    overrides = [*table_file(tmp_path), *quick_method("metric_mds")]
    folder = on_two_nodes(starter, overrides, tmp_path, counts)
    assert f'"processes": {sum(counts)}' in (folder / "run.json").read_text()
    assert_same_run(folder, tmp_path, overrides)


OLD_PROCESSOR = {
    "OPENBLAS_CORETYPE": "Sandybridge",
    "MKL_CBWR": "COMPATIBLE",
    "ATEN_CPU_CAPABILITY": "default",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["umap", "tsne"])
def test_nodes_with_different_processors_build_one_graph(name, tmp_path):
    x, labels = make_blobs(20_000, 100, centers=20, random_state=0)
    np.savez(tmp_path / "x.npz", x=x.astype(np.float32), y=labels)
    overrides = (
        "data=file",
        f"data.path={tmp_path}/x.npz",
        "data.labels=y",
        f"method={name}",
        "cluster.method=null",
    )
    folder = on_two_nodes("srun", overrides, tmp_path, **OLD_PROCESSOR)
    assert '"processes": 2' in (folder / "run.json").read_text()
    alone = run(*overrides, "trainer=cpu", f"run_dir={tmp_path}/alone")
    together = json.loads((folder / "metrics.json").read_text())
    assert together["knn_accuracy"] == 1
    assert together["neighbour_recall"] == pytest.approx(alone["neighbour_recall"], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("starter", ["torchrun", "srun"])
def test_a_method_that_needs_like_processors_is_fitted_by_the_first_alone(starter, tmp_path):
    overrides = [*table_file(tmp_path), *quick_method("metric_mds")]
    folder = on_two_nodes(starter, overrides, tmp_path, **OLD_PROCESSOR)
    assert "The first process fits alone" in (folder / "report.html").read_text(encoding="utf-8")
    assert_same_run(folder, tmp_path, overrides)


@pytest.mark.slow
def test_a_pca_step_leaves_umap_the_same_on_two_processes(tmp_path):
    np.save(
        tmp_path / "x.npy",
        np.random.default_rng(0).random((20_000, 14), np.float32) @ synthetic.dense(14, 80),
    )
    overrides = "data=file", f"data.path={tmp_path}/x.npy", "method=umap"
    run(*overrides, "trainer=cpu", f"run_dir={tmp_path}/alone")
    run(*overrides, *DDP, "trainer.devices=2", f"run_dir={tmp_path}/together")
    np.testing.assert_array_equal(embedding(tmp_path / "together"), embedding(tmp_path / "alone"))


class FaultySecondProcess(TableDataModule):
    def read(self):
        if os.environ["RANK"] == "1":
            raise OSError("the second process lost its disk")
        return Table(X)


@pytest.mark.slow
def test_a_failing_process_ends_the_job_with_its_error(tmp_path):
    words = command(*DDP, "trainer.devices=2", f"data._target_={__name__}.FaultySecondProcess", "run_dir=run")
    done = shell(words, tmp_path, timeout=200, PYTHONPATH=str(ROOT))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == "error: In process 1: the second process lost its disk"
    assert not (tmp_path / "run").exists()


def test_the_shell_of_an_interactive_srun_runs_a_job_of_its_own(tmp_path, monkeypatch):
    for name, value in slurm_task(0, [4]).items():
        monkeypatch.setenv(name, value)
    words = [*table_file(tmp_path), "method=pca"]
    run(*words, f"run_dir={tmp_path}/plain")
    monkeypatch.setenv("SLURM_PTY_PORT", "4242")
    monkeypatch.setattr(place, "_has_terminal", lambda: True)
    run(*words, *DDP, f"run_dir={tmp_path}/ddp")
    assert len(embedding(tmp_path / "plain")) == len(embedding(tmp_path / "ddp")) == 61
    monkeypatch.setattr(place, "_has_terminal", lambda: False)  # the tasks of an srun in that shell
    monkeypatch.setenv("SLURM_PROCID", "1")
    with pytest.raises(ValueError, match="Several processes need trainer=ddp"):
        run(*words, f"run_dir={tmp_path}/second")


def test_slurms_counts_of_tasks(monkeypatch):
    for name, value in (slurm_task(6, [2, 2, 2, 1]) | {"SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}).items():
        monkeypatch.setenv(name, value)
    assert place.place_in_cluster() == (6, 7, 0, 1)


def test_the_launcher_leaves_the_cards_to_its_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(launch, "choose_device", lambda *_, **__: pytest.fail("it tried a card"))
    monkeypatch.setattr(launch, "_spawn", lambda task, job, world: {"processes": world})
    assert run("trainer=ddp", f"run_dir={tmp_path}/run") == {"processes": 2}


def dawdle(rank, folder):
    os.environ.update(LOOPBACK)
    shard = join_group("gloo", folder / "meeting", rank, 2)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1))
    for late in (0, 1):
        time.sleep(2 * (rank == late))
        assert shard.from_first(rank) == 0
        assert shard.sum(torch.ones(1)) == 2
    dist.destroy_process_group()


@pytest.mark.slow
def test_a_process_may_be_late_for_longer_than_a_step_may_take(tmp_path):
    (folder := tmp_path / "a folder, 100% é").mkdir()
    torch.multiprocessing.spawn(dawdle, (folder,), 2)
