"""task=apply: map new rows with a saved model."""

from pathlib import Path
from typing import Any

import hydra
import numpy as np
import pandas as pd
import torch

from torchreduce.core.chain import Stages, needed_by, steps_of
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.side_inputs import at_rows
from torchreduce.inputs.ids import as_labels, as_text
from torchreduce.inputs.in_parts import map_parts
from torchreduce.inputs.rules import FLAG
from torchreduce.inputs.tables import listing
from torchreduce.io.options import FILLS
from torchreduce.io.table import Table
from torchreduce.methods import load
from torchreduce.report.wording import wording_of
from torchreduce.runtime.naming import counting_from
from torchreduce.runtime.shard import Shard
from torchreduce.training.run.batches import report_batches
from torchreduce.training.run.clusters import check_cluster_settings
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.model_columns import match_columns, text_columns
from torchreduce.training.run.outputs import write_tables
from torchreduce.training.run.predictions import NO_REFERENCE, Predictor, old_map, report_predictions
from torchreduce.training.run.quality_control import has_limits
from torchreduce.training.run.row_results import written_in_parts
from torchreduce.training.run.run import Run
from torchreduce.training.settings.job import Job

NEW_CLUSTERS = (
    "The model was saved without clusters, so these rows were clustered by themselves. "
    "Their numbers do not match those of any other run."
)


def run(job: Job, shard: Shard, device: torch.device) -> dict[str, Any]:
    if job.config["model"] is None:
        raise ValueError("task=apply needs model=FILE, such as a run's model.pt.")
    with Run(job, shard, device) as run:
        # A lab's own class must be imported before a model of it can be opened.
        hydra.utils.get_class(job.config["method"]["_target_"])
        model = load(job.config["model"], device=run.wanted_device)
        method = Stages.of(model).method
        _take_over_settings(run, model)
        table = run.read_data(
            takes_pair_matrix(method), model.column_names_, text_columns(model), method.side_inputs
        )
        check_cluster_settings(run)
        is_extended = _is_to_be_extended(run, method)
        fill = FILLS.get(job.config["data"].get("absent_features", ""))
        if absent := match_columns(table, model.column_names_, fill):
            run.note(f"The data lacks {len(absent):,} columns, which are filled as asked: {listing(absent)}.")
        model, beneath = _adapted(run, model), old_map(model)
        predictor = Predictor.of(model)
        if run.survey:
            findings = _from_disk(run, model, predictor, fill)
            found = predictor(run.table.named(), run.table.side) if predictor and findings else None
        else:
            findings, found = _from_memory(run, model, predictor, is_extended)
        if findings is None:
            return {}
        if predictor is None:
            run.note(NO_REFERENCE)
        if findings.has_new_clusters:
            run.note(NEW_CLUSTERS)
        report = run.report(f"{run.data_name}, placed by {wording_of(method).method}")
        report.scores = findings.score()
        findings.draw_map(report, beneath)
        if found is not None:
            report_predictions(report, found, run.table.labels)
            run.say(report.summary)
        report_batches(findings, report)

        def write(folder: Path) -> None:
            write_tables(findings, folder, found)
            if is_extended:
                model.save(folder / "model.pt")

        return run.finish(report, report.scores, write, _revealed(findings) if is_extended else None)


def _take_over_settings(run: Run, model: Any) -> None:
    """The fit's limits on rows, and its columns for the model's side inputs, unless others are given."""
    fit = getattr(Stages.of(model).method, "run_settings_", {"data": {}, "qc": {}})
    data, given = (
        run.config["data"],
        {override.lstrip("+").partition("=")[0] for override in run.job.overrides},
    )
    data |= {
        name: columns for name, columns in needed_by(model, fit["data"]).items() if data.get(name) is None
    }
    own = {name: v for name, v in run.config["qc"].items() if f"qc.{name}" in given or has_limits({name: v})}
    run.config["qc"] = run.config["qc"] | fit["qc"] | own


def _is_to_be_extended(run: Run, method: Any) -> bool:
    FLAG.check("task.extend", is_asked := run.config["task"].get("extend", False))
    if is_asked and not hasattr(method, "extend"):
        raise ValueError(
            f"task.extend is for t-SNE, UMAP and PaCMAP, and this is {wording_of(method).method}."
        )
    if is_asked and run.survey:
        raise ValueError("task.extend needs the new rows in memory. Set data.on_disk=false.")
    return is_asked


def _adapted(run: Run, model: Any) -> Any:
    """Each new batch is learned once and as a whole, however the rows are then divided."""
    side = needed_by(model, run.table.side)
    adapted = model.adapted_to(run.table.named(), **side)
    for before, after in zip(steps_of(model), steps_of(adapted), strict=True):
        if known := getattr(before, "batches_", None):
            own = as_labels(side["batch"], len(run.table)).drop_duplicates().map(as_text)
            if len(new := after.batches_[len(known) :]):
                run.note(f"The batches {listing(new)} are new, and are moved onto the fit's rows.")
            if old := [name for name in own if name in known]:
                run.note(
                    f"The batches {listing(old)} are the fit's own, and are corrected as they were then."
                )
    return adapted


def _from_memory(
    run: Run, model: Any, predictor: Predictor | None, is_extended: bool
) -> tuple[Findings | None, pd.DataFrame | None]:
    """Each process takes its share of the rows."""
    table, shard = run.table, run.shard
    own = np.arange(len(table))[shard.share(len(table))]
    part, z, found = table if shard.world == 1 else table.take(own), None, None
    if len(own):
        with counting_from(own[0]):
            z = None if is_extended else _placed(model, part.named(), part.side)
            found = predictor and predictor(part.named(), part.side)
    parts = shard.to_first((z, found))
    findings = None
    if run.writes:
        places, frames = (
            [value for value in values if value is not None] for values in zip(*parts, strict=True)
        )
        z = _extended(model, table) if is_extended else np.concatenate(places)
        found = pd.concat(frames, ignore_index=True) if frames else None
        findings = Findings(run, model, z, is_training_data=False)
    run.begin()
    return findings, found


def _from_disk(run: Run, model: Any, predictor: Predictor | None, fill: float | None) -> Findings | None:
    table = run.table
    if run.survey and run.survey.sample is not None:
        match_columns(run.survey.sample, model.column_names_, fill)
    run.begin()

    def results(rows: slice, part: Any) -> tuple[np.ndarray, pd.DataFrame | None]:
        side = at_rows(table.side, rows)
        return _placed(model, part, side), None if predictor is None else predictor(part, side)

    placed = map_parts(results, table.named(), run.shard.share(len(table)))
    return written_in_parts(
        run, model, lambda: _placed(model, run.table.named(), run.table.side), placed, is_training_data=False
    )


def _placed(model: Any, x: Any, side: dict[str, Any]) -> Any:
    return model.transform(x, **needed_by(model, side))


def _extended(model: Any, table: Table) -> np.ndarray:
    """The model also keeps the labels that the new rows came with, and never those that it guessed."""
    z, method = model.extend(table.named(), **needed_by(model, table.side)), Stages.of(model).method
    if table.labels is not None:
        names = list(dict.fromkeys([*getattr(method, "label_names_", ()), *filter(None, table.labels)]))
        codes = torch.full((method.training_space().n,), -1, dtype=torch.int32, device=method._home)
        codes = getattr(method.tensors, "label_codes_", codes)
        codes[-len(table) :] = torch.from_numpy(pd.Index(names).get_indexer(table.labels)).to(codes)
        method.add_fitted({"label_names_": names, "label_codes_": codes})
    return z


def _revealed(findings: Findings) -> list[str]:
    return findings.revealed() + ["the rows' labels"] * hasattr(findings.method, "label_names_")
