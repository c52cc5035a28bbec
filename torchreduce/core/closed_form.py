"""Methods whose map is a formula: they pass gradients, and can be fine-tuned and exported."""

from typing import ClassVar, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.reducer import Reducer
from torchreduce.inputs.tables import check_shape, float_type


class ClosedFormReducer(Reducer):
    """`_map` is differentiable, and is given a tile of rows at a time."""

    trainable: ClassVar[tuple[str, ...]] = ()  # the fitted tensors that `unfreeze` turns into parameters

    def forward(self, x: Tensor) -> Tensor:
        """`transform` as a layer. It checks only the shape, and passes NaN on as layers do."""
        if not self._plain_names:
            check_is_fitted(self)
        if x.ndim != 2:
            check_shape(x.shape)
        self._check_columns(None, x.shape[1])
        with torch.autocast(self._home.type, enabled=False):
            return self._as_layer_output(self._map(x.to(self._home, float_type(x.dtype))), x)

    def unfreeze(self) -> Self:
        """Turn the fitted weights into parameters, for fine-tuning. Build the optimiser after this."""
        check_is_fitted(self)
        for name in self.trainable:
            self._make_trainable(name)
        return self.requires_grad_(True)

    def _cells_per_row(self) -> int:
        """The width of the widest intermediate of `_map`, if that exceeds its input's and its result's."""
        return 0

    def _map_all(self, x: Tensor) -> Tensor:
        return self._in_tiles(self._map, x, self.n_components_, self._cells_per_row())
