"""From Hydra's config to a job: plain settings, a folder, and whether it continues an earlier run."""

import glob
import json
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchreduce.inputs.rules import NONE, POSITIVE, integer, one_of
from torchreduce.training.settings.trust import refuse_foreign_code

# What decides a fit's result. Where the data lies does not: its fingerprint is checked instead.
DECISIVE = ("task", "method", "preprocess", "data", "seed")
INCIDENTAL = ("data.path", "data.root", "data.download", "data.labels", "data.metadata", "method.verbose")
ADDED_SINCE_FORMAT_1 = {
    "cluster": {"min_cluster_size": None, "resolution": 1.0},
    "output": "csv",
    "qc": {},
    "report": {"features": []},
    "preprocess": {"normalize": None, "top_features": None},
}


@dataclass
class Job:
    config: dict[str, Any]
    folder: Path
    overrides: list[str]
    command: str
    resumes: bool = False


def plan_job(
    composed: DictConfig,
    overrides: list[str],
    sweep_folder: Path | None = None,
    config_folders: Sequence[Path] = (),
) -> Job:
    config = _plain(composed)
    folder = sweep_folder or Path(str(config["run_dir"])).expanduser()
    program = "python train.py" if Path(sys.argv[0]).name == "train.py" else "torchreduce"
    flags = [
        word
        for place, word in enumerate(sys.argv)
        if word.startswith(("--config-", "-cd")) or sys.argv[place - 1] in ("--config-dir", "-cd")
    ]
    command = " ".join(
        [program, *map(shlex.quote, [*flags, *(o for o in overrides if not o.startswith("run_dir="))])]
    )
    earlier = config["resume"] or _requeued_folder(folder, command)
    job = (
        _continue(Path(str(earlier)).expanduser(), config, overrides, config_folders)
        if earlier
        else Job(config, folder, overrides, command)
    )
    one_of("fit", "apply", "compare", "choose_k").check("task", job.config["task"]["name"])
    integer(0).check("seed", job.config["seed"])
    (NONE | integer(1)).check("checkpoint.every", job.config["checkpoint"]["every"])
    (NONE | POSITIVE).check("checkpoint.minutes", job.config["checkpoint"]["minutes"])
    data = job.config["data"]
    for name in {"path", "root"} & data.keys():  # so that the run can be resumed from another folder
        data[name] = (
            list(map(_absolute, data[name])) if isinstance(data[name], list) else _absolute(data[name])
        )
    if data.get("_target_", "").startswith("torchreduce."):
        for path in data["path"] if isinstance(data.get("path"), list) else [data.get("path")]:
            if isinstance(path, str) and not (os.path.exists(path) or glob.glob(path, recursive=True)):
                raise FileNotFoundError(f"data.path: there is no file {path}.")
    for name in {"labels", "metadata"} & job.config["data"].keys():
        given = job.config["data"][name]
        job.config["data"][name] = (
            list(map(_absolute_if_file, given)) if isinstance(given, list) else _absolute_if_file(given)
        )
    return job


def decisive_settings(config: dict[str, Any]) -> dict[str, Any]:
    settings = flattened({name: config[name] for name in DECISIVE})
    return {name: value for name, value in settings.items() if name not in INCIDENTAL}


def changes(before: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
    names = [name for name in sorted(before.keys() | now.keys()) if before.get(name) != now.get(name)]
    return {name: f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in names}


def refuse_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    """How the data is read may change, as long as its fingerprint does not."""
    if changed := [words for name, words in changes(before, now).items() if not name.startswith("data.")]:
        raise ValueError(f"Cannot resume with other settings: {', '.join(changed[:3])}.")


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= (
            flattened(value, f"{prefix}{name}.")
            if isinstance(value, dict) and value
            else {f"{prefix}{name}": value}
        )
    return flat


def _absolute(name: Any) -> Any:
    return os.path.abspath(os.path.expanduser(name)) if isinstance(name, str) else name


def _absolute_if_file(name: Any) -> Any:
    return (
        os.path.abspath(name)
        if isinstance(name, str) and Path(name).suffix and Path(name).is_file()
        else name
    )


def _plain(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def refuse_finished(folder: Path) -> None:
    if (folder / "metrics.json").exists():
        raise ValueError(f"The run in {folder} is finished, so there is nothing to resume.")


def _continue(
    folder: Path, given: dict[str, Any], overrides: list[str], config_folders: Sequence[Path]
) -> Job:
    """The saved settings, with what the command line says anew."""
    if not (folder / "run.json").is_file():
        raise FileNotFoundError(f"Cannot resume: {folder} is not the folder of a run.")
    refuse_finished(folder)
    saved: Any = OmegaConf.load(folder / "config.yaml")
    refuse_foreign_code(OmegaConf.to_container(saved), given, config_folders)
    saved = OmegaConf.merge(ADDED_SINCE_FORMAT_1, saved)
    before = decisive_settings(_plain(saved))
    keys = [override.lstrip("+~").partition("=")[0] for override in overrides]
    for key in DECISIVE if "experiment" in keys else keys:
        if key not in ("resume", "run_dir"):
            OmegaConf.update(saved, key, OmegaConf.select(OmegaConf.create(given), key), merge=False)
    refuse_changes(before, decisive_settings(_plain(saved)))
    record = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    return Job(_plain(saved), folder, record["overrides"], record["command"], resumes=True)


def _requeued_folder(folder: Path, command: str) -> Path | None:
    """SLURM runs the same script again, and each command must find the run that it left unfinished."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
        return None
    for path in (folder / "run.json", *sorted(folder.parent.glob("*/run.json"))):
        if path.exists() and not path.with_name("metrics.json").exists():
            record = json.loads(path.read_text(encoding="utf-8"))
            if (record.get("slurm_job"), record.get("command")) == (os.environ.get("SLURM_JOB_ID"), command):
                return path.parent
    return None
