"""When checkpoints are written, what they hold, and what a resumed run checks them against."""

import signal
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from torchreduce.core.saving import FORMAT_VERSION, check_format
from torchreduce.io.files import read_tensors, write_tensors
from torchreduce.io.fingerprint import earlier_fingerprints
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.progress import Progress
from torchreduce.training.run.run import Run
from torchreduce.training.settings.job import changes, decisive_settings, refuse_changes

KEY = "torchreduce"
_KIND = "a torchreduce checkpoint"


def read_state(path: Path) -> dict[str, Any]:
    """Our part of a checkpoint."""
    saved = read_tensors(path, _KIND)
    state = saved.get(KEY) if isinstance(saved, dict) else None
    return check_format(state, path, _KIND) | {"step": saved["global_step"]}


def state_to_resume(run: Run) -> dict[str, Any] | None:
    """None for a new run, or for one that was cut off before its first checkpoint."""
    path = run.folder / "last.ckpt"
    if not run.shard.from_first(run.job.resumes and path.exists()):
        return None
    state = read_state(path)
    refuse_changes(state["settings"], decisive_settings(run.config))
    if state["fingerprint"] != run.fingerprint and state["fingerprint"] not in earlier_fingerprints(
        run.table
    ):
        changed = changes(state["settings"], decisive_settings(run.config))
        raise ValueError(
            f"Cannot resume: the data has changed. Its fingerprint was {state['fingerprint']} and is now "
            f"{run.fingerprint}. {', '.join(changed.values())}"
        )
    return state


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_tensors(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_tensors(path, _KIND)


class Supervisor(Callback):
    """After each step: log, and write a checkpoint if it is due, the fit is done or a signal has come."""

    progress: Progress

    def __init__(
        self, run: Run, path: Path, steps: list[dict[str, Any]], earlier: dict[str, Any] | None
    ) -> None:
        self.run = run
        self.path = path
        self.steps = steps
        self.history: list[dict[str, float]] = earlier["history"] if earlier else []
        self.seconds: float = earlier["seconds"] if earlier else 0.0
        self.logs = path.parent == run.folder

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # In place of Lightning's handler, which may stop the processes at different steps.
        signal.signal(signal.SIGTERM, self.run.note_signal)
        self._saved_at = self._ticked_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        now = time.monotonic()
        step = trainer.global_step
        done = module.solver.done
        self.seconds += now - self._ticked_at
        if done or step == 1 or step % module.solver.log_every == 0:
            with full_precision():
                self.history.append(
                    {"step": step} | {name: float(v) for name, v in module.solver.progress().items()}
                )
            if self.logs:
                self.run.tracker.log(self.history[-1])
        latest = self.history[-1] if self.history else {}
        self.progress.advance(lambda: {name: latest[name] for name in latest if name != "step"}, done)
        every, minutes = (self.run.config["checkpoint"][name] for name in ("every", "minutes"))
        due = bool(minutes and now - self._saved_at > 60 * minutes)
        stop = self.run.signal
        if self.run.shard.world > 1:
            due, stop = self.run.shard.max(torch.tensor([due, stop], device=self.run.device)).tolist()
        if done or due or stop or (every and step % every == 0):
            self.save(trainer)
        if stop:
            self.run.stop(stop)
        trainer.should_stop |= done
        self._ticked_at = time.monotonic()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):  # Lightning would turn it into a silent failure
            signal.signal(signal.SIGINT, signal.default_int_handler)
            raise exception

    def save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self.run.tracker.flush()
        self._saved_at = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = {
            "format_version": FORMAT_VERSION,
            "settings": decisive_settings(self.run.config),
            "fingerprint": self.run.fingerprint,
            "steps": self.steps,
            "solver": module.solver.state_dict(),
            "history": self.history,
            "seconds": self.seconds,
        }
