"""Adding a run's results to an AnnData, under the names that scanpy looks for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.outputs.h5ad import free_suffix
from torchreduce.io.parts import numbered


@dataclass
class Components:
    """A map, with what is known of its axes."""

    scores: np.ndarray
    loadings: pd.DataFrame | None = None  # indexed by the columns' positions in the table
    variances: dict[str, np.ndarray] | None = None  # of a PCA: its `variance` and `variance_ratio`
    eigenvalues: np.ndarray | None = None


@dataclass
class Graph:
    distances: Any
    connectivities: Any
    n_neighbors: int  # with the row itself, as scanpy counts them
    metric: str


@dataclass
class Stages:
    """What a run finds on the way to its map, and a colleague needs in order to go on."""

    pca: Components | None = None
    corrected: np.ndarray | None = None  # the rows after Harmony
    graph: Graph | None = None
    variable_features: np.ndarray | None = None  # their positions
    markers: pd.DataFrame | None = None  # as `analysis.markers` gives them, with `log_fold_change`


class Additions:
    """Nothing in `data` is replaced: results whose names are taken get a suffix, and a note."""

    def __init__(self, data: Any, features: list[str] | None, is_of_x: bool, notes: list[str]) -> None:
        self.data = data
        self.notes = notes
        self.owner, self.places = _feature_places(data, features, is_of_x)

    def components(self, method: str, found: Components) -> str:
        """Gives the key of the scores."""
        data = self.data
        is_pca = method == "pca"
        loadings = "PCs" if is_pca else f"{method}_components"

        def is_taken(end: str) -> bool:
            has_variances = is_pca and f"pca{end}" in data.uns
            return f"X_{method}{end}" in data.obsm or loadings + end in data.varm or has_variances

        end = self._suffix(is_taken, f"obsm['X_{method}%s']")
        data.obsm[f"X_{method}{end}"] = found.scores
        if found.loadings is not None and self.owner is not None:
            by_feature = np.zeros((self.owner.n_vars, found.loadings.shape[1]))
            by_feature[self.places[found.loadings.index]] = found.loadings
            self.owner.varm[loadings + end] = by_feature
        if is_pca and found.variances:
            data.uns[f"pca{end}"] = found.variances | {"params": {"zero_center": True}}
        if method == "diffusion_map" and "X_diffmap" not in data.obsm:
            data.obsm["X_diffmap"] = found.scores
            data.uns["diffmap_evals"] = found.eigenvalues
        return f"X_{method}{end}"

    def clusters(self, method: str, assignments: np.ndarray) -> str:
        """Gives the name of their column."""
        obs = self.data.obs
        name = "cluster" + self._suffix(
            lambda end: f"cluster{end}" in obs, "obs['cluster%s']", (f"_{method}",)
        )
        levels = pd.Index(list(map(str, range(assignments.max() + 1))), dtype=object)
        obs[name] = pd.Categorical.from_codes(assignments, levels)
        return name

    def predictions(self, found: pd.DataFrame) -> None:
        obs, names = self.data.obs, {"label": "transferred_label", "confidence": "transfer_confidence"}
        found = found.rename(columns=names)
        end = self._suffix(lambda end: any(name + end in obs for name in found), "obs['novelty%s']")
        for name, column in found.items():
            obs[name + end] = (
                column.to_numpy() if column.dtype.kind == "f" else pd.Categorical(column.astype(object))
            )

    def graph(self, graph: Graph, searched: str | None) -> None:
        """`searched` is the key of the scores in which the neighbours were found."""
        data = self.data

        def keys(end: str) -> list[str]:
            prefix = f"neighbors{end}_" if end else ""
            return [f"{prefix}distances", f"{prefix}connectivities"]

        end = self._suffix(
            lambda end: f"neighbors{end}" in data.uns or any(key in data.obsp for key in keys(end)),
            "uns['neighbors%s']",
        )
        distances, connectivities = keys(end)
        data.obsp[distances] = graph.distances
        data.obsp[connectivities] = graph.connectivities
        params = {"n_neighbors": graph.n_neighbors, "method": "umap", "metric": graph.metric}
        data.uns[f"neighbors{end}"] = {
            "distances_key": distances,
            "connectivities_key": connectivities,
            "params": params | ({"use_rep": searched} if searched else {}),
        }

    def variable_features(self, positions: np.ndarray) -> None:
        if self.owner is not None:
            var = self.owner.var
            end = self._suffix(lambda end: f"highly_variable{end}" in var, "var['highly_variable%s']")
            var[f"highly_variable{end}"] = np.isin(np.arange(len(var)), self.places[positions])

    def markers(self, markers: pd.DataFrame, clusters: str) -> None:
        """The p-values are NaN, since clusters that were found in the same data would make them too small."""
        markers = markers.assign(names=markers.feature.astype(str).astype(object), p=np.nan)
        groups = dict(list(markers.groupby("group", observed=True)))
        columns = {"names": "names", "scores": "score", "logfoldchanges": "log_fold_change"}
        end = self._suffix(
            lambda end: f"rank_genes_groups{end}" in self.data.uns, "uns['rank_genes_groups%s']"
        )
        entry: dict[str, Any] = {
            key: pd.DataFrame(
                {str(group): rows[column].to_numpy() for group, rows in groups.items()}
            ).to_records(index=False)
            for key, column in (columns | {"pvals": "p", "pvals_adj": "p"}).items()
        }
        is_raw = self.owner is not None and self.owner is not self.data
        entry["params"] = {
            "groupby": clusters,
            "reference": "rest",
            "method": "torchreduce",
            "use_raw": is_raw,
        }
        self.data.uns[f"rank_genes_groups{end}"] = entry

    def _suffix(self, is_taken: Any, place: str, preferred: tuple[str, ...] = ()) -> str:
        if end := free_suffix(is_taken, preferred):
            self.notes.append(
                f"In embedding.h5ad, {place % ''} is the input's, and this run's is {place % end}."
            )
        return end


def _feature_places(data: Any, features: list[str] | None, is_of_x: bool) -> tuple[Any, np.ndarray]:
    """`data` or its `raw`, whichever lists all the table's features; and the place of each there."""
    if features is None:
        return data if is_of_x else None, np.arange(data.n_vars)
    for owner in (data, data.raw):
        if (
            owner is not None
            and ((places := numbered(owner.var_names).get_indexer(numbered(features))) >= 0).all()
        ):
            return owner, places
    return None, np.arange(0)
