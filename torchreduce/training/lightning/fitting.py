"""Fitting one method to a run's data through Lightning."""

import contextlib
import itertools
import logging
import signal
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from torchreduce.core.chain import Chain
from torchreduce.core.reducer import Reducer
from torchreduce.core.saving import describe, rebuild
from torchreduce.core.solver import Problem, Solver
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.runtime.devices import on_best_device
from torchreduce.runtime.precision import full_precision, repeatable_convolutions, trains_in_bfloat16
from torchreduce.runtime.progress import Progress
from torchreduce.training.lightning.checkpoints import AtomicCheckpoints, Supervisor
from torchreduce.training.lightning.modules import NetworkModule, SolverModule
from torchreduce.training.run.preprocessing import after_step, fit_steps
from torchreduce.training.run.run import Run
from torchreduce.training.run.shared_search import SharedSearch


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
    def prepare(
        cls,
        run: Run,
        method: Reducer,
        earlier: dict[str, Any] | None = None,
        search: SharedSearch | None = None,
    ) -> "Fit":
        """All that can go wrong with the settings or the data goes wrong here, before anything is written."""
        started, x = time.monotonic(), run.table.named()
        method.check_parameters()
        if earlier:
            steps = [rebuild(step, {}).to(run.device) for step in earlier["steps"]]
            for step in steps:
                x = after_step(step, x)
        else:
            steps, x = fit_steps(run, method)

        def set_up(device: torch.device) -> tuple[Problem, Solver]:
            problem = method.check_input(x, run.shard, device, y=run.table.labels)
            if steps:  # the chain's first step checks the columns
                problem.learned["column_names_"] = None
            return problem, method.solver_for(problem)

        problem, solver = on_best_device(set_up, run.wanted_device)
        spared = search.supply(method, problem) if search else 0
        if earlier:
            solver.load_state_dict(earlier["solver"])
        return cls(run, method, steps, problem, solver, earlier, time.monotonic() - started + spared)

    @property
    def model(self) -> Any:
        """What takes raw rows."""
        return Chain(*self.steps, self.method) if self.steps else self.method

    def train(self, checkpoint: Path) -> None:
        supervisor = Supervisor(self.run, checkpoint, [describe(step) for step in self.steps], self.earlier)
        if not self.solver.done:
            with self.problem.naming():
                self._drive(supervisor, checkpoint)
        started = time.monotonic()
        self.method.finish(self.problem, self.solver)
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
        with (
            warnings.catch_warnings(),
            full_precision(grad=True),
            repeatable_convolutions(self.problem.device),
        ):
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
        device, several = self.problem.device, run.shard.world > 1
        on_gpu = device.type == "cuda"
        if options["precision"] == "auto":
            mixed = trains_in_bfloat16(getattr(self.method, "mixed_precision", False), device)
            options["precision"] = "bf16-mixed" if mixed else "32-true"
        elif options["precision"] not in ("32-true", "bf16-mixed", "16-mixed"):
            raise ValueError("trainer.precision must be auto, 32-true, bf16-mixed or 16-mixed.")
        if not isinstance(self.solver, NetworkSolver):  # it has no gradients to scale or clip
            options |= {"precision": "32-true", "gradient_clip_val": None, "gradient_clip_algorithm": None}
        shows_progress = options.pop("enable_progress_bar") and run.writes
        if options.get("accumulate_grad_batches", 1) != 1:
            raise ValueError("trainer.accumulate_grad_batches is not supported. Raise method.batch_size.")
        options |= {
            "accelerator": "cuda" if on_gpu else "cpu",
            "strategy": DDPStrategy(broadcast_buffers=False) if several else "auto",
        }
        options["devices"] = [device.index] if on_gpu else 1
        options["num_nodes"] = run.shard.world
        return Trainer(
            max_epochs=-1,
            logger=False,  # the run's tracker outlives the trainer
            callbacks=[supervisor, _ShowProgress(type(self.method).__name__, supervisor, shows_progress)],
            enable_progress_bar=False,
            plugins=[AtomicCheckpoints(), _OneProcessToANode() if several else LightningEnvironment()],
            enable_checkpointing=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **options,
        )


class _OneProcessToANode(TorchElasticEnvironment):
    """Lightning needs equally many processes on every node, so each is shown to it as a node of its own."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()


class _ShowProgress(Callback):
    def __init__(self, title: str, supervisor: Supervisor, shown: bool) -> None:
        self.title, self.history, self.shown = title, supervisor.history, shown
        self.cleanup = contextlib.ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        progress = Progress(f"Fitting {self.title}", module.most_steps, self.shown, trainer.global_step)
        self.progress = self.cleanup.enter_context(progress)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        latest = self.history[-1] if self.history else {}
        self.progress.advance(
            lambda: {name: latest[name] for name in latest if name != "step"}, module.solver.done
        )

    def on_train_end(self, *_: Any) -> None:
        self.cleanup.close()

    def on_exception(self, *_: Any) -> None:
        self.cleanup.close()
