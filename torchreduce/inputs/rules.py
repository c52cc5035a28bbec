"""What an argument may be. The command line checks by these before it imports torch."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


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


AUTO = one_of("auto")
NONE = Rule("None", lambda v: v is None)
FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
POSITIVE = Rule("a positive number", lambda v: _is_real(v) and v > 0)
FROM_0_TO_1 = Rule("a number from 0 to 1", lambda v: at_least(0).allows(v) and v <= 1)
SHARE = Rule("a share between 0 and 1", lambda v: _is_real(v) and 0 < v < 1)
ARRAY = Rule("an array", lambda v: isinstance(v, list) or hasattr(v, "__array__"))
MAPPING = Rule("a mapping", lambda v: isinstance(v, Mapping))
