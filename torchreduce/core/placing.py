"""How a fitted method places rows: by a formula, or by a search. It names one of these as its `placing`."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.diagnostics import Diagnostic
from torchreduce.core.side_inputs import for_transform
from torchreduce.inputs.tables import check_shape, float_type
from torchreduce.ops.rows import Rows
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.naming import naming_some
from torchreduce.runtime.tiles import joined, row_tiles


class Placing(abc.ABC):
    needs_every_row = True  # else a model that keeps its training rows may keep a sample of very many

    @abc.abstractmethod
    def positions(self, model: Any, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        """Of any number of checked rows, on any device."""

    @abc.abstractmethod
    def as_layer(self, model: Any, x: Tensor, side: dict[str, Any]) -> Tensor: ...

    @abc.abstractmethod
    def unfreeze(self, model: Any) -> None: ...

    def is_set_apart(self, model: Any, z: Tensor) -> Tensor:
        return z.new_zeros(len(z), dtype=torch.bool)

    def diagnostics(self, model: Any) -> Iterator[Diagnostic]:
        return iter(())


class BySearch(Placing):
    """The method's `_map` may be given any number of rows, and keeps its memory in bounds."""

    def positions(self, model: Any, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        is_at_home = model._home in (rows.device, CPU)  # else the rows go to the GPU a part at a time
        parts = row_tiles(len(rows), rows.cells_per_row, model._home)
        search = self.search_of(model)

        def place(part: slice) -> Tensor:
            x = rows.take(part).detach().to(model._home)
            with naming_some(range(part.start, part.stop)):
                return search(x, **{name: values[part] for name, values in side.items()}).to(rows.device)

        whole = place(slice(0, len(rows))) if is_at_home else joined(map(place, parts), len(rows))
        positions = whole.to(rows.dtype)
        first = rows.take(slice(0, 1))
        return (
            _RefuseGradient.apply(first, positions, type(model).__name__)
            if needs_gradient(first)
            else positions
        )

    def search_of(self, model: Any) -> Callable[..., Tensor]:
        return model._map

    def as_layer(self, model: Any, x: Tensor, side: dict[str, Any]) -> Tensor:
        return model._positions(x, side)

    def unfreeze(self, model: Any) -> None:
        raise ValueError(f"{type(model).__name__} has no closed form, so nothing can be fine-tuned.")


@dataclass(frozen=True)
class ByFormula(Placing):
    """The method's `_map` is differentiable, and is given a tile of rows at a time."""

    trainable: tuple[str, ...] = ()  # the fitted tensors that `unfreeze` turns into parameters

    def positions(self, model: Any, rows: Rows, side: dict[str, Tensor]) -> Tensor:
        return model.rows_after(rows, side).whole()

    def as_layer(self, model: Any, x: Tensor, side: dict[str, Any]) -> Tensor:
        """It checks only the shape, and passes NaN on as layers do."""
        if not model._plain_names:
            check_is_fitted(model)
        if x.ndim != 2:
            check_shape(x.shape)
        model._check_columns(None, x.shape[1])
        checked = for_transform(model, side, None, x.shape[0])
        with torch.autocast(model._home.type, enabled=False):
            return model._map(x.to(model._home, float_type(x.dtype)), **checked)

    def unfreeze(self, model: Any) -> None:
        check_is_fitted(model)
        for name in self.trainable:
            model._make_trainable(name)


def needs_gradient(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()


class _RefuseGradient(torch.autograd.Function):
    """Passes positions on, and stops a backward pass that would otherwise get zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, positions: Tensor, method: str) -> Tensor:
        ctx.method = method
        return positions.clone()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError(
            f"{ctx.method} places rows by a search, so it has no gradient. Detach its input, or use "
            "ParametricMap, which learns a differentiable map."
        )
