"""The autoencoder."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchreduce.inputs.parameters import AUTO, NONE, Rule, at_least, integer
from torchreduce.methods.base import Problem
from torchreduce.methods.networks.estimator import MODULE, NetworkReducer
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.methods.solver import Solver


class Autoencoder(NetworkReducer):
    """An encoder and a decoder, trained so that decoding a row's code gives the row back.

    The loss is the squared error in the data's units. `validation_share` of the rows are held out
    ("auto": 5%, at most 3,000, and none of fewer than 1,000 rows). Training stops after `patience`
    checks without a new best on them, and the best weights are kept. `decoder_` is the module from
    codes to raw rows. `NetworkReducer` describes the rest.
    """

    rules: ClassVar[dict[str, Rule]] = NetworkReducer.rules | {
        "decoder": NONE | MODULE,
        "validation_share": AUTO | Rule("at least 0 and below 1", lambda v: at_least(0).allows(v) and v < 1),
        "patience": integer(1),
    }

    decoder_: nn.Sequential
    row_shape_: list[int]

    def __init__(
        self,
        n_components: int = 2,
        hidden: Any = "auto",
        *,
        image_shape: Any = None,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        max_epochs: Any = "auto",
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        validation_share: Any = "auto",
        patience: int = 10,
        mixed_precision: bool = True,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.hidden, self.image_shape, self.encoder, self.decoder = hidden, image_shape, encoder, decoder
        self.max_epochs, self.batch_size, self.learning_rate = max_epochs, batch_size, learning_rate
        self.weight_decay, self.validation_share, self.patience = weight_decay, validation_share, patience
        self.mixed_precision, self.random_state = mixed_precision, random_state

    def inverse_transform(self, X: Any) -> Any:
        """The rows, or images, that the codes `X` decode to."""

        def decode(z: Tensor) -> Tensor:
            rows = self.decoder_(z.to(self.encoder_.get_buffer("0.like").dtype))
            return rows.to(z.dtype).unflatten(1, self.row_shape_)

        return self._map_back(decode, X)

    def _solver(self, problem: Problem) -> Solver:
        n = len(problem.x)
        if self.validation_share == "auto":
            held_out = min(n // 20, 3000) if n >= 1000 else 0
        else:
            held_out = min(math.ceil(self.validation_share * n), n - 1)
        return AutoencoderSolver(self, problem, held_out)


class AutoencoderSolver(NetworkSolver):
    network: Autoencoder

    def loss_of(self, rows: Tensor) -> Tensor:
        inputs = self.normalise(self.problem.x[rows])
        return self.model.decoder_[-1].error(
            self.model.decoder_[:-1](self.model.encoder_[1:](inputs)), inputs
        )

    def training_unit(self) -> float:
        """Losses are reported as the squared error for each row."""
        scale = self.model.decoder_[-1].scale
        return float(scale.max()) ** 2 * len(scale)

    def validation_loss(self) -> float:
        if len(self.validation_rows) == 0:
            return math.nan
        shard, total = self.problem.shard, self.running.new_zeros(())
        for rows in self.validation_rows[shard.share(len(self.validation_rows))].split(512):
            x = self.problem.x[rows]
            total += (self.model.decoder_(self.model.encoder_(x)).double() - x).square().sum()
        return float(shard.sum(total)) / len(self.validation_rows)

    def patience(self) -> float:
        return self.network.patience
