"""This process's place among those that torchrun or SLURM started."""

import os


def is_first_process() -> bool:
    return (place_in_cluster() or (0,))[0] == 0


def place_in_cluster() -> tuple[int, int, int, int] | None:
    """(rank, processes, rank on this node, processes on this node), if someone else started several."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if all(name in os.environ for name in names):
        rank, world, local_rank, local_world = (int(os.environ[name]) for name in names)
    elif "SLURM_STEP_NUM_TASKS" in os.environ:  # set by srun alone: a batch script is a single process
        names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_NUM_NODES")
        rank, world, local_rank, nodes = (int(os.environ[name]) for name in names)
        local_world = world // nodes
    else:
        return None
    return (rank, world, local_rank, local_world) if world > 1 else None
