"""The state of a fit in progress, which `fit` and Lightning drive alike."""

import abc
import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, TypeVar

import pandas as pd
import torch
from torch import Tensor

from torchreduce.dissimilarities.coding import Coding
from torchreduce.dissimilarities.spaces import Space, space_of_rows
from torchreduce.exceptions import ConvergenceWarning
from torchreduce.inputs.tables import listing
from torchreduce.ops.algebra.units import distance_unit
from torchreduce.ops.rows import Rows
from torchreduce.runtime.naming import naming
from torchreduce.runtime.replay import Replayer
from torchreduce.runtime.shard import Shard
from torchreduce.runtime.warning import warn

T = TypeVar("T")
Saved = Annotated[T, "saved"]  # marks an attribute of a solver as part of its checkpoint
Fitted = dict[str, Any]  # fitted attributes by name: tensors, modules and plain data


@dataclass
class Problem:
    """What a solver is given: checked rows, and all else that it may need."""

    rows: Rows  # on `device`, unless they are too many for that and the method `streams`
    device: torch.device
    seed: int
    shard: Shard
    learned: Fitted  # what reading the data taught, such as its column names
    index: pd.Index | None = None  # the rows' ids
    coding: Coding | None = None  # the metric that the rows are encoded for, if the method has one
    side: dict[str, Any] = field(default_factory=dict)  # the checked side inputs that were passed
    has_own_rows: bool = False  # whether they are a copy, which a model may keep as it is

    @functools.cached_property
    def space(self) -> Space:
        """The rows' dissimilarities. They need all the rows at once."""
        assert self.coding
        x = self.rows.whole()
        is_shared = self.shard.scratch and not self.rows.is_sparse
        return space_of_rows(x, self.coding, distance_unit(x, self.shard) if is_shared else None)

    @property
    def own_rows(self) -> Rows:
        """This process's share."""
        return self.rows.subset(self.shard.share(len(self.rows)))

    def own(self, name: str) -> Any:
        """This process's share of a side input that has a value for each row."""
        return self.side[name][self.shard.share(len(self.rows))]

    def naming(self) -> Any:
        """A context in which messages name this problem's rows and columns."""
        return naming(self.index, self.learned["column_names_"])


class Solver(abc.ABC):
    """Call `step` until `done`, then take `result`.

    The constructor does only what is cheap to repeat on resume. All that the steps change is declared as
    `name: Saved[type]`, and holds tensors and plain data. When those declarations change, raise `version`
    and extend `upgrade`.
    """

    version: ClassVar[int] = 1
    device: torch.device  # of the saved state
    done: Saved[bool] = False
    most_steps: int | None = None
    log_every = 1  # steps

    @abc.abstractmethod
    def step(self) -> None:
        """A short stretch of work. Under several processes, all take each step together."""

    @abc.abstractmethod
    def result(self) -> Fitted: ...

    def batches(self) -> Iterator[Any]:
        """What the steps from here on learn from. Most solvers read their rows themselves."""
        return itertools.repeat(())

    def train_on(self, batch: Any) -> None:
        """`step`, given the next of `batches`."""
        self.step()

    def set_gradient_options(self, precision: str, clip: float | None, clip_by: str | None) -> None:  # noqa: B027
        """As Lightning's trainer names them. They concern only a solver that has gradients."""

    def progress(self) -> dict[str, float]:
        """Figures for logs, computed only when someone asks."""
        return {}

    @functools.cached_property
    def replay(self) -> Replayer:
        return Replayer(self.device)

    def upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """The state of an earlier `version`, in the present form."""
        return state

    def state_dict(self) -> dict[str, Any]:
        return {"version": self.version} | {name: getattr(self, name) for name in self._saved_types()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = on_device(state, self.device)
        types = self._saved_types()
        owner = type(self).__name__
        if (version := state.pop("version", 1)) > self.version:
            raise ValueError(f"The checkpoint has version {version} of {owner}'s state. Upgrade torchreduce.")
        state = self.upgrade(state, version) if version < self.version else state
        wrong = state.keys() ^ types.keys() or {
            name for name in state if not isinstance(state[name], types[name])
        }
        if wrong:
            raise ValueError(
                f"The checkpoint does not hold the state of {owner}: see {listing(sorted(wrong))}."
            )
        for name, value in state.items():
            setattr(self, name, value)
        vars(self).pop("replay", None)  # its recordings point to the old tensors

    @classmethod
    def _saved_types(cls) -> dict[str, Any]:
        types = {}
        for base in reversed(cls.__mro__):
            for name, hint in inspect.get_annotations(base, eval_str=True).items():
                if "saved" in getattr(hint, "__metadata__", ()):
                    kind = typing.get_args(hint)[0]
                    types[name] = origin if (origin := typing.get_origin(kind)) in (list, dict) else kind
        return types


class DirectSolver(Solver):
    """A fit that takes one step."""

    most_steps = 1
    fitted: Saved[Fitted]

    def __init__(self, solve: Callable[[], Fitted], device: torch.device) -> None:
        self.solve = solve
        self.device = device
        self.fitted = {}

    def step(self) -> None:
        self.fitted = self.solve()
        self.done = True

    def result(self) -> Fitted:
        return self.fitted


def on_device(value: Any, device: torch.device) -> Any:
    """A copy of nested state, with its tensors on `device`."""
    if isinstance(value, Tensor):
        return value.to(device, copy=True)
    if isinstance(value, dict):
        return {key: on_device(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [on_device(item, device) for item in value]
    return value


def warn_unconverged(method: str, max_iter: int) -> None:
    message = (
        f"{method} reached its iteration limit, max_iter={max_iter}, before its tolerance. Raise max_iter."
    )
    warn(message, ConvergenceWarning)
