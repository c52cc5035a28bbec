"""The limits that the machine and the data put on hyperparameters."""

from typing import Any

import torch

from torchreduce.exceptions import RankWarning
from torchreduce.inputs.rules import AUTO, Rule
from torchreduce.runtime.warning import warn


def _is_device(value: Any) -> bool:
    try:
        return isinstance(value, str | torch.device) and torch.device(value).type in ("cpu", "cuda")
    except RuntimeError:
        return False


DEVICE = AUTO | Rule("a CPU or CUDA device", _is_device)


def check_component_count(asked: int, shape: tuple[int, ...], most: int | None = None) -> None:
    """`most` is the shorter side of the data unless given."""
    most = min(shape) if most is None else most
    if asked > most:
        raise ValueError(
            f"n_components={asked} is too many: data of {shape[0]} sample(s) and "
            f"{shape[1]} feature(s) gives at most {most}."
        )


def warn_of_rank(rank: int, asked: int, subject: str = "The data") -> None:
    if rank < asked:
        cause = " (all rows are equal)" if rank == 0 and subject == "The data" else ""
        warn(
            f"{subject} has rank {rank}{cause}, so the last {asked - rank} of the {asked} "
            "components are zero.",
            RankWarning,
        )
