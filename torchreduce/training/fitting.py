"""Fitting one method to a run's data through Lightning."""

import itertools
import logging
import signal
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from torchreduce.methods.base import Problem, Reducer
from torchreduce.methods.chain import Chain
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.methods.solver import Solver
from torchreduce.ops.precision import full_precision
from torchreduce.saving import describe, rebuild
from torchreduce.training.checkpoints import AtomicCheckpoints, Supervisor
from torchreduce.training.modules import NetworkModule, SolverModule
from torchreduce.training.preprocessing import fit_steps, name_columns
from torchreduce.training.run import Run


@dataclass
class Fit:
    """A method, set up for a run's data; after `train`, with its results."""

    run: Run
    method: Reducer
    steps: list[Reducer]
    problem: Problem
    solver: Solver
    earlier: dict[str, Any] | None
    seconds: float
    history: Any = ()

    @classmethod
    def prepare(cls, run: Run, method: Reducer, earlier: dict[str, Any] | None = None) -> "Fit":
        """All that can go wrong with the settings or the data goes wrong here, before anything is written."""
        started, x = time.monotonic(), run.table.values
        method.check_parameters()
        if earlier:
            steps = [rebuild(step, {}).to(run.device) for step in earlier["steps"]]
            x = Chain(*steps).transform(x)
        else:
            steps, x = fit_steps(run, method)
        problem = method.pose(x, run.shard, run.device)
        if not steps:
            name_columns(problem, run.table)
        solver = method.solver_for(problem)
        if earlier:
            solver.load_state_dict(earlier["solver"])
        return cls(run, method, steps, problem, solver, earlier, time.monotonic() - started)

    @property
    def model(self) -> Any:
        """What takes raw rows."""
        return Chain(*self.steps, self.method) if self.steps else self.method

    def train(self, checkpoint: Path) -> None:
        supervisor = Supervisor(self.run, checkpoint, [describe(step) for step in self.steps], self.earlier)
        if not self.solver.done:
            self._drive(supervisor, checkpoint)
        started = time.monotonic()
        with full_precision():
            self.method.adopt(self.problem.learned | self.solver.result())
        self.seconds += supervisor.seconds + time.monotonic() - started
        self.history = supervisor.history

    def positions(self) -> Any:
        return self.method.training_positions(self.problem).cpu().numpy()

    def _drive(self, supervisor: Supervisor, checkpoint: Path) -> None:
        module = (
            NetworkModule(self.solver)
            if isinstance(self.solver, NetworkSolver)
            else SolverModule(self.solver)
        )
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        with warnings.catch_warnings(), full_precision(grad=True):
            warnings.filterwarnings(
                "ignore", module="lightning"
            )  # advice on loaders and epochs, which we have none of
            trainer = self._trainer(supervisor)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                trainer.fit(module, itertools.repeat(0), ckpt_path=checkpoint if self.earlier else None)
            finally:
                signal.signal(signal.SIGTERM, on_sigterm)
            if not self.solver.done:
                supervisor.save(trainer)
                raise ValueError(
                    f"The trainer's limit ended the fit early. "
                    f"Continue with resume={self.run.folder} and no limit."
                )

    def _trainer(self, supervisor: Supervisor) -> Trainer:
        run, options = self.run, dict(self.run.config["trainer"])
        on_gpu, several = run.device.type == "cuda", run.shard.world > 1
        if options["precision"] == "auto":
            mixed = (
                on_gpu
                and getattr(self.method, "mixed_precision", False)
                and torch.cuda.is_bf16_supported(False)
            )
            options["precision"] = "bf16-mixed" if mixed else "32-true"
        elif options["precision"] not in ("32-true", "bf16-mixed", "16-mixed"):
            raise ValueError("trainer.precision must be auto, 32-true, bf16-mixed or 16-mixed.")
        if options.get("accumulate_grad_batches", 1) != 1:
            raise ValueError("trainer.accumulate_grad_batches is not supported. Raise method.batch_size.")
        options |= {
            "accelerator": "cuda" if on_gpu else "cpu",
            "strategy": DDPStrategy(broadcast_buffers=False) if several else "auto",
        }
        options["devices"] = options["devices"] if several else 1
        trainer = Trainer(
            max_epochs=-1,
            logger=False,  # the run's tracker outlives the trainer
            callbacks=[supervisor, *([_StepBar(supervisor)] if options["enable_progress_bar"] else [])],
            plugins=[AtomicCheckpoints(), TorchElasticEnvironment() if several else LightningEnvironment()],
            enable_checkpointing=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **options,
        )
        if trainer.world_size != run.shard.world:
            raise ValueError(
                f"The trainer expects {trainer.world_size} processes, but there are {run.shard.world}."
            )
        return trainer


class _StepBar(TQDMProgressBar):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self.supervisor = supervisor

    @property
    def total_train_batches(self) -> int | float:
        module: Any = self.trainer.lightning_module
        return module.most_steps or float("inf")

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        super().on_train_epoch_start(trainer)
        self.train_progress_bar.set_description("Fitting")

    def get_metrics(self, trainer: Any, pl_module: Any) -> dict[str, Any]:
        history = self.supervisor.history
        return {name: value for name, value in history[-1].items() if name != "step"} if history else {}
