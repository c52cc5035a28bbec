"""Fitting one method to a run's data through Lightning."""

import contextlib
import logging
import signal
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from torchreduce.core.chain import Chain, needed_by
from torchreduce.core.reducer import Reducer
from torchreduce.core.saving import describe
from torchreduce.core.solver import Problem, Solver
from torchreduce.inputs.rules import NONE, one_of
from torchreduce.runtime.devices import on_best_device
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.stages import pieces_of
from torchreduce.training.lightning.checkpoints import AtomicCheckpoints, Supervisor
from torchreduce.training.lightning.modules import SolverModule
from torchreduce.training.run.preprocessing import fit_steps
from torchreduce.training.run.run import Run
from torchreduce.training.run.shared_search import SharedSearch

WRITTEN_CELLS = 2**21
GRADIENT_OPTIONS = ("precision", "gradient_clip_val", "gradient_clip_algorithm")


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
        started = time.monotonic()
        method.check_parameters()
        with run.showing_progress("Preparing the data") if run.survey else contextlib.nullcontext():
            steps, x = fit_steps(run, method, earlier["steps"] if earlier else None)

        def set_up(device: torch.device) -> tuple[Problem, Solver]:
            side = {"y": run.table.labels} | run.side_inputs_of(method)
            with run.showing_progress("Preparing the data") if run.survey else contextlib.nullcontext():
                problem = method.check_input(x, run.shard, device, **side)
            if steps:  # the chain's first step checks the columns
                problem.learned["column_names_"] = None
            return problem, method.solver_for(problem)

        problem, solver = on_best_device(set_up, run.wanted_device)
        trainer = run.config["trainer"]
        one_of("auto", "32-true", "bf16-mixed", "16-mixed").check("trainer.precision", trainer["precision"])
        (NONE | one_of("norm", "value")).check(
            "trainer.gradient_clip_algorithm", trainer.get("gradient_clip_algorithm")
        )
        solver.set_gradient_options(*map(trainer.get, GRADIENT_OPTIONS))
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

    def own_positions(self) -> Iterator[tuple[slice, np.ndarray]]:
        """This process's share of them, a range at a time."""
        n = len(self.problem.rows)
        for rows in pieces_of(self.run.shard.share(n), n, max(1, WRITTEN_CELLS // self.method.n_components_)):
            yield rows, self.method.training_positions(self.problem, rows).cpu().numpy()

    def sample_positions(self) -> np.ndarray:
        """Of the survey's sample, once that is the run's table."""
        assert self.run.survey
        if hasattr(self.method.tensors, "embedding_"):
            return self.method.tensors.embedding_.cpu().numpy()[self.run.survey.rows]
        return self.model.transform(self.run.table.named(), **needed_by(self.model, self.run.table.side))

    def _drive(self, supervisor: Supervisor, checkpoint: Path) -> None:
        title = f"Fitting {type(self.method).__name__}"
        steps_taken = self.earlier["step"] if self.earlier else 0
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        with (
            warnings.catch_warnings(),
            full_precision(grad=True),
            self.run.showing_progress(title, self.solver.most_steps, steps_taken) as supervisor.progress,
        ):
            # Lightning's advice on loaders and epochs does not apply to a solver.
            warnings.filterwarnings("ignore", module="lightning")
            trainer = self._trainer(supervisor)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                trainer.fit(SolverModule(self.solver), ckpt_path=checkpoint if self.earlier else None)
            finally:
                signal.signal(signal.SIGTERM, on_sigterm)
            if not self.solver.done:
                supervisor.save(trainer)
                raise ValueError(
                    f"The trainer's limit ended the fit early. "
                    f"Continue with resume={self.run.folder} and no limit."
                )

    def _trainer(self, supervisor: Supervisor) -> Trainer:
        run = self.run
        options = dict(self.run.config["trainer"])
        device = self.problem.device
        several = run.shard.world > 1
        on_gpu = device.type == "cuda"
        for name in (*GRADIENT_OPTIONS, "enable_progress_bar"):  # the solver and the supervisor see to these
            options.pop(name, None)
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
            callbacks=[supervisor],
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
