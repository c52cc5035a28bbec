"""Mini-batch training in which a batch is a function of the seed and the iteration."""

import abc
import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchreduce.core.solver import Fitted, Problem, Saved, Solver, on_device
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.networks.descent import Descent
from torchreduce.methods.networks.estimator import NetworkReducer
from torchreduce.methods.networks.layers import column_ends
from torchreduce.methods.networks.randomness import OwnRandomness
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.runtime.devices import sent
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.random_streams import Purpose, RandomStream

MOST_CHECKS = 50  # of the validation loss, and points on the learning curve
WARM_UP_SHARE = 0.05
AUTO_EPOCHS = 25
AUTO_ITERATIONS = (1000, 20_000)


class Batch(NamedTuple):
    rows: Tensor  # their numbers, on the data's device
    x: Tensor


class NetworkSolver(Solver):
    """A step is one batch. The library and Lightning both hand `batches` to `train_on`."""

    iteration: Saved[int]
    curve: Saved[list[list[float]]]  # epoch, training loss, validation loss
    running: Saved[Tensor]  # the sum and count of losses since the last check
    best: Saved[Fitted]
    training_unit = 1.0  # what a batch's loss is multiplied by to be reported
    patience: float = math.inf  # checks without a better validation loss
    can_replay = True  # `loss_of` never waits for a GPU
    model: Any

    def __init__(self, network: NetworkReducer, problem: Problem, decodes: bool, held_out: int = 0) -> None:
        self.network = network
        self.problem = problem
        self.device = problem.device
        n = len(problem.rows)
        k = network.n_components
        data = Centred(problem.rows, shard=problem.shard, device=self.device)
        self.rank = principal_axes(data, k, seed=problem.seed).rank
        columns = (
            data.columns
            if network.is_dense(problem) and self.rank
            else torch.arange(len(data.mean), device=self.device)
        )
        self.layout = network.layout(problem, len(columns), decodes)
        weights = 2 * sum(map(math.prod, itertools.pairwise([len(columns), *self.layout["hidden"], k])))
        require_memory(28 * weights, self.device, "Training the network", "Use narrower hidden layers.")
        with self.own_randomness(-1):
            model: Any = nn.ModuleDict(network.build(self.layout))
        self.model = model.to(self.device).train()
        self.normalise = self.model.encoder_[0]
        self.gain = self.model.encoder_[-1]
        ends = column_ends(problem.rows)
        self.normalise.learn(data, ends, columns)
        self.gain.factor[self.rank :] = 0
        if "decoder_" in self.model:
            self.model.decoder_[-1].learn(data, ends, self.normalise)
        with self.own_randomness(-1):
            network.check_shapes(self.model, problem.rows.take(slice(0, 2)).to(self.device))

        rows = RandomStream(problem.seed, Purpose.HELD_OUT_ROWS).subset(n, n, problem.rows.device)
        self.validation_rows = rows[:held_out]
        self.training_rows = rows[held_out:]
        self.batches_per_epoch = max(1, round((n - held_out) / network.batch_size))
        if network.max_epochs == "auto":
            self.iterations = min(
                max(AUTO_EPOCHS * self.batches_per_epoch, AUTO_ITERATIONS[0]), AUTO_ITERATIONS[1]
            )
        else:
            self.iterations = network.max_epochs * self.batches_per_epoch
        self.check_every = max(self.batches_per_epoch, self.iterations // MOST_CHECKS)
        self.most_steps = self.iterations
        self.log_every = self.check_every
        self.descent = Descent(self.model, network.weight_decay, network.mixed_precision, problem.shard)
        self.iteration = 0
        self.curve = []
        self.running = data.mean.new_zeros(2)
        self.best = {}

    @abc.abstractmethod
    def loss_of(self, rows: Tensor, x: Tensor, *extras: Any) -> Tensor:
        """The loss of this process's `rows` of a batch, given their values `x` and their `extras_of`."""

    def extras_of(self, rows: Tensor) -> tuple[Any, ...]:
        """All else that the loss needs, and that changes from one batch to the next."""
        return ()

    def validation_loss(self) -> float:
        return math.nan

    def set_gradient_options(self, precision: str, clip: float | None, clip_by: str | None) -> None:
        self.descent.configure(precision, clip, clip_by)

    def batches(self) -> Iterator[Batch]:
        numbers, to_read = itertools.tee(self._schedule())
        return map(Batch, numbers, self.problem.rows.read(to_read))

    def step(self) -> None:
        self.train_on(next(self._own_batches))

    def train_on(self, batch: Batch) -> None:
        gradients: Callable[..., tuple[Any, ...]] = self._loss_and_gradients
        if self._is_replayed:
            gradients = functools.partial(self.replay, gradients)
        loss, *slopes = gradients(batch.rows, sent(batch.x, self.device), *self.extras_of(batch.rows))
        self.running = self.running + torch.stack([loss, torch.ones_like(loss)])
        # The learning rate has a short rise, and then a linear fall to 0.
        done = (self.iteration + 0.5) / self.iterations
        share = min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))
        self.descent.step(slopes, float(self.network.learning_rate) * share)
        self._after_iteration()

    @functools.cached_property
    def _own_batches(self) -> Iterator[Batch]:
        return self.batches()

    @property
    def _is_replayed(self) -> bool:
        is_on_one_gpu = self.problem.rows.device.type == "cuda" and self.problem.shard.world == 1
        is_plain = not self.network.has_own_modules and not self.descent.scaler.is_enabled()
        return self.can_replay and is_on_one_gpu and is_plain

    def _loss_and_gradients(self, *batch: Any) -> tuple[Any, ...]:
        # Only a user's modules, such as dropout, draw random numbers, and seeding them takes time.
        is_watched = self.network.has_own_modules

        def loss() -> Tensor:
            with self.own_randomness(self.iteration) if is_watched else contextlib.nullcontext():
                return self.loss_of(*batch)

        return self.descent.loss_and_gradients(loss)

    def _schedule(self) -> Iterator[Tensor]:
        """This process's rows of each batch that is still to come."""
        n = len(self.training_rows)
        count = self.batches_per_epoch
        shard = self.problem.shard
        for epoch, iterations in itertools.groupby(
            range(self.iteration, self.iterations), lambda i: i // count
        ):
            draws = RandomStream(self.problem.seed, Purpose.BATCHES, epoch)
            shuffled = self.training_rows[draws.subset(n, n, self.problem.rows.device)]
            for position in (iteration % count for iteration in iterations):
                batch = shuffled[n * position // count : n * (position + 1) // count]
                yield batch[shard.share(len(batch))] if len(batch) >= 8 * shard.world else batch

    def _after_iteration(self) -> None:
        self.iteration += 1
        self.done = self.iteration == self.iterations
        if self.iteration % self.check_every and not self.done:
            return
        total, count = self.problem.shard.sum(self.running).tolist()
        if not math.isfinite(total):
            raise ValueError(f"Training diverged by iteration {self.iteration}. Lower learning_rate.")
        self.model.eval()
        with torch.no_grad(), self.own_randomness(self.iteration):
            validation = self.validation_loss()
        self.model.train()
        self.running = torch.zeros_like(self.running)
        self.curve = [
            *self.curve,
            [self.iteration / self.batches_per_epoch, total / count * self.training_unit, validation],
        ]
        if validation <= self.best.get("loss", math.inf):
            weights = on_device(dict(self.model.state_dict()), self.device)
            self.best = {"loss": validation, "check": len(self.curve), "weights": weights}
        elif self.best and len(self.curve) - self.best["check"] >= self.patience:
            self.done = True

    def progress(self) -> dict[str, float]:
        latest = (
            dict(zip(("epoch", "loss", "validation_loss"), self.curve[-1], strict=True)) if self.curve else {}
        )
        return {"iteration": self.iteration} | {name: v for name, v in latest.items() if not math.isnan(v)}

    def result(self) -> Fitted:
        warn_of_rank(self.rank, self.network.n_components)
        model = copy.deepcopy(self.model).to(self.device).eval().requires_grad_(False)
        model.zero_grad()
        if self.best:
            model.load_state_dict(self.best["weights"])
        if self.problem.rows.dtype == torch.float64:
            model.double()
        return dict(model.items()) | {
            "layout_": self.layout | {"double": self.problem.rows.dtype == torch.float64},
            "learning_curve_": self.running.new_tensor(self.curve),
            "n_iter_": self.iteration,
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"model": dict(self.model.state_dict())} | self.descent.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.descent.load_state_dict(state)
        vars(self).pop("_own_batches", None)
        super().load_state_dict(
            {name: v for name, v in state.items() if name not in ("model", "optimizer", "scaler")}
        )

    def own_randomness(self, iteration: int) -> OwnRandomness:
        return OwnRandomness(
            int(RandomStream(self.problem.seed, Purpose.LAYERS, iteration + 1).generator.integers(2**62))
        )
