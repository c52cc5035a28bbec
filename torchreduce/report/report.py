"""A report: its words, maps, tables and figures, and writing them out."""

import base64
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from torchreduce.report.page.html import render
from torchreduce.report.page.points import Points
from torchreduce.report.style import Figure, save_figure
from torchreduce.report.verdict import verdict

MEANINGS = {
    "neighbour_recall": "The share of each row's nearest in the data that are also its nearest on the map.",
    "trustworthiness": "Whether neighbours on the map are near in the data. 1 is perfect, and 0.5 is chance.",
    "continuity": "Whether neighbours in the data are near on the map. 1 is perfect, and 0.5 is chance.",
    "distance_correlation": "The rank correlation of distances. If it is low, gaps on the map mean little.",
    "gap_distortion": "The scale of the most stretched gaps over that of the most shrunken. 1 is perfect.",
    "size_distortion": "The same for the sizes of the islands.",
    "islands": "The islands that the first two axes show.",
    "separate_groups": "What is left of them when those that touch in the data are joined.",
    "islands_apart": "The share of the rows that are on the largest island of their group.",
    "knn_accuracy": "How often the vote of a row's neighbours on the map gives its label.",
    "knn_chance": "How often the commonest label would be right.",
    "rows_voted_on": "The random labelled rows that those two are averaged over.",
    "rows_held_out": "The rows that those two are averaged over. The fit that placed each never saw it.",
    "reconstruction_error": "The share of the variance that is lost when rows are rebuilt from the map.",
    "components": "The columns of the map that the scores describe. A picture shows two at a time.",
    "neighbours": "The number of neighbours in the scores above.",
    "rows_scored": "The random rows that the neighbour scores are averaged over.",
    "rows_compared": "The rows that each of those is compared with.",
    "clusters": "The number of clusters that the map was cut into.",
    "silhouette": "How well the clusters stand apart on the map, from -1 to 1. t-SNE flatters it.",
    "ari": "The agreement of clusters and labels (adjusted Rand index). 1 is perfect, and 0 is chance.",
    "nmi": "The information that clusters and labels share, from 0 to 1.",
    "mixing_before": "The mixing before the batches were removed.",
    "mixing": "The share of a row's 30 nearest that are of other batches, over chance's. 1 is wholly mixed.",
    "mixing_on_map": "The same on the map.",
    "novel_share": "The share of the rows with a novelty over 0.95. Of ordinary new rows it is about 0.05.",
    "transfer_accuracy": "How often the transferred label is the row's own.",
    "tree_length": "The length of the data's minimum spanning tree, over the rows drawn with it.",
    "tree_edges_kept": "The share of that tree's edges that are also in the map's own tree.",
    "is_approximate": "Whether the fit took a shortcut for large data.",
    "approximation": "That shortcut.",
    "fit_seconds": "The time of the fit, without reading, scoring or drawing.",
}


@dataclass
class Report:
    title: str
    points: Points
    command: str = ""
    notes: list[str] = field(default_factory=list)
    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)
    dominant_columns: list[str] = field(default_factory=list)  # those whose units make them the whole map
    remedy_for_gaps: str = ""
    meanings: dict[str, str] = field(default_factory=MEANINGS.copy)  # of the scores
    tables: dict[str, tuple[pd.DataFrame, str]] = field(default_factory=dict)  # by heading, with a caption
    figures: dict[str, tuple[Figure, str]] = field(default_factory=dict)  # by file name, with a caption

    @property
    def held(self) -> list[str]:
        """What the page holds of the data, in words. Ask only once the maps are complete."""
        return self._packed[1]

    def write(self, folder: Path) -> None:
        """`report.html`, and each figure in `figures/` as PNG and as PDF."""
        (folder / "figures").mkdir()
        pictures = []
        for name, (figure, caption) in self.figures.items():
            png = folder / "figures" / f"{name}.png"
            save_figure(figure, png)
            if caption:  # the others repeat the page's own maps
                pictures.append((base64.b64encode(png.read_bytes()).decode(), caption, figure.get_figwidth()))
        (folder / "report.html").write_text(self.html(pictures), encoding="utf-8")

    def html(self, pictures: Any = ()) -> str:
        points, _, limits = self._packed
        columns = {name for frame, _ in self.tables.values() for name in frame.columns}
        glossary = {name: meaning for name, meaning in MEANINGS.items() if name in columns}
        return render(
            report=self,
            verdict=verdict(self.scores, self.dominant_columns, self.remedy_for_gaps),
            points=points,
            limits=limits,
            pictures=pictures,
            glossary=glossary,
        )

    @functools.cached_property
    def _packed(self) -> tuple[dict[str, Any] | None, list[str], list[str]]:
        return self.points.pack() if self.points.maps else (None, ["no row"], [])
