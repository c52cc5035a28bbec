"""report.html: one file that needs no network."""

import base64
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from torchreduce.report.points import MOST_POINTS, pack_points
from torchreduce.report.style import Figure

MEANINGS = {
    "neighbour_recall": "The share of each row's nearest in the data that are also its nearest on the map.",
    "trustworthiness": "Whether neighbours on the map are near in the data. 1 is perfect, and 0.5 is chance.",
    "continuity": "Whether neighbours in the data are near on the map. 1 is perfect, and 0.5 is chance.",
    "distance_correlation": "The rank correlation of distances. If it is low, gaps on the map mean little.",
    "knn_accuracy": "How often the vote of a row's neighbours on the map gives its label.",
    "reconstruction_error": "The share of the variance that is lost when rows are rebuilt from the map.",
    "components": "The columns of the map that the scores describe. The picture shows the first two.",
    "neighbours": "The number of neighbours in the scores above.",
    "rows_scored": "The random rows that the neighbour scores are averaged over.",
    "rows_compared": "The rows that each of those is compared with.",
    "clusters": "The number of clusters that the map was cut into.",
    "silhouette": "How well the clusters stand apart on the map, from -1 to 1. t-SNE flatters it.",
    "ari": "The agreement of clusters and labels (adjusted Rand index). 1 is perfect, and 0 is chance.",
    "nmi": "The information that clusters and labels share, from 0 to 1.",
    "tree_length": "The length of the data's minimum spanning tree, over the rows drawn with it.",
    "tree_edges_kept": "The share of that tree's edges that are also in the map's own tree.",
    "is_approximate": "Whether the fit took a shortcut for large data.",
    "approximation": "That shortcut.",
    "fit_seconds": "The time of the fit, without reading, scoring or drawing.",
}


@dataclass
class Report:
    title: str
    command: str
    notes: list[str]
    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)
    meanings: dict[str, str] = field(default_factory=MEANINGS.copy)  # of the scores
    maps: dict[str, Any] = field(default_factory=dict)  # by caption
    colourings: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by heading
    figures: dict[str, tuple[Figure, str]] = field(default_factory=dict)  # by file name, with a caption

    def write(self, folder: Path, table: Any) -> None:
        """`report.html`, and each figure in `figures/` as PNG and as PDF."""
        (folder / "figures").mkdir()
        pictures = []
        for name, (figure, caption) in self.figures.items():
            figure.savefig(
                png := folder / "figures" / f"{name}.png", dpi=150, pil_kwargs={"compress_level": 3}
            )
            figure.set_layout_engine("none")  # it is laid out now
            figure.savefig(png.with_suffix(".pdf"), dpi=300)
            if not (self.maps and name in ("map", "maps")):
                pictures.append((base64.b64encode(png.read_bytes()).decode(), caption, figure.get_figwidth()))
        notes = [
            *self.notes,
            *([f"The map shows {MOST_POINTS:,} random rows."] if len(table) > MOST_POINTS else []),
        ]
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
        templates.filters["shown"] = shown
        points = pack_points(table, self.maps, self.colourings) if self.maps else None
        columns = {name for frame in self.tables.values() for name in frame.columns}
        glossary = {name: meaning for name, meaning in MEANINGS.items() if name in columns}
        page = templates.get_template("page.html").render(
            report=self,
            notes=notes,
            pictures=pictures,
            points=points,
            meanings=self.meanings,
            glossary=glossary,
        )
        (folder / "report.html").write_text(page, encoding="utf-8")


def shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
