"""Whole commands on files that stay on disk, from their start to a finished report."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import torchreduce as tr
from benchmarks import contenders, measures
from benchmarks.data import Data
from benchmarks.large.files import cell_file, digit_shards, pixel_shards
from benchmarks.large.running import Outcome, killed_at, run_command
from benchmarks.rows import Row
from benchmarks.timing import timed

MILLION = 1_000_000
IDLE_ROWS = 20_000  # a run of so few needs little but its imports and kernels
CELL_STEPS = {"normalize": 10_000, "log1p": True, "top_features": 2000, "standardize": True}
LONG = 10 * MILLION
BRIEF = {"autoencoder": ["method.max_epochs=1"]}
# The method, the rows, and the cap in GB or the counts of processes.
CAPPED = [("umap", MILLION, 6), ("umap", LONG, 6), ("tsne", MILLION, 12), ("tsne", LONG, 12)]
CAPPED += [("pacmap", LONG, 12), ("pca", LONG, 3), ("ica", LONG, 3), ("autoencoder", LONG, 3)]
DIVIDED = [("umap", MILLION, (1, 2)), ("tsne", MILLION, (1, 2, 4)), ("umap", LONG, (1, 4))]
DIVIDED += [("pca", LONG, (1, 2)), ("ica", LONG, (1, 2))]


def large(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    jobs = {f"{name}, {n:,} × 50": partial(_digits, data, name, n, cap) for name, n, cap in CAPPED}
    jobs["cosine umap, 4,000,000 × 768"] = partial(_pixels, data, ["method=umap", "method.metric=cosine"])
    jobs["nmf, 4,000,000 × 768"] = partial(_pixels, data, ["method=nmf", "method.n_components=10"])
    jobs["pca, 1,000,000 cells × 20,000 genes"] = partial(_cells, data)
    jobs["apply, 10,000,000 × 50"] = partial(_applied, data)
    for name, job in jobs.items():
        if re.search(options.only, name):
            with _folder(data) as folder:
                cap, outcome, check = job(Path(folder), options)
            yield {"job": name, "cap, GB": cap} | _costs(outcome) | {"check": check}


def large_processes(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """Processes of one thread each. The memory is also given beyond that of a run on a few rows."""
    for name, n, worlds in DIVIDED:
        if not re.search(options.only, job := f"{name}, {n:,} × 50"):
            continue
        for world in worlds:
            with _folder(data) as folder:
                idle, full = (
                    run_command([*_words(data, name, rows), *_on(world)], Path(folder, str(rows)), threads=1)
                    for rows in (IDLE_ROWS, n)
                )
            row = {"job": job, "processes": world} | _costs(full)
            row["fit, seconds"] = full.scores["fit_seconds"]
            row["own beyond imports, GB"] = full.own - idle.own
            yield row | {"launcher, GB": full.launcher if world > 1 else None, "traffic, GB": full.sent}


def large_resume(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """UMAP of a million rows on two processes, which are killed, and then on three."""
    words = [*_words(data, "umap", MILLION), "checkpoint.every=1"]
    with _folder(data) as root:
        whole = run_command([*words, *_on(2)], Path(root, "whole"))
        wanted = _map_in(Path(root, "whole"))
        for stage, sign in (("search", "scratch/walking*.done"), ("layout", "last.ckpt")):
            killed_at(sign, [*words, *_on(2)], folder := Path(root, stage))
            resumed = run_command([f"resume={folder}", "trainer.devices=3"], folder)
            yield {
                "killed in the": stage,
                "seconds, unbroken": whole.seconds,
                "seconds, resumed": resumed.seconds,
                "greatest difference of the maps": float(abs(_map_in(folder) - wanted).max()),
            }


def _digits(
    data: Data, method: str, n: int, cap: int, folder: Path, options: Any
) -> tuple[int, Outcome, str]:
    outcome = run_command(_words(data, method, n), folder, cap, options.threads)
    if "search_recall" not in outcome.scores:
        return cap, outcome, _trust(outcome)
    x = np.asarray(tr.read(digit_shards(data, n), on_disk=True).values)
    return cap, outcome, f"recall {measures.recall(x, _map_in(folder), most_queries=2000):.3f}"


def _pixels(data: Data, words: list[str], folder: Path, options: Any) -> tuple[int, Outcome, str]:
    outcome = run_command([*_file(pixel_shards(data, 4 * MILLION)), *words], folder, 4, options.threads)
    return 4, outcome, _trust(outcome)


def _applied(data: Data, folder: Path, options: Any) -> tuple[int, Outcome, str]:
    """A PCA of a million rows."""
    run_command(_words(data, "pca", MILLION), folder / "fit")
    words = [*_words(data, "pca", LONG)[:-1], "task=apply", f"model={folder}/fit/model.pt"]
    outcome = run_command(words, folder / "applied", 3, options.threads)
    fitted = _map_in(folder / "fit")
    gap = abs(_map_in(folder / "applied")[: len(fitted)] - fitted).max()
    return 3, outcome, f"the fit's rows within {gap:.0e}"


def _cells(data: Data, folder: Path, options: Any) -> tuple[int, Outcome, str]:
    path = cell_file(data, MILLION)
    words = [*_file(path), "data.labels=type", "method=pca", "method.n_components=50"]
    words += [f"preprocess.{step}={value}" for step, value in CELL_STEPS.items()]
    outcome = run_command(words, folder / "stored", cap := 3, options.threads)
    run_command([*words, "data.on_disk=false"], folder / "loaded", threads=options.threads)
    stored, loaded = _map_in(folder / "stored"), _map_in(folder / "loaded")
    checks = [f"{outcome.read * 1e9 / path.stat().st_size:.1f} times the file read"]
    checks += [f"within {abs(stored - loaded).max() / abs(loaded).max():.0e} of the result in memory"]
    checks += [f"fitted in {outcome.scores['fit_seconds']:.1f} s"]
    if not options.alone:
        peer = timed(contenders.brisc_from_counts, str(path), "cpu", options.threads)
        checks += [f"brisc takes {peer.result:.1f} s once it has loaded them"]
    return cap, outcome, "; ".join(checks)


def _words(data: Data, method: str, n: int) -> list[str]:
    return [*_file(digit_shards(data, n)), "data.labels=digit", f"method={method}", *BRIEF.get(method, ())]


def _file(path: Path) -> list[str]:
    return [
        "data=file",
        f"data.path={path}",
        "data.on_disk=true",
        "output=parquet",
        "trainer.accelerator=cpu",
    ]


def _on(world: int) -> list[str]:
    return ["trainer=ddp", f"trainer.devices={world}"] * (world > 1)


def _folder(data: Data) -> tempfile.TemporaryDirectory[str]:
    """Beside the data, since the system's temporary folder may be in memory."""
    data.root.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=data.root.absolute())


def _map_in(folder: Path) -> np.ndarray:
    return pd.read_parquet(folder / "embedding.parquet").filter(regex=r"^z\d").to_numpy()


def _trust(outcome: Outcome) -> str:
    return f"trustworthiness {outcome.scores['trustworthiness']:.3f}"


def _costs(outcome: Outcome) -> Row:
    return {
        "seconds": outcome.seconds,
        "own, GB": outcome.own,
        "resident, GB": outcome.resident,
        "scratch, GB": outcome.scratch,
    }
