"""What a saved model says of each new row: a label with its confidence, and its novelty."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchreduce import plot
from torchreduce.analysis.transfer import predictions
from torchreduce.core.chain import Stages, matches_of
from torchreduce.report.colours import Classes, Numbers
from torchreduce.report.report import Report
from torchreduce.runtime.precision import full_precision

NOVEL, MOST_NOVEL = 0.95, 0.15  # of ordinary rows, a twentieth are novel
MOST_BACKDROP_ROWS = 50_000
NO_REFERENCE = (
    "The model holds nothing that new rows can be compared with, so they get no label and no novelty. A "
    "method with a formula has that only from a run of this release, on at least ten rows of numbers with no "
    "missing cell. A model of a precomputed matrix never has it."
)


class Predictor:
    def __init__(self, model: Any) -> None:
        self.model, method = model, Stages.of(model).method
        with full_precision():
            self.reference = method.reference()
        self.classes = getattr(method.tensors, "label_codes_", None)
        self.names = getattr(method, "label_names_", ())

    @classmethod
    def of(cls, model: Any) -> "Predictor | None":
        fitted = Stages.of(model).method.tensors
        return (
            cls(model)
            if hasattr(fitted, "group_means_") or len(getattr(fitted, "training_rows_", ()))
            else None
        )

    def __call__(self, x: Any, side: Mapping[str, Any]) -> pd.DataFrame:
        count = 1 if self.classes is None else self.reference.voters_needed(self.classes)
        with full_precision():
            matches = matches_of(self.model, self.reference, x, side, count)
            return predictions(self.reference, matches, self.classes, self.names)


def old_map(model: Any) -> np.ndarray | None:
    """Some of its points, or the places of the groups that stand for them."""
    fitted = Stages.of(model).method.tensors
    if (z := getattr(fitted, "embedding_", getattr(fitted, "group_places_", None))) is None:
        return None
    return z[:: 1 + len(z) // MOST_BACKDROP_ROWS].cpu().numpy()


def report_predictions(report: Report, found: pd.DataFrame, labels: Any) -> None:
    """`labels` are the new rows' own, if they have any."""
    drawn, is_novel = report.points.maps[0], found.novelty > NOVEL
    report.scores["novel_share"] = share = float(is_novel.mean())
    report.summary = f"{share:.0%} of the rows are novel, where 5% would be by chance."
    if share > MOST_NOVEL and is_novel.sum() >= 5:
        report.summary += (
            " Their places, clusters and labels are only those of the least unlike training rows."
        )
    colours = {"novelty": found.novelty}
    colourings: list[Any] = [("novelty", Numbers(found.novelty.to_numpy()))]
    if "label" in found:
        colours = {"transferred label": found.label} | colours
        colourings += [
            ("transferred label", Classes.of(found.label, len(found))),
            ("confidence", Numbers(found.confidence.to_numpy())),
        ]
        groups = found.assign(novel=is_novel).groupby("label")
        table = groups.agg(
            rows=("novel", "size"), mean_confidence=("confidence", "mean"), novel_rows=("novel", "sum")
        )
        report.tables["Transferred labels"] = (
            table.reset_index(),
            "A label with many novel rows may hide a new kind.",
        )
        if labels is not None and (is_known := pd.notna(labels)).any():
            report.scores["transfer_accuracy"] = float((found.label[is_known] == labels[is_known]).mean())
    report.points.colourings[:0] = colourings
    figure = plot.embedding(pd.DataFrame(drawn.z, columns=drawn.axes), color=colours, beneath=drawn.beneath)
    report.figures["new_rows"] = figure, "The new rows, over the fit's own map in grey."
