"""Two processes that share one real card through NCCL, over loopback."""

import os
import socket
import subprocess

import numpy as np
import pytest
import torch
import torch.distributed as dist

from tests.support import assert_near
from tests.training.support import QUIET, command, embedding, quick_method, run
from tests.training.test_distributed import LOOPBACK, assert_all_agree, solve_all
from tests.training.test_on_disk import shards
from torchreduce.runtime.shard import ALONE
from torchreduce.training.processes.group import join_group

pytestmark = [pytest.mark.not_pretend, pytest.mark.filterwarnings("ignore::UserWarning")]


def as_a_node(rank):
    """NCCL refuses two processes of one node on one card."""
    over_sockets = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1"}
    return LOOPBACK | over_sockets | {"NCCL_HOSTID": f"node{rank}"}


def worker(rank, folder):
    os.environ.update(as_a_node(rank))
    torch.save(solve_all(join_group("nccl", folder / "meeting", rank, 2), "cuda"), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_solvers_agree_with_one_process(gpu, tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path,), 2)
    assert_all_agree(solve_all(ALONE, gpu), [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)])


def run_on_two_nodes(*words):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    place |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    nodes = [
        subprocess.Popen(
            command(QUIET, *words, "trainer=ddp"),
            env=os.environ | as_a_node(rank) | place | {"RANK": str(rank)},
        )
        for rank in range(2)
    ]
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()


@pytest.mark.parametrize(("name", "on_disk"), [("umap", "true"), ("pca", "true"), ("autoencoder", "false")])
def test_a_run_and_its_model_on_two_nodes(name, on_disk, gpu, tmp_path):
    data = [*shards(tmp_path)[:-2], f"data.on_disk={on_disk}"]
    run(*data, *quick_method(name), f"run_dir={tmp_path}/alone")
    run_on_two_nodes(*data, *quick_method(name), f"run_dir={tmp_path}/together")
    together = embedding(tmp_path / "together")
    if name == "umap":
        np.testing.assert_array_equal(together, embedding(tmp_path / "alone"))
    assert_near(together, embedding(tmp_path / "alone"), 1e-2)
    run_on_two_nodes(
        *data, "task=apply", f"model={tmp_path}/together/model.pt", f"run_dir={tmp_path}/applied"
    )
    assert_near(embedding(tmp_path / "applied"), together, 1e-5)
