"""task=compare: several methods on one data set, side by side."""

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchreduce import plot
from torchreduce.core.reducer import Reducer
from torchreduce.inputs.pair_matrices import refuse_likely_dissimilarities
from torchreduce.inputs.rules import one_of
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.io.csv_output import write_csv
from torchreduce.methods import METHODS
from torchreduce.report.page.points import Map
from torchreduce.report.verdict import best_maps
from torchreduce.report.wording import axis_titles
from torchreduce.runtime.shard import Shard
from torchreduce.training.errors import one_line
from torchreduce.training.lightning.fitting import Fit
from torchreduce.training.run.clusters import check_cluster_settings, find_clusters
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.outputs import write_tables
from torchreduce.training.run.run import Run
from torchreduce.training.run.shared_search import SharedSearch
from torchreduce.training.settings.job import Job

SHARED = ("n_components", "metric", "types", "random_state")  # taken from `method` for every method
COLUMNS = (
    "method",
    "components",
    "neighbour_recall",
    "trustworthiness",
    "continuity",
    "distance_correlation",
    "gap_distortion",
    "islands",
    "separate_groups",
    "knn_accuracy",
    "knn_chance",
    "reconstruction_error",
    "silhouette",
    "ari",
    "nmi",
    "fit_seconds",
    "error",
)


def run(job: Job, shard: Shard, device: torch.device) -> dict[str, Any]:
    names, settings = job.config["task"]["methods"], job.config["task"]["settings"]
    for name in [*(names if isinstance(names, list) and names else [None]), *settings]:
        one_of(*METHODS).check("Each of the list task.methods, and each key of task.settings,", name)
    with Run(job, shard, device) as run:
        side_inputs = {key: side for name in names for key, side in METHODS[name].side_inputs.items()}
        table = run.read_data(job.config["method"].get("metric") == "precomputed", side_inputs=side_inputs)
        if table.is_pair_matrix:
            job.config["method"]["metric"] = "precomputed"
        if job.config["method"].get("metric") != "precomputed":
            refuse_likely_dissimilarities(table.named())
        check_cluster_settings(run)
        run.begin()
        report = run.report(f"Methods compared on {run.data_name}")
        rows = []
        maps = {}
        kept = []
        search = SharedSearch(_most_neighbors(names, job.config["method"], settings))
        clusters = dict[str, Any]()
        for name in dict.fromkeys(names):
            run.say(f"Fitting {name}")
            earlier_warnings = len(run.warnings)
            try:
                findings = _fit_one(
                    run,
                    _build(name, job.config["method"], settings.get(name, {})),
                    run.folder / "methods" / name,
                    search,
                )
            except Exception as error:  # one method's failure must not cost the others' results
                rows.append({"method": name, "error": one_line(error)})
                run.warnings.append(f"failed. {one_line(error)}")
                run.say(f"{name} failed: {one_line(error)}")
            else:
                rows.append({"method": name} | findings.scores)
                maps[name] = findings.z
                last = findings
                kept += findings.revealed()
                report.dominant_columns = report.dominant_columns or findings.dominant_columns()
                clusters |= {name: findings.clustering.names} if findings.clustering else {}
                axes = axis_titles(None, findings.z.shape[1], findings.method)
                report.points.maps.append(Map(_caption(name, findings.scores), findings.z, axes))
            run.warnings[earlier_warnings:] = [f"{name}: {text}" for text in run.warnings[earlier_warnings:]]
        if not maps:
            raise ValueError(f"Every method failed. {rows[0]['method']}: {rows[0]['error']}")
        if (
            getattr(last.method, "metric", "euclidean") == "euclidean"
            and job.config["cluster"]["method"] != "leiden"  # which always works on the data
            and len(last.rows) == len(table)
            and not (x := as_matrix(last.reference(last.rows), missing=True)).isnan().any()
            and (raw := find_clusters(run, x))
        ):
            rows.append({"method": "no reduction"} | raw.scores)
        results = pd.DataFrame(rows)
        shown = results[[name for name in COLUMNS if name in results]]
        report.tables["Scores"] = shown, "The best of each column is marked. A heading sorts by its column."
        report.points.preferred = last.features
        report.figures["maps"] = plot.embeddings(maps, table.labels), ""
        if clusters:
            report.figures["clusters"] = plot.embeddings(maps, clusters), "The clusters of each method."
        report.summary = " ".join(
            [f"{len(maps)} of {len(set(names))} methods gave a map.", *best_maps(results)]
        )
        said = shown.drop(columns="error", errors="ignore")
        run.say(said.round(3).to_string(index=False, na_rep="", float_format="{:g}".format))
        scores = {
            f"{row['method']}/{name}": value
            for row in rows
            for name, value in row.items()
            if name != "method"
        }
        return run.finish(report, scores, lambda folder: write_csv(results, folder / "comparison.csv"), kept)


def _build(name: str, chosen: dict[str, Any], own: dict[str, Any]) -> Reducer:
    kind = METHODS[name]
    takes = kind().get_params()
    if "metric" not in takes and chosen.get("metric", "euclidean") != "euclidean":
        raise ValueError(f"{kind.__name__} works on numbers, and cannot use metric={chosen['metric']}.")
    if unknown := sorted(own.keys() - takes.keys()):
        raise ValueError(f"{kind.__name__} has no parameter {listing(unknown)}.")
    is_chosen = chosen["_target_"].rpartition(".")[2] == kind.__name__
    return kind(
        **{key: value for key, value in chosen.items() if key in takes and (is_chosen or key in SHARED)} | own
    )


def _most_neighbors(names: list[str], chosen: dict[str, Any], settings: dict[str, Any]) -> int:
    counts = [1]
    for name in names:
        with contextlib.suppress(ValueError, TypeError):  # reported when that method's turn comes
            (method := _build(name, chosen, settings.get(name, {}))).check_parameters()
            counts += [method.neighbors_needed()]
    return max(counts)


def _fit_one(run: Run, method: Reducer, folder: Path, search: SharedSearch) -> Findings:
    fit = Fit.prepare(run, method, search=search)
    folder.mkdir(parents=True, exist_ok=True)
    fit.train(folder / "last.ckpt")
    findings = Findings(run, fit.model, fit.positions())
    findings.score()["fit_seconds"] = fit.seconds
    findings.save_model(folder / "model.pt")
    write_tables(findings, folder)
    return findings


def _caption(name: str, scores: dict[str, Any]) -> str:
    figures = [
        f"{word} {scores[key]:.2f}"
        for word, key in (("recall", "neighbour_recall"), ("ARI", "ari"))
        if key in scores
    ]
    return f"{name}: " + ", ".join([*figures, f"{scores['fit_seconds']:.1f} s."])
