"""What a run reports of its batches: their mixing, their clusters, and any confounding with the labels."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from torchreduce import analysis, plot
from torchreduce.analysis.batches import confounding
from torchreduce.core.chain import Chain, needed_by, steps_of
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.inputs.ids import as_classes, as_labels, as_text
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods import METHODS
from torchreduce.report.report import Report
from torchreduce.runtime.warning import warn
from torchreduce.training.run.findings import Findings

MOST_ROWS, SCORED_ROWS = 20_000, 2000
MOST_TABULATED = 50
TABLE_CAPTION = "The rows of each batch in each cluster. A cluster of one batch may be that batch's artefact."
FIGURE_CAPTION = "The first two principal components before and after the batches are removed, and the map."


def report_batches(findings: Findings, report: Report) -> None:
    run, table = findings.run, findings.run.table
    if "batch" not in table.side or takes_pair_matrix(findings.method):
        return
    batch = as_labels(table.side["batch"], len(table))
    if table.labels is not None and (words := confounding(batch, pd.Series(table.labels))):
        warn(words, UserWarning)
    rows = findings.rows[:: -(-len(findings.rows) // MOST_ROWS)]
    rows = rows[batch.notna().to_numpy()[rows]]
    own = batch.iloc[rows].reset_index(drop=True).rename("batch")
    if own.nunique() < 2 or 2 * own.nunique() > len(rows):
        return
    options: dict[str, Any] = {"sample": SCORED_ROWS, "random_state": run.config["seed"]}
    steps = steps_of(findings.model)
    place = next((i for i, step in enumerate(steps) if step.removes_batches), None)
    maps = {}
    if place is None:
        report.scores["mixing"] = findings.analyser(rows)(analysis.mixing, own, **options)
    else:
        before = findings.through(Chain(*steps[:place]), rows)
        after = steps[place].transform(before, **needed_by(steps[place], findings.side(rows)))
        for name, title, x in (("mixing_before", "before", before), ("mixing", "after", after)):
            x = as_matrix(x, missing=True)
            x = (x - x.nanmean(0)).nan_to_num()
            report.scores[name] = analysis.mixing(x, own, device=run.wanted_device, **options)
            with warnings.catch_warnings(action="ignore"):  # one of low rank is not about the map
                plane = METHODS["pca"](min(2, x.shape[1]), device=run.wanted_device).fit_transform(x)
            maps[f"{title}: mixing {report.scores[name]:.2f}"] = plane
    on_map = analysis.mixing(findings.z[rows], own, device=run.wanted_device, **options)
    report.scores["mixing_on_map"] = on_map
    figure = plot.embeddings(maps | {f"the map: mixing {on_map:.2f}": findings.z[rows]}, own)
    report.figures["batches"] = figure, FIGURE_CAPTION if maps else "The batches, which were not removed."
    if findings.clustering and batch.nunique() <= MOST_TABULATED:
        report.tables["Clusters by batch"] = _by_batch(findings.clustering.names, batch), TABLE_CAPTION


def _by_batch(clusters: pd.Categorical, batch: pd.Series) -> pd.DataFrame:
    names, codes = as_classes(batch, len(batch))
    counts = np.zeros((len(clusters.categories) + 1, len(names) + 1), int)
    np.add.at(counts, (clusters.codes, codes), 1)
    table = pd.DataFrame(counts[:-1, :-1], columns=[f"in {as_text(name)}" for name in names])
    return table.assign(cluster=clusters.categories)[["cluster", *table.columns]]
