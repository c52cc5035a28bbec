"""The state of a fit in progress, which `fit` and Lightning drive alike."""

import abc
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

Fitted = dict[str, Any]  # fitted attributes by name: tensors, modules and plain data


class Solver(abc.ABC):
    """Call `step` until `done`, then take `result`.

    The constructor does only what is cheap to repeat on resume. What the steps change is named in
    `resumable`, as tensors and plain data.
    """

    resumable: ClassVar[tuple[str, ...]] = ()
    device: torch.device
    done = False
    most_steps: int | None = None
    log_every = 1  # steps

    @abc.abstractmethod
    def step(self) -> None:
        """A short stretch of work. Under several processes, all take each step together."""

    @abc.abstractmethod
    def result(self) -> Fitted: ...

    def progress(self) -> dict[str, float]:
        """Figures for logs, computed only when someone asks."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("done", *self.resumable)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, on_device(value, self.device))


class DirectSolver(Solver):
    """A fit that takes one step."""

    resumable = ("fitted",)
    most_steps = 1

    def __init__(self, solve: Callable[[], Fitted], device: torch.device) -> None:
        self.solve, self.device = solve, device
        self.fitted: Fitted = {}

    def step(self) -> None:
        self.fitted, self.done = self.solve(), True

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
    warnings.warn(
        f"{method} reached its iteration limit, max_iter={max_iter}, before its tolerance. Raise max_iter.",
        ConvergenceWarning,
        stacklevel=2,
    )
