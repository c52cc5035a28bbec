"""Writing a map, its clusters and its loadings in the form that the next tool takes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.csv_output import write_csv
from torchreduce.io.outputs.h5ad import input_as_anndata, write_h5ad
from torchreduce.io.outputs.scanpy_names import Additions, Components, Stages
from torchreduce.io.table import Table

FORMS = ("csv", "parquet", "h5ad")


@dataclass
class Result:
    table: Table
    method: str
    components: Components
    clusters: np.ndarray | None
    stages: Callable[[], Stages]  # only an .h5ad file has room for them
    has_every_row: bool = True  # else the table is a sample, and the rows' files are written apart
    predictions: pd.DataFrame | None = None  # for new rows: their novelty, and any label with its confidence

    def write(self, folder: Path, form: str) -> list[str]:
        """Gives sentences on what the user would not expect."""
        notes: list[str] = []
        if form == "h5ad":
            write_h5ad(self._as_anndata(notes), folder / "embedding.h5ad")
        elif form == "parquet":
            for name, frame in self._frames().items():
                frame.to_parquet(folder / f"{name}.parquet", index=False)
        else:
            frames = self._frames().items()
            escaped = [text for name, frame in frames for text in write_csv(frame, folder / f"{name}.csv")]
            notes += note_of_escapes(escaped)
        return notes

    def _frames(self) -> dict[str, pd.DataFrame]:
        table = self.table
        loadings = self.components.loadings
        frames = {}
        if self.has_every_row:
            frames["embedding"] = pd.DataFrame(
                columns_of_map(table.ids, table.labels, self.components.scores)
            )
        if self.has_every_row and self.clusters is not None:
            frames["clusters"] = pd.DataFrame({"id": table.ids, "cluster": self.clusters})
        if self.has_every_row and self.predictions is not None:
            frames["predictions"] = pd.DataFrame(
                columns_of_predictions(table.ids, self.clusters, self.predictions)
            )
        if loadings is not None:
            places = loadings.index.to_numpy()
            names = places if table.features is None else np.array(table.features, object)[places]
            frames["components"] = pd.DataFrame({"feature": names} | _axes(loadings.to_numpy()))
        return frames

    def _as_anndata(self, notes: list[str]) -> Any:
        table = self.table
        stages = self.stages()
        data = input_as_anndata(table, notes)
        add = Additions(data, table.features, table.source is None, notes)
        add.components(self.method, self.components)
        searched = add.components("pca", stages.pca) if stages.pca else None
        if stages.corrected is not None:
            searched = add.components("pca_harmony" if searched else "harmony", Components(stages.corrected))
        if self.predictions is not None:
            add.predictions(self.predictions)
        if stages.graph:
            add.graph(stages.graph, searched)
        if stages.variable_features is not None:
            add.variable_features(stages.variable_features)
        if self.clusters is not None:
            column = add.clusters(self.method, self.clusters)
            if stages.markers is not None:
                add.markers(stages.markers, column)
        return data


def columns_of_map(ids: Any, labels: Any, z: np.ndarray) -> dict[str, Any]:
    return {"id": ids} | ({} if labels is None else {"label": labels}) | _axes(z)


def columns_of_predictions(ids: Any, clusters: np.ndarray | None, found: pd.DataFrame) -> dict[str, Any]:
    columns = {
        name: c.to_numpy(object, na_value=None) if name == "label" else c.to_numpy()
        for name, c in found.items()
    }
    return {"id": ids} | ({} if clusters is None else {"cluster": clusters}) | columns


def note_of_escapes(texts: list[str]) -> list[str]:
    return [
        f"In the CSV files, {listing(list(dict.fromkeys(texts)))} got a leading apostrophe, so that no "
        "spreadsheet runs them. torchreduce reads them back as they were, and output=parquet needs none."
    ] * bool(texts)


def _axes(matrix: np.ndarray) -> dict[str, np.ndarray]:
    return {f"z{axis + 1}": column for axis, column in enumerate(matrix.T)}
