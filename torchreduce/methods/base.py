"""What every method shares: being a torch module and a scikit-learn estimator at once."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from torchreduce.inputs import tables
from torchreduce.inputs.parameters import DEVICE, FLAG, NONE, Rule, integer, resolve_device
from torchreduce.methods.solver import Fitted, Solver
from torchreduce.ops.matrices import is_sparse, take_rows
from torchreduce.ops.memory import require_memory
from torchreduce.ops.precision import full_precision
from torchreduce.ops.shard import ALONE, Shard
from torchreduce.ops.tiles import joined, row_tiles

COMMON_RULES = {
    "n_components": integer(1),
    "random_state": integer(0) | NONE,
    "device": DEVICE,
    "verbose": FLAG | integer(0),
}


@dataclass
class Problem:
    """What a solver is given: checked rows on the device of the fit, and all else that it may need."""

    x: Tensor
    seed: int
    shard: Shard
    learned: Fitted  # what reading the data taught, such as its column names
    pair_weights: Tensor | None = None


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, nn.Module):
    """A method defines `rules`, `_solver` and `_map`. Fitted tensors are its buffers."""

    rules: ClassVar[dict[str, Rule]] = {}
    takes_sparse: ClassVar[bool] = False  # other methods get sparse input made dense
    has_gradient = False
    trainable: ClassVar[tuple[str, ...]] = ()  # what `unfreeze` turns into parameters

    get_params: Callable[..., dict[str, Any]]  # scikit-learn's, which has no annotations
    set_params: Callable[..., Any]
    n_features_in_: int
    n_components_: int
    column_names_: list[str] | None

    def __init__(self, n_components: Any, device: str | torch.device, verbose: bool) -> None:
        nn.Module.__init__(self)
        self.n_components, self.device, self.verbose = n_components, device, verbose
        self._plain_names: tuple[str, ...] = ()

    def _solver(self, problem: Problem) -> Solver:
        raise NotImplementedError

    def _map(self, x: Tensor) -> Tensor:
        """Checked rows, on the model's device, to their positions."""
        raise NotImplementedError

    def _read(self, x: Any) -> Tensor:
        return tables.as_matrix(x, sparse=self.takes_sparse)

    def _read_for_fit(self, x: Any) -> tuple[Tensor, Fitted]:
        return self._read(x), {}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X`, (n, p). `y` is ignored. A failed fit changes nothing."""
        self.solve(self.pose(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and give the position of each row of `X`, (n, n_components)."""
        return tables.like_input(self.training_positions(self.solve(self.pose(X))), X)

    def transform(self, X: Any) -> Any:
        """The position of each row of `X`, which does not depend on the other rows."""
        check_is_fitted(self)
        self._check_columns(X, None)
        with full_precision(_needs_grad(X)):
            x = self._read(X)
            self._check_columns(None, x.shape[1])
            return tables.like_input(self._map_all(x), X)

    def forward(self, x: Tensor) -> Tensor:
        """`transform` as a layer. A closed form passes gradients, and passes NaN on as layers do."""
        if not self.has_gradient:
            return self.transform(x)
        if not self._plain_names:
            check_is_fitted(self)
        if x.ndim != 2:
            tables.check_shape(x.shape)
        self._check_columns(None, x.shape[1])
        with torch.autocast(self._home.type, enabled=False):
            return self._map(x.to(self._home, tables.float_type(x.dtype))).to(x.device)

    def check_parameters(self) -> None:
        rules = COMMON_RULES | self.rules
        for name, value in self.get_params(deep=False).items():
            if name in rules:  # a user's subclass may have more
                rules[name].check(name, value)

    def pose(self, x: Any, shard: Shard = ALONE, device: torch.device | None = None) -> Problem:
        """Check the parameters and the data. With `solver_for` and `adopt`, `fit` in three parts."""
        self.check_parameters()
        with full_precision():
            rows, learned = self._read_for_fit(x)
            rows = rows.detach()
            tables.check_fittable(rows)
            rows = rows.to(device or resolve_device(self.device, rows.device))
        seed = getattr(self, "random_state", 0)
        if seed is None:
            seed = shard.from_first(secrets.randbits(62))
        learned |= {"n_features_in_": rows.shape[1], "column_names_": tables.column_names(x)}
        return Problem(rows, int(seed), shard, learned)

    def solver_for(self, problem: Problem) -> Solver:
        with full_precision():
            return self._solver(problem)

    def adopt(self, fitted: Fitted) -> None:
        """Replace all that was learned before."""
        for name in (*self._plain_names, *self._buffers, *self._parameters, *self._modules):
            if name.endswith("_"):
                delattr(self, name)
        plain = []
        for name, value in fitted.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value.contiguous())
            else:
                setattr(self, name, value)
                plain += [] if isinstance(value, nn.Module) else [name]
        self._plain_names = tuple(plain)

    def training_positions(self, problem: Problem) -> Tensor:
        """The positions of the rows that the model was just fitted on."""
        with full_precision():
            return self._map_all(problem.x)

    def unfreeze(self) -> Self:
        """Turn the fitted weights into parameters, for fine-tuning. Build the optimiser after this."""
        check_is_fitted(self)
        if not self.has_gradient:
            raise ValueError(f"{type(self).__name__} has no closed form, so nothing can be fine-tuned.")
        for name in self.trainable:
            if name in self._buffers:
                setattr(self, name, nn.Parameter(getattr(self, name)))
        return self.requires_grad_(True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `torchreduce.load` opens."""
        from torchreduce.saving import save  # noqa: PLC0415  # it lists every method

        save(self, path)

    def solve(self, problem: Problem) -> Problem:
        solver = self.solver_for(problem)
        with full_precision():
            while not solver.done:
                solver.step()
                if self.verbose:
                    figures = (f"{name} {value:.6g}" for name, value in solver.progress().items())
                    print(f"[{type(self).__name__}]", ", ".join(figures) or "working", flush=True)
            self.adopt(problem.learned | solver.result())
        return problem

    def _map_all(self, x: Tensor) -> Tensor:
        if self.has_gradient:
            return self._in_tiles(self._map, x, self.n_components_)
        positions = self._map(x.detach().to(self._home)).to(x.dtype)
        return _RefuseGradient.apply(x, positions, type(self).__name__) if _needs_grad(x) else positions

    def _in_tiles(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        """`width` is that of the result."""
        needed = 2 * x.shape[0] * width * x.element_size()
        require_memory(needed, self._home, "The result", "Pass fewer rows at a time.")
        tiles = row_tiles(x.shape[0], max(width, self._cells_per_row(x)), self._home, least=64)
        return joined((function(take_rows(x, tile).to(self._home)) for tile in tiles), x.shape[0])

    def _cells_per_row(self, x: Tensor) -> int:
        return self.n_components_ if is_sparse(x) else x.shape[1]

    def _map_back(self, function: Callable[[Tensor], Tensor], given: Any) -> Any:
        """The checks and conversions of `inverse_transform`."""
        check_is_fitted(self)
        with full_precision(_needs_grad(given)):
            z = tables.as_matrix(given)
            tables.check_columns(None, z.shape[1], None, self.n_components_, "inverse_transform")
            return tables.like_input(self._in_tiles(function, z, self.n_features_in_), given)

    def _check_columns(self, given: Any, width: int | None) -> None:
        tables.check_columns(given, width, self.column_names_, self.n_features_in_, type(self).__name__)

    @property
    def _home(self) -> torch.device:
        return next(iter((*self.buffers(), *self.parameters()))).device

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.column_names_ is None:
            raise AttributeError("feature_names_in_")
        return np.array(self.column_names_, dtype=object)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    # scikit-learn allows no public attribute but the parameters to be set in `__init__`.
    @property
    def training(self) -> bool:
        return self.__dict__.get("_training", True)

    @training.setter
    def training(self, mode: bool) -> None:
        self.__dict__["_training"] = mode

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._plain_names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def get_extra_state(self) -> Fitted:
        """The fitted attributes that are not tensors, and the names of those that are."""
        plain = {name: getattr(self, name) for name in self._plain_names}
        return plain | {"tensors": sorted([*self._buffers, *self._parameters])}

    def set_extra_state(self, state: Any) -> None:
        """Nothing is left to do: `_load_from_state_dict` needs this state before torch hands it over."""

    def _blank_modules(self, plain: Fitted) -> dict[str, nn.Module]:
        """Fitted submodules of the right shapes, for saved weights to be loaded into."""
        return {}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        """Make room for the saved tensors, whose shapes an unfitted module cannot know."""
        if (plain := state_dict.get(prefix + "_extra_state")) is not None:
            plain = dict(plain)
            saved = {name: state_dict[prefix + name] for name in plain.pop("tensors")}
            present = {**self._buffers, **self._parameters}
            # Tensors that fit are filled in place, so that an optimiser keeps hold of them.
            if self._plain_names and _shapes(present) == _shapes(saved) and self._keeps_modules(plain):
                self.__dict__.update(plain)
            else:
                home = self._home if self._plain_names else None
                blanks = {name: torch.empty_like(v, device=home or v.device) for name, v in saved.items()}
                device = next((blank.device for blank in blanks.values()), None)
                modules = {name: m.to(device) for name, m in self._blank_modules(plain).items()}
                self.adopt(plain | blanks | modules)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _keeps_modules(self, plain: Fitted) -> bool:
        return True


def _shapes(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def _needs_grad(x: Any) -> bool:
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
