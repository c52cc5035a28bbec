"""task=apply: map new rows with a saved model."""

import functools
from typing import Any

import hydra
import numpy as np
import pandas as pd
import torch

from torchreduce.core.chain import Stages
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.side_inputs import those_of_transform
from torchreduce.inputs.tables import listing
from torchreduce.io.parts import numbered
from torchreduce.io.table import Table
from torchreduce.methods import load
from torchreduce.report.wording import wording_of
from torchreduce.runtime.shard import Shard
from torchreduce.training.run.clusters import check_cluster_settings
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.outputs import write_tables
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
        side = those_of_transform(method, table.side)
        findings = Findings(run, model, model.transform(table.named(), **side), is_training_data=False)
        run.begin()
        report = run.report(f"{run.data_name}, placed by {wording_of(method).method}")
        report.scores = findings.score()
        findings.draw_map(report)
        if findings.has_new_clusters:
            report.notes.append(NEW_CLUSTERS)
            run.say(NEW_CLUSTERS)
        return run.finish(report, report.scores, functools.partial(write_tables, findings))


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
