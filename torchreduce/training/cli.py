"""The entry point of `train.py` and of the `torchreduce` command."""

import atexit
import contextlib
import functools
import gc
import importlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from torchreduce.training import errors, sweep
from torchreduce.training.head_start import compiling_ahead
from torchreduce.training.processes.place import place_in_cluster
from torchreduce.training.run.streams import unbreakable_output
from torchreduce.training.settings.job import Job, plan_job
from torchreduce.training.settings.overrides import for_hydra

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package; a checkout keeps them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def train(job: Job) -> dict[str, Any]:
    """Do a job, on as many processes as its trainer asks for, and give its scores."""
    is_first = "torch" not in sys.modules
    with (
        compiling_ahead(job.config["method"]["_target_"])
        if is_first and not place_in_cluster()
        else contextlib.nullcontext()
    ):
        launch = _imported("processes.launch", is_first).launch
        return launch(functools.partial(_run_task, is_first), job)


def _run_task(is_first: bool, job: Job, *place: Any) -> dict[str, Any]:
    """Imported here, so that a process which only starts others does not wait for Lightning."""
    return _imported(f"tasks.{job.config['task']['name']}", is_first).run(job, *place)


def _imported(name: str, owns_process: bool) -> ModuleType:
    with _without_collection() if owns_process else contextlib.nullcontext():
        return importlib.import_module(f"torchreduce.training.{name}")


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Imports make millions of objects that last. Searching them for garbage takes seconds."""
    if not gc.get_freeze_count():  # before the imports' own handlers, so that it runs after them
        atexit.register(_mute_teardown)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _mute_teardown() -> None:
    """Triton would list its frozen objects as leaks, and collecting them would take a second."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@hydra.main(config_path=str(CONFIGS), config_name="train")
def _hydra_main(config: DictConfig) -> float:
    """Gives the score that Hydra's sweepers optimise."""
    context = HydraConfig.get()
    in_sweep = context.mode == RunMode.MULTIRUN
    folder = Path(context.runtime.output_dir)
    with sweep.recording_failure(folder) if in_sweep else errors.one_line_errors():
        sources = [Path(source.path) for source in context.runtime.config_sources if source.schema == "file"]
        job = plan_job(config, list(context.overrides.task), folder if in_sweep else None, sources)
        score = train(job).get(job.config["score"])
        return math.nan if score is None else float(score)
    return math.nan


def _has_data_limit() -> bool:
    return psutil.LINUX and psutil.Process().rlimit(psutil.RLIMIT_DATA)[0] != psutil.RLIM_INFINITY


def main() -> None:
    with unbreakable_output(), errors.one_line_errors():
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, not Hydra's printer
        # Arrow's own allocator reserves a gigabyte at once, which would count against the limit.
        if _has_data_limit():
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        sys.argv[1:] = for_hydra(sys.argv[1:])
        try:
            with hydra.utils.execution_whitelist("torchreduce.*"):
                _hydra_main()
        finally:
            failed = sweep.summarise()
    if failed:
        sys.exit(f"error: {failed} job(s) of the sweep failed.")
