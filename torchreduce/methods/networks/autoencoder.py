"""The autoencoder."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchreduce.core.diagnostics import Diagnostic, Reconstructions, Wording
from torchreduce.core.solver import Fitted, Problem, Solver
from torchreduce.inputs.batches import Batches
from torchreduce.inputs.dataset_rows import DatasetRows
from torchreduce.inputs.rules import AUTO, NONE, Rule, at_least, integer
from torchreduce.methods.networks.estimator import MODULE, NetworkReducer
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.runtime.devices import sent


class Autoencoder(NetworkReducer):
    """An encoder and a decoder, trained so that decoding a row's code gives the row back.

    The loss is the squared error in the data's units. The fitted modules are frozen until `unfreeze`.

    Parameters
    ----------
    n_components : int, default 2
        The length of the code. A longer one restores the rows more exactly.
    hidden
    image_shape
    encoder
    decoder : torch.nn.Module or None, default None
        Your own decoder, in the same way.
    max_epochs
    batch_size
    learning_rate
    weight_decay
    validation_share : float or "auto", default "auto"
        The rows held out. More judge the weights more surely, and leave fewer to learn from. "auto" is 5%,
        at most 3,000, and none of fewer than 1,000 rows.
    patience : int, default 10
        The checks without a better validation loss before training stops and the best weights are kept.
        Raising it waits longer.
    mixed_precision
    random_state
    device
    verbose

    Attributes
    ----------
    encoder_, decoder_ : torch.nn.Module
        From raw rows to codes, and back.
    learning_curve_ : array of shape (checks, 3)
        The epoch, the training loss, and the validation loss or NaN.
    """

    wording = Wording("Autoencoder", "Code")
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
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.hidden = hidden
        self.image_shape = image_shape
        self.encoder = encoder
        self.decoder = decoder
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_share = validation_share
        self.patience = patience
        self.mixed_precision = mixed_precision
        self.random_state = random_state

    def inverse_transform(self, X: Any) -> Any:
        """The rows, or images, that the codes `X` decode to."""

        def decode(z: Tensor) -> Tensor:
            rows = self.decoder_(z.to(self.encoder_.get_buffer("0.like").dtype))
            return rows.to(z.dtype).unflatten(1, self.row_shape_)

        return self._map_back(decode, X, self._cells_per_row())

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        yield Reconstructions()

    def _read(self, x: Any, learned: Fitted | None = None) -> Any:
        if learned is None or not (isinstance(x, Batches) and x.is_large_and_indexed):
            return super()._read(x, learned)
        super()._read(next(x.tiles()), learned)
        return DatasetRows(x, super()._read)

    def _solver(self, problem: Problem) -> Solver:
        n = len(problem.rows)
        if self.validation_share == "auto":
            held_out = min(n // 20, 3000) if n >= 1000 else 0
        else:
            held_out = min(math.ceil(self.validation_share * n), n - 1)
        return AutoencoderSolver(self, problem, held_out)


class AutoencoderSolver(NetworkSolver):
    def __init__(self, network: Autoencoder, problem: Problem, held_out: int) -> None:
        super().__init__(network, problem, decodes=True, held_out=held_out)
        scale = self.model.decoder_[-1].scale
        # In this unit, the loss is the squared error of a row in the data's own units.
        self.training_unit = float(scale.max()) ** 2 * len(scale)
        self.patience = network.patience

    def loss_of(self, rows: Tensor, x: Tensor, *_: Any) -> Tensor:
        inputs = self.normalise(x)
        return self.model.decoder_[-1].error(
            self.model.decoder_[:-1](self.model.encoder_[1:](inputs)), inputs
        )

    def validation_loss(self) -> float:
        if len(self.validation_rows) == 0:
            return math.nan
        shard = self.problem.shard
        total = self.running.new_zeros(())
        own = self.validation_rows[shard.share(len(self.validation_rows))]
        for stored in self.problem.rows.read(own.split(512) if len(own) else ()):
            x = sent(stored, self.device)
            total += (self.model.decoder_(self.model.encoder_(x)).double() - x).square().sum()
        return float(shard.sum(total)) / len(self.validation_rows)
