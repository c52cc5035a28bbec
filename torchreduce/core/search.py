"""Methods that find each row's position by a search, and so have no gradient."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from torchreduce.core.reducer import Reducer, needs_gradient
from torchreduce.ops.algebra.matrices import parts_of, take_rows
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.naming import naming_some
from torchreduce.runtime.tiles import joined


class SearchReducer(Reducer):
    """`_map` may be given any number of rows, and keeps its own memory in bounds."""

    def forward(self, x: Tensor) -> Tensor:
        """`transform` as a layer. A backward pass through it raises an error."""
        return self._as_layer_output(self._positions(x), x)

    def unfreeze(self) -> Self:
        raise ValueError(f"{type(self).__name__} has no closed form, so nothing can be fine-tuned.")

    def _map_all(self, x: Tensor) -> Tensor:
        positions = joined(self._map_parts(x.detach()), x.shape[0]).to(x.dtype)
        return _RefuseGradient.apply(x, positions, type(self).__name__) if needs_gradient(x) else positions

    def _map_parts(self, x: Tensor) -> Iterator[Tensor]:
        """Rows that must first go to a GPU do so a part at a time."""
        if x.device == self._home or self._home == CPU:
            yield self._map(x.to(self._home)).to(x.device)
            return
        for part in parts_of(x, self._home):
            with naming_some(range(part.start, part.stop)):
                positions = self._map(take_rows(x, part).to(self._home))
            yield positions.to(x.device)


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
