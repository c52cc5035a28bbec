"""Methods that find each row's position by a search, and so have no gradient."""

from typing import Any, Self

import torch
from torch import Tensor

from torchreduce.core.reducer import Reducer, needs_gradient


class SearchReducer(Reducer):
    """`_map` is given all the rows at once, and keeps its own memory in bounds."""

    def forward(self, x: Tensor) -> Tensor:
        """`transform` as a layer. A backward pass through it raises an error."""
        return self._as_layer_output(self._positions(x), x)

    def unfreeze(self) -> Self:
        raise ValueError(f"{type(self).__name__} has no closed form, so nothing can be fine-tuned.")

    def _map_all(self, x: Tensor) -> Tensor:
        positions = self._map(x.detach().to(self._home)).to(x.dtype)
        return _RefuseGradient.apply(x, positions, type(self).__name__) if needs_gradient(x) else positions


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
