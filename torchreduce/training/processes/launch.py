"""Starting a job's processes, or joining those that torchrun or SLURM started."""

import contextlib
import json
import math
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from torchreduce.inputs.rules import AUTO, integer, one_of
from torchreduce.runtime.devices import choose_device
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.training.errors import Stopped, one_line
from torchreduce.training.processes.group import join_group
from torchreduce.training.processes.place import TORCHRUN_NAMES, Place, is_under_srun, place_in_cluster
from torchreduce.training.settings.job import Job

Task = Callable[[Job, Shard, torch.device], dict[str, Any]]
_WANTED = {"auto": "auto", "cpu": "cpu", "gpu": "cuda"}  # the device, for each accelerator
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


def launch(task: Task, job: Job) -> dict[str, Any]:
    trainer = job.config["trainer"]
    place = place_in_cluster()
    one_of("auto", "cpu", "gpu").check("trainer.accelerator", trainer["accelerator"])
    (AUTO | integer(1)).check("trainer.devices", trainer["devices"])
    can_share = trainer.get("strategy") == "ddp" and job.config["task"]["name"] in ("fit", "apply")
    if place and place.rank == 0 and not can_share and is_under_srun():
        place = None  # the other tasks may be idle shells. If they run this job too, they refuse it
    # Counting the cards does not start CUDA, as trying one does. A card in exclusive mode takes one process.
    gpus = 0 if trainer["accelerator"] == "cpu" else torch.cuda.device_count()
    devices = max(1, gpus) if trainer["devices"] == "auto" else trainer["devices"]
    if 0 < gpus < devices and not place:
        raise ValueError(f"The trainer asks for {devices} GPU(s), and torch sees {gpus}. Try trainer=auto.")
    if (place or devices > 1) and not can_share:
        raise ValueError("Several processes need trainer=ddp, and task=fit or task=apply.")
    if place:
        return _join(task, job, place, None)
    if trainer.get("num_nodes", 1) != 1:
        raise ValueError("Several nodes need torchrun or srun to start the processes.")
    if devices == 1:
        return task(job, ALONE, choose_device(_WANTED[trainer["accelerator"]]))
    return _spawn(task, job, devices)


def _own_device(accelerator: str, place: Place) -> torch.device:
    """Processes cannot mix GPUs and CPUs, so a card that does not work is an error even under auto."""
    gpus = 0 if accelerator == "cpu" else torch.cuda.device_count()
    if 0 < gpus < place.local_world:
        raise ValueError(
            f"This node runs {place.local_world} processes, and each must see all its GPUs; "
            f"torch sees {gpus}."
        )
    if not gpus:
        return choose_device(_WANTED[accelerator])
    device = choose_device("cuda", index=place.local_rank)
    torch.cuda.set_device(device)
    return device


def _join(task: Task, job: Job, place: Place, meeting: Path | None) -> Any:
    if meeting is None and "MASTER_ADDR" not in os.environ:
        from lightning.pytorch.plugins.environments import SLURMEnvironment  # noqa: PLC0415  # slow to import

        slurm = SLURMEnvironment(auto_requeue=False)
        os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
    device = _own_device(job.config["trainer"]["accelerator"], place)
    # Data modules read their place from torchrun's variables, whoever started the process.
    os.environ.update(zip(TORCHRUN_NAMES, map(str, place), strict=True))
    shard = join_group("nccl" if device.type == "cuda" else "gloo", meeting, place.rank, place.world)
    job.config["trainer"] |= {
        "devices": place.local_world,
        "num_nodes": math.ceil(place.world / place.local_world),
    }
    return task(job, shard, device)


def _spawn(task: Task, job: Job, world: int) -> dict[str, Any]:
    """Fresh processes for each job. If one fails the others are ended, and its error is raised here."""
    threads = max(1, torch.get_num_threads() // world)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        arguments = task, job, world, threads, Path(scratch)
        team = torch.multiprocessing.start_processes(
            _work, arguments, world, join=False, start_method="spawn"
        )

        def pass_on(number: int, _: Any) -> None:
            for process in team.processes:
                if process.is_alive():
                    os.kill(process.pid, number)

        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
        stack.callback(lambda: [process.kill() for process in team.processes])
        try:
            while not team.join(grace_period=2):
                pass
        except torch.multiprocessing.ProcessExitedException as ended:
            failures = sorted(Path(scratch).glob("error-*"), key=lambda path: path.stat().st_mtime_ns)
            own_fault = failures and not ended.signal_name  # the others' errors only follow from the first
            raise ChildProcessError(
                failures[0].read_text(encoding="utf-8") if own_fault else str(ended)
            ) from None
        outcome = json.loads((Path(scratch) / "outcome").read_text(encoding="utf-8"))
    if "stopped" in outcome:
        raise Stopped(*outcome["stopped"])
    return outcome["scores"]


def _work(rank: int, task: Task, job: Job, world: int, threads: int, scratch: Path) -> None:
    torch.set_num_threads(threads)
    if sys.platform == "linux":  # processes of one machine need no open port
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        outcome = {"scores": _join(task, job, Place(rank, world, rank, world), scratch / "meeting")}
    except Stopped as stop:
        outcome = {"stopped": stop.args}
    except Exception as error:
        (scratch / f"error-{rank}").write_text(f"In process {rank}: {one_line(error)}", encoding="utf-8")
        if os.environ.get("TORCHREDUCE_TRACEBACK"):
            raise
        sys.stdout.flush()
        os._exit(1)  # a tidy exit would wait for the other processes
    if rank == 0:
        (scratch / "outcome").write_text(json.dumps(outcome), encoding="utf-8")
    dist.destroy_process_group()
