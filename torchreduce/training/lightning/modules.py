"""The two Lightning modules: one drives any solver, and one trains a network."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchreduce.core.solver import Solver
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.runtime.precision import full_precision


class SolverModule(LightningModule):
    """A batch is one step of the solver. Its state is not in buffers, which DDP would overwrite."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver, self.automatic_optimization = solver, False
        self.most_steps, self.log_every = solver.most_steps, solver.log_every
        self.placeholder = nn.Parameter(torch.zeros(()))  # DDP refuses a module with no parameter

    def training_step(self, *_: Any) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _SolverSteps(self.placeholder, self.solver)


class _SolverSteps(torch.optim.Optimizer):
    """Lightning counts its steps by an optimiser's."""

    def __init__(self, placeholder: Tensor, solver: Solver) -> None:
        super().__init__([placeholder], {})
        self.solver = solver

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if closure:
            closure()
        with full_precision():
            self.solver.step()


class NetworkModule(LightningModule):
    """Automatic optimisation, so that DDP, mixed precision and clipping are Lightning's own."""

    def __init__(self, solver: NetworkSolver) -> None:
        super().__init__()
        self.solver, self.model = solver, solver.model
        self.most_steps, self.log_every = solver.iterations, solver.check_every

    def training_step(self, *_: Any) -> Tensor:
        return self.solver.batch_loss()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.solver.after_iteration()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer: Any = self.solver.optimizer
        # A fused optimiser would unscale the gradients itself, which is too late for Lightning to clip them.
        optimizer._step_supports_amp_scaling = False
        return optimizer
