"""Writing a map, its clusters and its loadings in the form that the next tool takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.csv_output import write_csv
from torchreduce.io.parts import optional
from torchreduce.io.sheet import without_missing
from torchreduce.io.table import Table

FORMS = ("csv", "parquet", "h5ad")


@dataclass
class Result:
    table: Table
    method: str
    z: np.ndarray
    clusters: np.ndarray | None
    loadings: pd.DataFrame | None  # indexed by the columns' positions in the table

    def write(self, folder: Path, form: str) -> list[str]:
        """Gives the texts that had to be escaped."""
        if form == "h5ad":
            self._as_anndata().write_h5ad(folder / "embedding.h5ad")
            return []
        if form == "csv":
            return [
                text
                for name, frame in self._frames().items()
                for text in write_csv(frame, folder / f"{name}.csv")
            ]
        for name, frame in self._frames().items():
            frame.to_parquet(folder / f"{name}.parquet", index=False)
        return []

    def _frames(self) -> dict[str, pd.DataFrame]:
        table = self.table
        known = {"id": table.ids} | ({} if table.labels is None else {"label": table.labels})
        frames = {"embedding": pd.DataFrame(known | _axes(self.z))}
        if self.clusters is not None:
            frames["clusters"] = pd.DataFrame({"id": table.ids, "cluster": self.clusters})
        if self.loadings is not None:
            places = self.loadings.index.to_numpy()
            names = places if table.features is None else np.array(table.features, object)[places]
            frames["components"] = pd.DataFrame({"feature": names} | _axes(self.loadings.to_numpy()))
        return frames

    def _as_anndata(self) -> Any:
        """Under the names that scanpy looks for."""
        table, data = self.table, self._input_as_anndata()
        data.obsm[f"X_{self.method}"] = self.z
        if self.clusters is not None:
            name = next(
                name for name in ("cluster", f"cluster_{self.method}", "cluster_new") if name not in data.obs
            )
            data.obs[name] = pd.Categorical.from_codes(
                self.clusters, map(str, range(self.clusters.max() + 1))
            )
        if self.loadings is not None and data.n_vars == table.values.shape[1]:
            key = "PCs" if self.method == "pca" else f"{self.method}_components"
            data.varm[key] = self.loadings.reindex(range(data.n_vars), fill_value=0).to_numpy()
        return data

    def _input_as_anndata(self) -> Any:
        table = self.table
        added = table.extras.reset_index(drop=True).reindex(range(len(table)))
        if table.source is not None:
            kept = (
                table.source.var_names.isin(table.features)
                if table.features
                else ~table.source.var_names.isin(table.dropped)
            )
            data = table.source if kept.all() and not table.source.is_view else table.source[:, kept].copy()
            data.raw = (
                None if data.raw is not None and data.raw.var_names.isin(table.dropped).any() else data.raw
            )
            data.obs, data.obs_names = (
                data.obs.drop(columns=table.dropped, errors="ignore"),
                table.ids.astype(str),
            )
            added = added.drop(columns=data.obs.columns, errors="ignore")
        else:
            values, names = table.values, table.features
            if isinstance(values, pd.DataFrame):  # X holds numbers alone
                numbers = values.select_dtypes(["number", "bool", "boolean"])
                added = added.join(values.drop(columns=numbers.columns).reset_index(drop=True))
                values, names = numbers.to_numpy(float, na_value=np.nan), list(numbers.columns)
            rows, columns = (pd.DataFrame(index=index) for index in (table.ids.astype(str), names))
            data = optional("anndata", "h5ad").AnnData(values, rows, columns if names else None)
        if table.labels is not None and table.label_name not in data.obs:
            added[table.label_name] = table.labels
        for name, column in added.items():
            data.obs[name] = (
                column.to_numpy() if column.dtype.kind in "biuf" else pd.Categorical(without_missing(column))
            )
        return data


def _axes(matrix: np.ndarray) -> dict[str, np.ndarray]:
    return {f"z{axis + 1}": column for axis, column in enumerate(matrix.T)}
