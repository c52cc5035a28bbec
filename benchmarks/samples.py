"""Several samples, new rows and the overall layout: each beside its peers, or beside the plain fit."""

import argparse
import importlib
import importlib.util
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import torchreduce as tr
from benchmarks import measures, synthetic
from benchmarks.data import SENTENCES, Data
from benchmarks.large.running import run_command
from benchmarks.rows import Row

SHARED = SENTENCES.parent
ROUNDS = 3
SECTIONS = "python utils net javascript admin games sound graphics lisp gnome"


def harmony(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    peers = [] if options.alone else [peer for peer in PEERS if importlib.util.find_spec(peer)]
    for job, (x, batch, labels) in _batched_tables(data).items():
        for name in ("torchreduce", *peers):
            seconds, z = _timed(PEERS.get(name, _ours)(x, batch, options))
            quality = {
                "mixing": measures.mixing(z, batch),
                "purity": labels is not None and measures.purity(z, labels),
            }
            yield {"job": job, "contender": name, "seconds": seconds} | {
                k: v or None for k, v in quality.items()
            }


def harmony_large(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """The whole command, from a file that stays on disk, under a cap of 4 GB."""
    x, batch, kind = synthetic.batched(data.size(10_000_000), 50, max(2, data.size(500)), 25)
    data.root.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data.root.absolute()) as name:
        folder = Path(name)
        pd.DataFrame(x, copy=False).add_prefix("pc").assign(site=batch).to_parquet(
            folder / "x.parquet", row_group_size=2**16
        )
        del x
        words = [
            "method=harmony",
            "data=file",
            f"data.path={folder}/x.parquet",
            "data.batch=site",
            "data.on_disk=true",
        ]
        outcome = run_command([*words, "output=parquet", "trainer=cpu"], folder / "run", 4, options.threads)
        z = pd.read_parquet(folder / "run" / "embedding.parquet").iloc[:200_000, 1:].to_numpy()
    yield {
        "seconds": outcome.seconds,
        "fit, seconds": outcome.scores["fit_seconds"],
        "own memory, GB": outcome.own,
        "mixing before": outcome.scores["mixing_before"],
        "mixing": outcome.scores["mixing"],
        "purity": measures.purity(z, kind[: len(z)]),
    }


def new_sections(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """Each section of the sentences is held out in turn, with 1,000 ordinary rows for the novelty."""
    x, sections = (np.load(SENTENCES)[name][: data.size(40_000)] for name in "xy")
    x = x.astype(np.float32)
    for name in filter(lambda name: re.search(options.only, name), ("UMAP", "TSNE", "PaCMAP")):
        model = getattr(tr, name)(metric="cosine", device=options.device)
        model.fit(x[:9000]).extend(x[-1500:])  # compiles
        refit_seconds, refit = _timed(lambda model=model: model.fit_transform(x), 1)  # type: ignore[misc]
        for section in SECTIONS.split():
            is_new = sections == section
            old = np.random.default_rng(0).permutation(np.flatnonzero(~is_new))
            ordinary, old = old[:1000], old[1000:]
            asked = np.r_[x[ordinary], x[is_new]]
            truth = np.arange(len(asked)) >= len(ordinary)
            novelty = model.fit(x[old]).novelty(asked)
            nearest = (asked @ _unit(x[old]).T).max(1) / np.linalg.norm(asked, axis=1)
            is_added = np.arange(len(old) + is_new.sum()) >= len(old)
            placed = np.r_[model.embedding_, model.transform(x[is_new])]
            seconds = _timed(lambda model=model, rows=x[is_new]: model.extend(rows), 1)[0]  # type: ignore[misc]
            yield {
                "method": name,
                "section": section,
                "AUC, novelty": roc_auc_score(truth, novelty),
                "AUC, nearest": roc_auc_score(truth, -nearest),
                "ordinary over 0.95": (novelty[~truth] > 0.95).mean(),
                "purity, transform": measures.purity(placed, is_added, among=is_added),
                "purity, extend": measures.purity(model.embedding_, is_added, among=is_added),
                "purity, refit": measures.purity(refit, is_new, among=is_new),
                "time over the refit's": seconds / refit_seconds,
            }


def overall_layout(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    """`global_weight=1` beside the plain map, and beside metric MDS."""
    tables: dict[str, Callable[[], np.ndarray]] = {
        "digits": lambda: data.some(20_000),
        "clothes": lambda: data.fashion()[: data.size(20_000)],
        "sentences": lambda: _unit(data.sentences()[::2]),
        "mammoth": lambda: np.load(SHARED / "mammoth.npy").astype(np.float32),
        "cells": lambda: _components(tr.read(SHARED / "pbmc.h5ad"), 50),
    }
    for job, table in tables.items():
        if not re.search(options.only, job):
            continue
        x = table()
        best = _correlation(x, tr.MetricMDS(device=options.device).fit_transform(x))
        for name in ("TSNE", "UMAP"):
            models = [getattr(tr, name)(global_weight=weight, device=options.device) for weight in (0, 1)]
            rounds = [[_timed(lambda m=m, x=x: m.fit_transform(x), 1) for m in models] for _ in range(ROUNDS)]  # type: ignore[misc]
            maps = [z for _, z in rounds[0]]
            plain, kept = (_correlation(x, z) for z in maps)
            yield {
                "data": f"{job}, {len(x):,}",
                "method": name,
                "correlation, plain": plain,
                "correlation": kept,
                "of MDS": best,
                "recall, plain": measures.recall(x, maps[0]),
                "recall": measures.recall(x, maps[1]),
                "time over plain": statistics.median(second[0] / first[0] for first, second in rounds),
            }


def _timed(work: Callable[[], Any], rounds: int = ROUNDS) -> tuple[float, Any]:
    """The median, so that compiling does not count."""
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def _correlation(x: np.ndarray, z: np.ndarray) -> float:
    rows = np.random.default_rng(0).permutation(len(x))[:1500]
    return float(spearmanr(pdist(x[rows]), pdist(z[rows]))[0])


def _components(counts: Any, k: int) -> np.ndarray:
    return (
        tr.PCA(k)
        .fit_transform(tr.Preprocess(10_000, log1p=True, top_features=2000).fit_transform(counts))
        .astype(np.float32)
    )


def _batched_tables(data: Data) -> dict[str, tuple[np.ndarray, np.ndarray, Any]]:
    tables = {}
    if SHARED.is_dir():
        for name, batch, labels in (("pbmc_batches", "chemistry", "cell_type"), ("pbmc", "condition", None)):
            cells = tr.read(SHARED / f"{name}.h5ad", labels=labels, metadata=batch)
            tables[name] = _components(cells, 30), cells.metadata[batch].to_numpy(), cells.labels
        lines = pd.read_csv(SHARED / "cell_lines.csv")
        tables["cell_lines"] = (
            lines.iloc[:, 2:].to_numpy(np.float32),
            lines.dataset.to_numpy(),
            lines.cell_type,
        )
    x, batch_codes, kind = synthetic.batched(data.size(300_000), 50, 12, 25)
    return tables | {f"made up, {len(x):,} × 50": (x - x.mean(0), batch_codes, kind)}


def _ours(x: np.ndarray, batch: np.ndarray, options: Any) -> Callable[[], np.ndarray]:
    return lambda: tr.Harmony(device=options.device).fit_transform(x, batch=batch)


def _harmonypy(x: np.ndarray, batch: np.ndarray, options: Any) -> Callable[[], np.ndarray]:
    run, frame = importlib.import_module("harmonypy").run_harmony, pd.DataFrame({"batch": batch.astype(str)})
    return lambda: run(x, frame, "batch", verbose=False, ncores=options.threads).Z_corr


def _brisc(x: np.ndarray, batch: np.ndarray, options: Any) -> Callable[[], np.ndarray]:
    frame = importlib.import_module("polars").DataFrame
    cells = importlib.import_module("brisc").SingleCell(
        X=scipy.sparse.csr_array((len(x), 1), dtype=np.float32),
        obs=frame({"id": np.arange(len(x)).astype(str), "batch": pd.factorize(batch)[0]}),
        var=frame({"gene": ["none"]}),
        obsm={"pca": np.ascontiguousarray(x)},
    )
    return lambda: cells.harmonize(batch_column="batch", QC_column=None, num_threads=options.threads).obsm[
        "harmony"
    ]


PEERS = {"brisc": _brisc, "harmonypy": _harmonypy}
