"""The Lightning module that drives any solver."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchreduce.core.solver import Solver
from torchreduce.runtime.precision import full_precision


class SolverModule(LightningModule):
    """A batch is one step of the solver. Its state is not in buffers, which DDP would overwrite."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver = solver
        self.automatic_optimization = False
        self.placeholder = nn.Parameter(torch.zeros(()))  # DDP refuses a module with no parameter

    def train_dataloader(self) -> Any:
        return _Batches(self.solver)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def training_step(self, batch: Any) -> None:
        with full_precision():
            self.solver.train_on(batch)
        optimizer: Any = self.optimizers()
        optimizer.step()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _StepCounter(self.placeholder)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """In 0.1 and 0.2 a network had a module of its own. All that it held is in the solver's state too."""
        if "placeholder" not in checkpoint["state_dict"]:
            loop = checkpoint["loops"]["fit_loop"]
            steps = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
            loop["epoch_loop.manual_optimization.optim_step_progress"] = steps
            checkpoint["state_dict"] = self.state_dict()
            checkpoint["optimizer_states"] = [self.configure_optimizers().state_dict()]


class _Batches:
    """Lightning may start over after it has read ahead, so each pass begins where the solver is."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def __iter__(self) -> Iterator[Any]:
        return self.solver.batches()


class _StepCounter(torch.optim.Optimizer):
    """Lightning counts its steps by an optimiser's."""

    def __init__(self, placeholder: Tensor) -> None:
        super().__init__([placeholder], {})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return closure() if closure else None
