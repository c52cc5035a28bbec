"""Mini-batch training in which a batch is a function of the seed and the iteration."""

import abc
import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torchreduce.core.solver import Fitted, Problem, Saved, Solver, on_device
from torchreduce.inputs.parameters import warn_of_rank
from torchreduce.methods.networks.estimator import NetworkReducer
from torchreduce.methods.networks.randomness import OwnRandomness
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.principal_axes import principal_axes
from torchreduce.runtime.devices import sent
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.precision import repeatable_convolutions, trains_in_bfloat16
from torchreduce.runtime.random_streams import Purpose, RandomStream

ITERATIONS_PER_STEP = 10
MOST_CHECKS = 50  # of the validation loss, and points on the learning curve
WARM_UP_SHARE = 0.05
AUTO_EPOCHS, AUTO_ITERATIONS = 25, (1000, 20_000)


class NetworkSolver(Solver):
    """`step` trains by itself. Lightning instead calls `batch_loss`, its optimiser and `after_iteration`."""

    iteration: Saved[int]
    curve: Saved[list[list[float]]]  # epoch, training loss, validation loss
    running: Saved[Tensor]  # the sum and count of losses since the last check
    best: Saved[Fitted]
    training_unit = 1.0  # what a batch's loss is multiplied by to be reported
    patience: float = math.inf  # checks without a better validation loss
    can_replay = True  # `loss_of` never waits for a GPU
    model: Any

    def __init__(self, network: NetworkReducer, problem: Problem, decodes: bool, held_out: int = 0) -> None:
        self.network, self.problem, self.device = network, problem, problem.device
        n, k = len(problem.x), network.n_components
        data = Centred(problem.x, shard=problem.shard, device=self.device)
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
        self.normalise, self.gain = self.model.encoder_[0], self.model.encoder_[-1]
        self.normalise.learn(data, columns)
        self.gain.factor[self.rank :] = 0
        if "decoder_" in self.model:
            self.model.decoder_[-1].learn(data, self.normalise)
        with self.own_randomness(-1):
            network.check_shapes(self.model, problem.x[:2].to(self.device))

        rows = RandomStream(problem.seed, Purpose.HELD_OUT_ROWS).subset(n, n, problem.x.device)
        self.validation_rows, self.training_rows = rows[:held_out], rows[held_out:]
        self.batches_per_epoch = max(1, round((n - held_out) / network.batch_size))
        if network.max_epochs == "auto":
            self.iterations = min(
                max(AUTO_EPOCHS * self.batches_per_epoch, AUTO_ITERATIONS[0]), AUTO_ITERATIONS[1]
            )
        else:
            self.iterations = network.max_epochs * self.batches_per_epoch
        self.check_every = max(self.batches_per_epoch, self.iterations // MOST_CHECKS)
        self.most_steps = math.ceil(self.iterations / ITERATIONS_PER_STEP)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [w for w in trained if w.ndim > 1]},
            {"params": [w for w in trained if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=float(network.weight_decay), fused=True
        )
        self.iteration, self.curve, self.running, self.best = 0, [], data.mean.new_zeros(2), {}
        self._shuffled: tuple[int, Tensor] = (-1, rows)

    @abc.abstractmethod
    def loss_of(self, rows: Tensor, *extras: Any) -> Tensor:
        """The loss of this process's rows of the present batch, given their `extras_of`."""

    def extras_of(self, rows: Tensor) -> tuple[Any, ...]:
        """All else that the loss needs, and that changes from one batch to the next."""
        return ()

    def rows_at(self, rows: Tensor) -> Tensor:
        """On the network's device. Row numbers are on the data's, which may be the host."""
        return sent(self.problem.x[rows], self.device)

    def validation_loss(self) -> float:
        return math.nan

    def step(self) -> None:
        gradients: Callable[..., tuple[Any, ...]] = self._loss_and_gradients
        if (
            self.can_replay
            and self.problem.x.is_cuda
            and self.problem.shard.world == 1
            and not self.network.has_own_modules
        ):
            gradients = functools.partial(self.replay, gradients)
        for _ in range(ITERATIONS_PER_STEP):
            loss, *slopes = gradients(*self._next_batch())
            for weight, slope in zip(self.trained_weights, slopes, strict=True):
                weight.grad = slope
            self._count(loss)
            self.optimizer.step()
            self.after_iteration()
            if self.done:
                return

    def batch_loss(self) -> Tensor:
        loss = self._seeded_loss(*self._next_batch())
        self._count(loss.detach())
        return loss

    @functools.cached_property
    def trained_weights(self) -> list[Tensor]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def _loss_and_gradients(self, *batch: Any) -> tuple[Any, ...]:
        mixed = trains_in_bfloat16(self.network.mixed_precision, self.device)
        self.optimizer.zero_grad()
        with (
            torch.enable_grad(),
            repeatable_convolutions(self.device),
            torch.autograd.set_multithreading_enabled(False),
        ):
            # Inside a caller's own autocast, cached copies of the weights would never be renewed.
            with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
                loss = self._seeded_loss(*batch)
            loss.backward()
        return loss.detach(), *(weight.grad for weight in self.trained_weights)

    def _seeded_loss(self, *batch: Any) -> Tensor:
        # Our own layers draw nothing once they are built, and watching every operation takes time.
        with (
            self.own_randomness(self.iteration) if self.network.has_own_modules else contextlib.nullcontext()
        ):
            return self.loss_of(*batch)

    def _count(self, loss: Tensor) -> None:
        self.running = self.running + torch.stack([loss, torch.ones_like(loss)])

    def _next_batch(self) -> tuple[Any, ...]:
        """The arguments of `loss_of`. Also sets the learning rate: a short rise, then a linear fall to 0."""
        done = (self.iteration + 0.5) / self.iterations
        for group in self.optimizer.param_groups:
            group["lr"] = float(self.network.learning_rate) * min(
                done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)
            )
        epoch, position = divmod(self.iteration, self.batches_per_epoch)
        n = len(self.training_rows)
        if self._shuffled[0] != epoch:
            self._shuffled = (
                epoch,
                self.training_rows[
                    RandomStream(self.problem.seed, Purpose.BATCHES, epoch).subset(
                        n, n, self.problem.x.device
                    )
                ],
            )
        batch = self._shuffled[1][
            n * position // self.batches_per_epoch : n * (position + 1) // self.batches_per_epoch
        ]
        shard = self.problem.shard
        rows = batch[shard.share(len(batch))] if len(batch) >= 8 * shard.world else batch
        return rows, *self.extras_of(rows)

    def after_iteration(self) -> None:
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
        if self.problem.x.dtype == torch.float64:
            model.double()
        return dict(model.items()) | {
            "layout_": self.layout | {"double": self.problem.x.dtype == torch.float64},
            "learning_curve_": self.running.new_tensor(self.curve),
            "n_iter_": self.iteration,
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "model": dict(self.model.state_dict()),
            "optimizer": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))
        super().load_state_dict({name: v for name, v in state.items() if name not in ("model", "optimizer")})

    def own_randomness(self, iteration: int) -> OwnRandomness:
        return OwnRandomness(
            int(RandomStream(self.problem.seed, Purpose.LAYERS, iteration + 1).generator.integers(2**62))
        )
