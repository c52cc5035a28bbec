"""The table of results at the end of `--multirun`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from torchreduce.training.errors import one_line
from torchreduce.training.processes.place import is_first_process
from torchreduce.training.run.lock import claimed

_folders: list[Path] = []  # of the sweep that this process runs, if it runs one
_claim = contextlib.ExitStack()
SHOWN = (
    "neighbour_recall",
    "trustworthiness",
    "knn_accuracy",
    "stress",
    "kl_divergence",
    "suggestion",
    "fit_seconds",
)


class NoteSweep(Callback):
    """Hydra's own end-of-sweep hook is skipped when a job fails, so `summarise` is called instead."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        if is_first_process():
            _claim.enter_context(claimed(folder))
        if (folder / "results.csv").exists():
            sys.exit(f"error: {folder} holds a finished sweep. Choose another run_dir.")
        _folders.append(folder)


@contextlib.contextmanager
def recording_failure(folder: Path) -> Iterator[None]:
    """One job's failure goes in the table, and the other jobs go on."""
    try:
        yield
    except Exception as error:
        if not is_first_process():
            raise
        (folder / "error.txt").write_text(one_line(error), encoding="utf-8")
        print(f"error: {one_line(error)}", file=sys.stderr)


def summarise() -> int:
    """Write and print the sweep's table. Gives the number of jobs that failed."""
    if not _folders or not is_first_process():
        return 0
    with _claim:
        return _tabulate(_folders.pop())


def _tabulate(folder: Path) -> int:
    import pandas as pd  # noqa: PLC0415  # these take seconds, which `--help` must not wait for

    from torchreduce.io.csv_output import write_csv  # noqa: PLC0415

    rows = []
    for job in sorted(
        (path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name)
    ):
        if (job / "metrics.json").exists():
            overrides = json.loads((job / "run.json").read_text(encoding="utf-8"))["overrides"]
            settings = dict(override.lstrip("+~").partition("=")[::2] for override in overrides)
            rows.append({"job": job.name} | settings | json.loads((job / "metrics.json").read_text()))
        else:
            failure = (
                (job / "error.txt").read_text(encoding="utf-8")
                if (job / "error.txt").exists()
                else "unfinished"
            )
            rows.append({"job": job.name, "error": failure})
    if not rows:
        return 0
    table = pd.DataFrame(rows).drop(columns="run_dir", errors="ignore")
    write_csv(table, folder / "results.csv")
    varied = [name for name in table if "." in name or name in ("method", "data", "seed")]
    print(
        table[["job", *varied, *(name for name in (*SHOWN, "error") if name in table)]].to_string(
            index=False, na_rep=""
        )
    )
    print(f"Results: {folder / 'results.csv'}")
    return int(table["error"].notna().sum()) if "error" in table else 0
