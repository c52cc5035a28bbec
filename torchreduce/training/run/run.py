"""A run: its data, its folder, its tracker, and putting its results in place."""

import contextlib
import dataclasses
import importlib.metadata
import json
import math
import os
import platform
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import pandas as pd
import torch
from omegaconf import OmegaConf

from torchreduce import __version__
from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.side_inputs import SideInput
from torchreduce.data.file import File
from torchreduce.data.modules import table_of
from torchreduce.inputs.pair_matrices import refuse_likely_dissimilarities
from torchreduce.inputs.rules import Rule, one_of
from torchreduce.io.csv_output import write_csv
from torchreduce.io.files import atomic_path
from torchreduce.io.fingerprint import fingerprint
from torchreduce.io.outputs.h5ad import check_writable, held_by_h5ad
from torchreduce.io.outputs.results import FORMS
from torchreduce.io.parts import optional
from torchreduce.io.table import Table
from torchreduce.report.page.html import shown
from torchreduce.report.page.points import Points, places_of_features
from torchreduce.report.report import Report
from torchreduce.report.verdict import dominance_words
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.scratch import Scratch
from torchreduce.runtime.shard import Shard
from torchreduce.training.errors import Stopped
from torchreduce.training.run.lock import claimed
from torchreduce.training.run.quality_control import without_poor_rows
from torchreduce.training.run.requeue import requeue
from torchreduce.training.run.scratch_folder import SCRATCH, prepare_scratch
from torchreduce.training.run.side_columns import SideColumns
from torchreduce.training.run.streams import unbreakable_output
from torchreduce.training.run.survey import Survey, surveyed
from torchreduce.training.run.tracking import Tracker
from torchreduce.training.settings.job import Job, decisive_settings, refuse_finished
from torchreduce.training.settings.trust import built

OUTPUTS = (
    "report.html",
    *(f"embedding.{form}" for form in FORMS),
    "model.pt",
    *(f"{name}.{form}" for name in ("components", "clusters", "predictions") for form in ("csv", "parquet")),
    "removed.csv",
    "choice.csv",
    "comparison.csv",
    "figures",
    "metrics.json",
    "last.ckpt",
)
PACKAGES = ("torch", "lightning", "numpy", "scipy", "numba", "scikit-learn", "hydra-core")


class Run:
    """As a context, it collects warnings for the report and closes the tracker. One process writes."""

    table: Table
    fingerprint: str
    data_name: str  # for titles
    removed: pd.DataFrame | None = None  # the rows that quality control left out
    survey: Survey | None = None  # of a table that stays on disk

    def __init__(self, job: Job, shard: Shard, device: torch.device) -> None:
        self.job = job
        self.config = job.config
        self.shard = shard
        self.device = device
        # As the library's `device`: under "auto", work that is too large for the GPU goes to the CPU.
        is_free = (
            shard.world == 1 and device.type == "cuda" and self.config["trainer"]["accelerator"] == "auto"
        )
        self.wanted_device: str | torch.device = "auto" if is_free else device
        self.writes = shard.rank == 0
        self.folder = shard.from_first(job.folder)  # a default name holds each process's own time
        self.warnings: list[str] = []
        self.escaped_texts: list[str] = []  # in the rows' files, if those are written in parts
        self.signal = 0  # the number of one that has asked the job to stop
        self._cleanup = contextlib.ExitStack()
        self.tracker = Tracker(self.config["logger"], self.folder, self.writes)
        self._has_folder = False
        one_of(*FORMS).check("output", self.config["output"])
        if self.config["output"] == "h5ad":
            optional("anndata", "h5ad")

    def __enter__(self) -> Self:
        # Refuse a folder that is in use before reading any data.
        if self.writes and (self.folder / "run.json").exists():
            try:
                self._claim_folder()
            except BaseException:
                self._cleanup.close()
                raise
        elif self.writes:
            self._refuse_to_overwrite()
        self._cleanup.enter_context(unbreakable_output())
        self._cleanup.enter_context(warnings.catch_warnings())
        warnings.showwarning = self._note_warning
        if hasattr(signal, "SIGUSR1"):  # SLURM's notice waits for a step of the fit; it must not kill the job
            self._cleanup.callback(
                signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, self.note_signal)
            )
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        with self._cleanup:
            self.tracker.close("success" if kind is None else "failed")

    def note_signal(self, number: int, _: Any) -> None:
        self.signal = number

    def stop(self, number: int) -> NoReturn:
        """End the job for that signal. All that it needs in order to go on must be on disk."""
        if number != signal.SIGTERM and self.writes:
            requeue()
        raise Stopped(number, str(self.folder))

    def showing_progress(self, title: str, total: int | None = None, done: int = 0) -> Any:
        is_shown = bool(self.config["trainer"]["enable_progress_bar"] and self.writes)
        return showing_progress(title, is_shown, total, done)

    def say(self, text: str) -> None:
        if self.writes:
            print(text, flush=True)

    def note(self, text: str) -> None:
        """Say something of the data, and keep it for the report."""
        if text not in self.table.notes:
            self.table.notes.append(text)
            self.say(text)

    def side_inputs_of(self, method: Reducer) -> dict[str, Any]:
        """Those of the side inputs that were read which `method` takes."""
        return {name: frame for name, frame in self.table.side.items() if name in method.side_inputs}

    def read_data(
        self,
        is_pair_matrix: bool,
        wanted_columns: list[str] | None = None,
        text_columns: Sequence[str] = (),
        side_inputs: Mapping[str, SideInput] | None = None,
    ) -> Table:
        """A key of `data` that has the name of one of `side_inputs` names that input's columns."""
        self._side = side = SideColumns(self.config["data"], side_inputs or {})
        module = built(side.other_settings)
        if isinstance(module, File):
            module.options.is_pair_matrix = is_pair_matrix
            module.options.wanted_columns = wanted_columns
            module.options.categorical += text_columns
            side.keep_out_of_features(module.options)
            module.options.prefers_disk = (
                not self._needs_loaded_table and self.config["cluster"]["method"] != "leiden"
            )
            if self.job.resumes:  # the two ways have different fingerprints
                module.options.on_disk = module.options.on_disk is True
        if int(os.environ.get("LOCAL_RANK", "0")) == 0:
            module.prepare_data()
        self.shard.wait_for_all()
        table, self.removed = without_poor_rows(side.moved_aside(table_of(module)), self.config["qc"])
        self.table, self.labels_of_all_rows = table, table.labels
        if self.shard.from_first(table.is_on_disk) != table.is_on_disk:
            raise ValueError("Only some of the processes have room to load the data. Set data.on_disk=true.")
        if table.is_on_disk:
            self._survey()
        table.notes.insert(0, table.summary(self.survey and self.survey.missing_cells))
        self.data_name = getattr(module, "title", type(module).__name__)
        wanted = self.config["report"]["features"]
        Rule("a list of names", lambda names: isinstance(names, list)).check("report.features", wanted)
        places_of_features(table, wanted)
        self.fingerprint = self.survey.fingerprint if self.survey else fingerprint(table)
        if self.shard.from_first(self.fingerprint) != self.fingerprint:
            raise ValueError(
                "The processes read different data. Seed the data module, and give every node the same files."
            )
        self.say("\n".join(table.notes))
        if self.writes and self._writes_h5ad:
            check_writable(table, self.folder)
        return table

    def settings_for_new_rows(self) -> dict[str, Any]:
        """What `task=apply` takes over, unless it is told otherwise."""
        return {"data": self._side.as_settings(), "qc": dict(self.config["qc"])}

    def _survey(self) -> None:
        if self._needs_loaded_table:
            setting = "output=h5ad" if self._writes_h5ad else f"task={self.config['task']['name']}"
            way_out = "output=parquet or " * self._writes_h5ad
            raise ValueError(
                f"{setting} needs the table in memory, and this one stays on disk, by data.on_disk or "
                f"because it would not fit. Use {way_out}data.subset."
            )
        self.config["data"]["on_disk"] = True  # for a later attempt
        with self.showing_progress("Looking over the data"):
            self.survey = surveyed(self.table, self.config["seed"], self.shard)

    def turn_to_sample(self) -> None:
        """From here on, the survey's sample is the table of the first process."""
        assert self.survey
        if (sample := self.survey.sample) is not None:
            total, self.table = len(self.table), dataclasses.replace(sample, notes=self.table.notes)
            if len(sample) < total:
                self.table.notes.append(
                    f"The scores, the figures and this page are of {len(sample):,} random rows of the "
                    f"{total:,}, and the clusters were found among those. The files have every row."
                )

    def read_data_for(self, method: Reducer) -> Table:
        table = self.read_data(takes_pair_matrix(method), side_inputs=method.side_inputs)
        if table.is_pair_matrix and method.get_params().get("metric") == "euclidean":
            method.set_params(metric="precomputed")
        if method.get_params().get("metric", "precomputed") != "precomputed":
            refuse_likely_dissimilarities(table.named())  # here, since a PCA step would hide it
        return table

    def begin(self, history: list[dict[str, float]] | None = None) -> None:
        """Make the folder, once it is clear that the job can run."""
        if self.writes:
            self._record(history)
        if self.writes and self.survey:
            prepare_scratch(self.folder, self.fingerprint, decisive_settings(self.config))
        self.shard.wait_for_all()
        if self.survey:
            self.shard = self.shard.with_scratch(Scratch(self.folder / SCRATCH, self))

    def _record(self, history: list[dict[str, float]] | None) -> None:
        self._claim_folder()
        path = self.folder / "run.json"
        earlier = json.loads(path.read_text(encoding="utf-8")) if self.job.resumes else {}
        record = {
            "command": self.job.command,
            "overrides": self.job.overrides,
            "seed": self.config["seed"],
            "data_fingerprint": self.fingerprint,
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "processes": self.shard.world,
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "versions": {"torchreduce": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in PACKAGES},
        }
        # Without a fit there are no curves, and CSV logs would only repeat the run's other files.
        if self.config["task"]["name"] in ("fit", "compare") or self.tracker.name != "csv":
            record["tracked_as"] = self.tracker.open(
                self.config | {"run": dict(record)}, earlier.get("tracked_as"), history or []
            )
        with atomic_path(self.folder / "config.yaml") as draft:
            OmegaConf.save(self.config | {"run_dir": str(self.folder)}, draft)
        _write_json(record, path)

    def report(self, title: str) -> Report:
        points = Points(self.table, features=self.config["report"]["features"])
        return Report(title, points, self.job.command, [*self.table.notes], warnings=self.warnings)

    def finish(
        self,
        report: Report,
        scores: dict[str, Any],
        write: Callable[[Path], object],
        kept: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Make the results aside, then move them in. `metrics.json` comes last, and marks the end.

        `kept` says what the saved models hold of the data, if there are any.
        """
        report.notes = [*report.notes, disclosure := self._disclosure(report, kept)]
        scores = {
            name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in scores.items()
        }
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".results-") as draft:
            write(Path(draft))
            if self.removed is not None:
                write_csv(self.removed, Path(draft) / "removed.csv")
            report.write(Path(draft))
            self.tracker.log_results(scores, sorted(Path(draft).glob("figures/*.png")))
            for result in Path(draft).iterdir():
                # A run that was cut off at this point may have left a folder of this name.
                shutil.rmtree(self.folder / result.name, ignore_errors=True)
                result.replace(self.folder / result.name)
        _write_json(scores, self.folder / "metrics.json")
        if self.shard.scratch:
            self.shard.scratch.remove()
        self.say(
            ", ".join(f"{name} {shown(value)}" for name, value in report.scores.items()) or report.summary
        )
        if report.dominant_columns:
            self.say(f"Do not trust {dominance_words(report.dominant_columns)}")
        self.say(disclosure)
        self.say(f"Results are in {self.folder}:")
        self.say(
            "\n".join(
                f"  {self.folder / name}"
                for name in (*OUTPUTS, "config.yaml")
                if (self.folder / name).exists()
            )
        )
        return scores

    def _disclosure(self, report: Report, kept: Sequence[str] | None) -> str:
        """What someone who is sent the results would learn of the data."""
        page = ", ".join(report.held)
        has_rows = any("training row" in words or words == "the map" for words in kept or ())
        rows = [] if has_rows else ["no row"]
        model = ", ".join([*rows, *dict.fromkeys(kept or ()), "and the columns' names and summaries"])
        files = [f"report.html holds {page}"]
        files += [f"model.pt holds {model}"] if kept is not None else []
        files += [f"embedding.h5ad holds {held_by_h5ad(self.table)}"] if self._writes_h5ad else []
        return f"Of the data, {'; '.join(files)}."

    @property
    def _needs_loaded_table(self) -> bool:
        return self._writes_h5ad or self.config["task"]["name"] not in ("fit", "apply")

    @property
    def _writes_h5ad(self) -> bool:
        return self.config["output"] == "h5ad" and self.config["task"]["name"] != "choose_k"

    def _claim_folder(self) -> None:
        """Look again once the folder is ours: another run may have used it in the meantime."""
        if not self._has_folder:
            self._cleanup.enter_context(claimed(self.folder))
            self._has_folder = True
            refuse_finished(self.folder) if self.job.resumes else self._refuse_to_overwrite()

    def _refuse_to_overwrite(self) -> None:
        ours = (self.folder / "run.json").exists()  # an attempt that left no result may be replaced
        names = (*OUTPUTS, "methods", *(() if ours else ("config.yaml", "logs")))
        if taken := [name for name in names if (self.folder / name).exists()]:
            way_out = f", or continue it with resume={self.folder}" if taken == ["last.ckpt"] else ""
            raise FileExistsError(f"{self.folder} already holds {taken[0]}. Choose another run_dir{way_out}.")

    def _note_warning(self, message: Any, category: type, filename: str, *_: Any, **__: Any) -> None:
        is_ours = Path(__file__).parents[2] in Path(filename).parents and not issubclass(
            category, DeprecationWarning | FutureWarning
        )
        if self.writes and str(message) not in self.warnings:
            print(f"warning: {message}", file=sys.stderr)
            self.warnings += [str(message)] if is_ours else []


def _write_json(content: dict[str, Any], path: Path) -> None:
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
