"""Sending a run's config, curves, scores and figures to the chosen logger."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import matplotlib.image

from torchreduce.inputs.rules import one_of
from torchreduce.io.parts import optional
from torchreduce.training.settings.job import flattened


class Tracker:
    """Does nothing until it is opened, and so nothing on any process but the first."""

    def __init__(self, settings: dict[str, Any], folder: Path, writes: bool) -> None:
        self.settings = dict(settings)
        self.folder = folder
        self.name = settings["name"]
        one_of("csv", "tensorboard", "mlflow", "wandb").check("logger.name", self.name)
        if urlsplit(settings.get("tracking_uri") or "").password:
            raise ValueError(
                "logger.tracking_uri holds a password, which would be saved with the run and shown in its "
                "report. Set MLFLOW_TRACKING_URI instead."
            )
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if self.name != "csv" and writes:
            optional(self.name, self.name)
        self.logger: Any = None
        self.last_step = 0

    def open(
        self, config: dict[str, Any], earlier: dict[str, str] | None, history: list[dict[str, float]]
    ) -> dict[str, str]:
        """Start a tracked run, or go on with the `earlier` one. Gives what to pass as `earlier` next time."""
        run_id = earlier["id"] if earlier and earlier["logger"] == self.name else None
        self.logger = self._build(run_id)
        if run_id is None or self.name == "csv":  # Lightning's CSV logger starts its file afresh
            self.logger.log_hyperparams({name: _simple(value) for name, value in flattened(config).items()})
            for row in history:
                self.log(row)
        self.last_step = int(history[-1]["step"]) if history else 0
        self.logger.save()
        return {
            "logger": self.name,
            "id": str(self.logger.experiment.id if self.name == "wandb" else self.logger.version),
        }

    def log(self, row: dict[str, float]) -> None:
        self.last_step = int(row["step"])
        if self.logger:
            with self._outlasting_faults():
                self.logger.log_metrics(
                    {name: value for name, value in row.items() if name != "step"}, self.last_step
                )

    def log_results(self, scores: dict[str, Any], figures: list[Path]) -> None:
        numbers = {
            f"final/{name}": float(value) for name, value in scores.items() if isinstance(value, int | float)
        }
        self.log(numbers | {"step": self.last_step})
        for figure in figures:
            with self._outlasting_faults():
                log_figure(self.logger, f"figures/{figure.stem}", figure, self.last_step)

    @contextlib.contextmanager
    def _outlasting_faults(self) -> Iterator[None]:
        """A tracking server that goes away must not take the fit with it."""
        try:
            yield
        except Exception as error:  # each logger has its own; its text may hold the server's password
            message = f"The {self.name} logger failed ({type(error).__name__}), so its record is incomplete."
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def flush(self) -> None:
        if self.logger:
            with self._outlasting_faults():
                self.logger.save()

    def close(self, status: str) -> None:
        if self.logger:
            with self._outlasting_faults():
                self.logger.finalize(status)
            if self.name == "wandb":  # or the next job of a sweep would join this run
                self.logger.experiment.finish(int(status != "success"))

    def _build(self, run_id: str | None) -> Any:
        from lightning.pytorch import loggers  # noqa: PLC0415  # slow to import

        options = {name: value for name, value in self.settings.items() if name != "name"}
        title = (
            self.folder.name
            if not self.folder.name.isdigit()
            else f"{self.folder.parent.name}/{self.folder.name}"
        )
        if self.name == "csv":
            (self.folder / "logs" / "metrics.csv").unlink(missing_ok=True)
            (self.folder / "logs" / "hparams.yaml").unlink(missing_ok=True)
            return loggers.CSVLogger(self.folder, "logs", "", **options)
        if self.name == "tensorboard":
            return loggers.TensorBoardLogger(self.folder, "logs", "", **options)
        if self.name == "wandb":
            return loggers.WandbLogger(title, self.folder, id=run_id, **options)
        # Read here and not in the config, which is saved and logged: it may hold a password.
        options["tracking_uri"] = options["tracking_uri"] or os.environ.get("MLFLOW_TRACKING_URI")
        if not options["tracking_uri"]:  # beside the runs, so that they can be compared
            store = self.folder.resolve().parent
            options |= {
                "tracking_uri": f"sqlite:///{store / 'mlflow.db'}",
                "artifact_location": (store / "mlartifacts").as_uri(),
            }
        return loggers.MLFlowLogger(run_name=title, run_id=run_id, **options)


def log_figure(logger: Any, name: str, png: Path, step: int) -> bool:
    """Whether this Lightning logger takes pictures. MLflow files one under the folder of its `name`."""
    kinds = {kind.__name__ for kind in type(logger).__mro__}  # by name, since Lightning is slow to import
    if "TensorBoardLogger" in kinds:
        logger.experiment.add_image(name, matplotlib.image.imread(png)[..., :3], step, dataformats="HWC")
    elif "MLFlowLogger" in kinds:
        logger.experiment.log_artifact(logger.run_id, str(png), name.rpartition("/")[0])
    elif "WandbLogger" in kinds:
        logger.log_image(name, [matplotlib.image.imread(png)[..., :3] * 255], step)
    else:
        return False
    return True


def _simple(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else str(value)
