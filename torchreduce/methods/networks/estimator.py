"""What the network methods share: their training parameters, and building their modules."""

import copy
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchreduce.core.diagnostics import Diagnostic, LearningCurve, iteration_count
from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import Fitted, Problem
from torchreduce.inputs.batches import Batches, refuse_unclear_axes
from torchreduce.inputs.parameters import check_component_count
from torchreduce.inputs.rules import AUTO, FLAG, NONE, POSITIVE, Rule, at_least, integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.networks import layers
from torchreduce.methods.networks.randomness import OwnRandomness

MODULE = Rule("a torch module", lambda v: isinstance(v, nn.Module))
SIZES = Rule(
    "a list of positive integers", lambda v: isinstance(v, list | tuple) and all(map(integer(1).allows, v))
)


class NetworkReducer(Reducer):
    """A method's `_solver` is a `NetworkSolver`. A fitted network is frozen until `unfreeze`."""

    rules: ClassVar[dict[str, Rule]] = {
        "hidden": AUTO | SIZES,
        "image_shape": NONE
        | Rule("2 or 3 positive integers", lambda v: SIZES.allows(v) and len(v) in (2, 3)),
        "encoder": NONE | MODULE,
        "max_epochs": AUTO | integer(1),
        "batch_size": integer(2),
        "learning_rate": POSITIVE,
        "weight_decay": at_least(0),
        "mixed_precision": FLAG,
    }

    streams = True
    allows_mixed_processors = True

    hidden: Any
    image_shape: Any
    encoder: nn.Module | None
    max_epochs: Any
    batch_size: int
    learning_rate: float
    weight_decay: float
    mixed_precision: bool

    encoder_: nn.Sequential
    layout_: dict[str, Any]
    learning_curve_: Tensor
    n_iter_: int

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("encoder", "decoder"):  # only their trained copies are submodules
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Tensor, **side: Any) -> Tensor:
        return super().forward(self._flat(x), **side)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield iteration_count(self.n_iter_)
        yield LearningCurve(self.tensors.learning_curve_)

    def train(self, mode: bool = True) -> Self:
        """A frozen network stays in evaluation mode, so that its map stays the same."""
        super().train(mode and any(weight.requires_grad for weight in self.parameters()))
        self.training = mode
        return self

    @property
    def has_own_modules(self) -> bool:
        return self.encoder is not None or getattr(self, "decoder", None) is not None

    def is_dense(self, problem: Problem) -> bool:
        return self._image(problem) is None and not self.has_own_modules

    def layout(self, problem: Problem, inputs: int, decodes: bool) -> dict[str, Any]:
        """All that `build` needs, as plain data."""
        usual = (512, 256) if inputs >= 100 else (128, 64)
        image = self._image(problem)
        hidden = self.hidden if self.hidden != "auto" else usual[1:] if image else usual
        sizes = {"features": problem.rows.shape[1], "inputs": inputs, "code": int(self.n_components)}
        return sizes | {
            "hidden": [int(width) for width in hidden],
            "image": image,
            "decodes": decodes,
        }

    def build(self, layout: dict[str, Any]) -> dict[str, nn.Module]:
        widths = [*layout["hidden"], layout["code"]]
        image = layout["image"]
        inputs = layout["inputs"]
        with torch.device("cpu"):
            if self.encoder is not None:
                body = _trainable_copy(self.encoder)
            else:
                body = (
                    layers.convolutional_encoder(image, widths) if image else layers.dense([inputs, *widths])
                )
            shape = nn.Unflatten(1, tuple(image)) if image else nn.Identity()
            modules: dict[str, nn.Module] = {
                "encoder_": nn.Sequential(layers.Normalise(inputs), shape, body, layers.Gain(layout["code"]))
            }
            if layout["decodes"]:
                if (own := getattr(self, "decoder", None)) is not None:
                    body = _trainable_copy(own)
                else:
                    body = (
                        layers.convolutional_decoder(image, widths[::-1])
                        if image
                        else layers.dense([*widths[::-1], inputs])
                    )
                modules["decoder_"] = nn.Sequential(
                    body, nn.Flatten(), layers.Restore(inputs, layout["features"])
                )
        return modules

    def check_shapes(self, model: Any, rows: Tensor) -> None:
        """Try the user's modules on two rows, so that a wrong one is named before any training."""
        model.eval()
        code = model.encoder_[:-1](rows)
        if code.shape != (len(rows), self.n_components):
            raise ValueError(
                f"encoder gives shape {tuple(code.shape[1:])} a row; n_components is {self.n_components}."
            )
        if "decoder_" in model and (width := model.decoder_[:-1](code).shape[1]) != len(
            model.encoder_[0].columns
        ):
            raise ValueError(f"decoder gives {width} values a row; the data has {rows.shape[1]}.")
        model.train()

    def _image(self, problem: Problem) -> list[int] | None:
        row_shape = problem.learned["row_shape_"]
        shape = (
            self.image_shape if self.image_shape is not None else row_shape if len(row_shape) > 1 else None
        )
        if shape is not None and math.prod(shape) != problem.rows.shape[1]:
            raise ValueError(f"image_shape is {tuple(shape)}, but a row has {problem.rows.shape[1]} values.")
        return None if shape is None else [1, *map(int, shape)][-3:]

    def _flat(self, x: Any) -> Any:
        return x.reshape(x.shape[0], math.prod(x.shape[1:])) if getattr(x, "ndim", 2) in (3, 4) else x

    def _read(self, x: Any, learned: Fitted | None = None) -> Any:
        x = x.rows if isinstance(x, Batches) else x
        rows = as_matrix(self._flat(x))
        if learned is not None:
            if self.image_shape is None:
                refuse_unclear_axes(x)
            learned["row_shape_"] = list((x if getattr(x, "ndim", 2) > 2 else rows).shape[1:])
        return rows

    def _learn_from_rows(self, problem: Problem) -> None:
        check_component_count(self.n_components, problem.rows.shape)

    def _map(self, x: Tensor) -> Tensor:
        return self.encoder_(x).to(x.dtype)

    def _cells_per_row(self) -> int:
        return max(1024, self.n_features_in_ * (8 if self.layout_["image"] else 1))

    def _blank_modules(self, plain: Fitted) -> dict[str, nn.Module]:
        with OwnRandomness(0):
            modules = self.build(plain["layout_"])
        for module in modules.values():
            (module.double() if plain["layout_"]["double"] else module).eval().requires_grad_(False)
        return modules


def _trainable_copy(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module).float()
