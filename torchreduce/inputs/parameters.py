"""Rules for hyperparameters, and the limits that the data puts on them."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchreduce.exceptions import RankWarning
from torchreduce.runtime.warning import warn


@dataclass(frozen=True)
class Rule:
    """What an argument may be, in words and as a test. `a | b` allows either."""

    wording: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.wording}, or {other.wording}", lambda v: self.allows(v) or other.allows(v))

    def check(self, name: str, value: Any) -> None:
        if not self.allows(value):
            raise ValueError(f"{name} must be {self.wording}; got {value!r}.")


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def integer(least: int) -> Rule:
    return Rule(
        f"an integer of at least {least}",
        lambda v: _is_real(v) and isinstance(v, numbers.Integral) and int(v) >= least,
    )


def at_least(least: float) -> Rule:
    return Rule(f"a number of at least {least:g}", lambda v: _is_real(v) and v >= least)


def one_of(*choices: str) -> Rule:
    wording = ("one of " if len(choices) > 1 else "") + ", ".join(map(repr, choices))
    return Rule(wording, lambda v: isinstance(v, str) and v in choices)


def _is_device(value: Any) -> bool:
    try:
        return isinstance(value, str | torch.device) and torch.device(value).type in ("cpu", "cuda")
    except RuntimeError:
        return False


AUTO = one_of("auto")
NONE = Rule("None", lambda v: v is None)
FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
POSITIVE = Rule("a positive number", lambda v: _is_real(v) and v > 0)
FROM_0_TO_1 = Rule("a number from 0 to 1", lambda v: at_least(0).allows(v) and v <= 1)
SHARE = Rule("a share between 0 and 1", lambda v: _is_real(v) and 0 < v < 1)
ARRAY = Rule("an array", lambda v: isinstance(v, list) or hasattr(v, "__array__"))
MAPPING = Rule("a mapping", lambda v: isinstance(v, Mapping))
DEVICE = AUTO | Rule("a CPU or CUDA device", _is_device)


def resolve_device(device: str | torch.device, data: torch.device) -> torch.device:
    """Where to compute. `auto` is the data's own GPU, else any GPU, else the CPU."""
    if device == "auto":
        on_gpu = data.type != "cuda" and torch.cuda.is_available()
        return torch.device("cuda", torch.cuda.current_device()) if on_gpu else data
    chosen = torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device is '{device}', but torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use 'auto' or 'cpu'."
        )
    return chosen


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
