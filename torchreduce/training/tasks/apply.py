"""task=apply: map new rows with a saved model."""

import functools
from typing import Any

import hydra
import numpy as np
import pandas as pd
import torch

from torchreduce.core.chain import Stages
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.side_inputs import at_rows, those_of_transform
from torchreduce.inputs.in_parts import map_parts
from torchreduce.inputs.tables import listing
from torchreduce.io.parts import numbered
from torchreduce.io.table import Table
from torchreduce.methods import load
from torchreduce.report.wording import wording_of
from torchreduce.runtime.naming import counting_from
from torchreduce.runtime.shard import Shard
from torchreduce.training.run.clusters import check_cluster_settings
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.outputs import write_tables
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
        table = run.read_data(
            takes_pair_matrix(method), model.column_names_, _text_columns(model), method.side_inputs
        )
        check_cluster_settings(run)
        _match_columns(table, model.column_names_)
        findings = _from_disk(run, model) if run.survey else _from_memory(run, model)
        if findings is None:
            return {}
        report = run.report(f"{run.data_name}, placed by {wording_of(method).method}")
        report.scores = findings.score()
        findings.draw_map(report)
        if findings.has_new_clusters:
            report.notes.append(NEW_CLUSTERS)
            run.say(NEW_CLUSTERS)
        return run.finish(report, report.scores, functools.partial(write_tables, findings))


def _from_memory(run: Run, model: Any) -> Findings | None:
    """Each process places its share of the rows."""
    table, shard = run.table, run.shard
    if shard.world == 1:
        z = _placed(model, table)
    else:
        own = np.arange(len(table))[shard.share(len(table))]
        with counting_from(own[0] if len(own) else 0):
            parts = shard.to_first(_placed(model, table.take(own)) if len(own) else None)
        z = np.concatenate([part for part in parts if part is not None]) if parts else None
    findings = Findings(run, model, z, is_training_data=False) if run.writes else None
    run.begin()
    return findings


def _from_disk(run: Run, model: Any) -> Findings | None:
    table, side = run.table, those_of_transform(Stages.of(model).method, run.table.side)
    if run.survey and run.survey.sample is not None:
        _match_columns(run.survey.sample, model.column_names_)
    run.begin()
    placed = map_parts(
        lambda rows, part: model.transform(part, **at_rows(side, rows)),
        table.named(),
        run.shard.share(len(table)),
    )
    return written_in_parts(run, model, lambda: _placed(model, run.table), placed, is_training_data=False)


def _placed(model: Any, table: Table) -> Any:
    return model.transform(table.named(), **those_of_transform(Stages.of(model).method, table.side))


def _text_columns(model: Any) -> list[str]:
    """Those that were text in the fit, and so are now, whatever the new cells look like."""
    columns = getattr(model, "coding_", {}).get("columns", ())
    named = zip(model.column_names_ or (), columns, strict=False)
    return [name for name, column in named if any(isinstance(level, str) for level in column["levels"])]


def _match_columns(table: Table, wanted: list[str] | None) -> None:
    """By name, where both the model and the data have names."""
    if wanted is None or table.features is None or table.features == wanted:
        return
    places = numbered(table.features).get_indexer(numbered(wanted))
    if (places < 0).any():
        missing = np.array(wanted, object)[places < 0]
        raise ValueError(f"The data lacks columns that the model needs: {listing(missing)}.")
    # Columns of one name are told apart by their order, so that must be the fit's.
    given = pd.Series(table.features).value_counts()
    known = pd.Series(wanted).value_counts()
    given = given[known.index]
    if len(unclear := known.index[(given > known) | ((given > 1) & (np.diff(places) < 0).any())]):
        raise ValueError(
            f"The data has several columns called {listing(unclear)}, and they are not as they were in the "
            "fit. Put the columns in the fit's order, or give them different names in both."
        )
    table.values = (
        table.values.iloc[:, places] if isinstance(table.values, pd.DataFrame) else table.values[:, places]
    )
    table.features = wanted
