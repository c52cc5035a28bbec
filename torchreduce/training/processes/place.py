"""This process's place among those that torchrun or SLURM started."""

import math
import os
import re
from typing import NamedTuple

TORCHRUN_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


class Place(NamedTuple):
    rank: int
    world: int
    local_rank: int  # on its node
    local_world: int


def is_first_process() -> bool:
    place = place_in_cluster()
    return place is None or place.rank == 0


def place_in_cluster() -> Place | None:
    """None unless someone else started several processes."""
    if all(name in os.environ for name in TORCHRUN_NAMES):
        place = Place(*(int(os.environ[name]) for name in TORCHRUN_NAMES))
    elif is_under_srun():
        world = int(os.environ["SLURM_STEP_NUM_TASKS"])
        place = Place(
            int(os.environ["SLURM_PROCID"]), world, int(os.environ["SLURM_LOCALID"]), _tasks_here(world)
        )
    else:
        return None
    return place if place.world > 1 else None


def is_under_srun() -> bool:
    """A batch script is a single process, and so is a command typed into the shell of `srun --pty`."""
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    is_typed = "SLURM_PTY_PORT" in os.environ and not is_the_task and _has_terminal()
    return "SLURM_STEP_NUM_TASKS" in os.environ and not is_typed


def _has_terminal() -> bool:
    """The tasks of a second srun inherit the shell's variables, but not its terminal."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _tasks_here(world: int) -> int:
    """Nodes need not have equally many. SLURM writes 2, 2, 2 and 1 as "2(x3),1"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    if counts and "SLURM_NODEID" in os.environ:
        return counts[int(os.environ["SLURM_NODEID"])]
    return math.ceil(world / int(os.environ["SLURM_STEP_NUM_NODES"]))
