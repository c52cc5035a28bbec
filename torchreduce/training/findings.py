"""What a run says about a map: scores, clusters, and the method's own checks."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce import analysis, plot
from torchreduce.analysis.spaces import fitted_space
from torchreduce.data.table import take_rows
from torchreduce.files import write_csv
from torchreduce.inputs.pair_matrices import as_square
from torchreduce.inputs.parameters import NONE, integer, one_of
from torchreduce.inputs.tables import as_matrix
from torchreduce.methods.chain import Chain
from torchreduce.methods.ica import ICA
from torchreduce.methods.pca import PCA
from torchreduce.report.page import Report
from torchreduce.training.preprocessing import takes_pair_matrix
from torchreduce.training.run import Run

COMPARED_CELLS = 2**26  # more data than this is scored on a sample of its rows
TREE_ROWS = 1500
# Scores that are fitted attributes, where a method has them.
OWN_SCORES: dict[str, tuple[str, Any]] = {
    "kl_divergence": ("kl_divergence_", float),
    "stress": ("stress_", float),
    "stress_is_estimate": ("stress_is_estimate_", bool),
    "loss": ("loss_", float),
    "explained_variance": ("explained_variance_ratio_", lambda shares: float(shares.sum())),
    "goodness_of_fit": ("goodness_of_fit_", lambda fits: float(fits[0])),
    "is_euclidean": ("is_euclidean_", bool),
    "exact_dimensions": ("exact_dimensions_", int),
    "negentropy": ("negentropy_", lambda values: float(values.sum())),
    "least_stability": ("stability_", lambda values: float(values.min())),
    "iterations": ("n_iter_", int),
    "is_approximate": ("is_approximate_", bool),
    "approximation": ("approximation_", str),
}


def check_cluster_settings(run: Run) -> None:
    (NONE | one_of("kmeans", "hierarchical")).check("cluster.method", run.config["cluster"]["method"])
    (NONE | integer(1)).check("cluster.k", k := run.config["cluster"]["k"])
    if k and k > len(run.table):
        raise ValueError(f"cluster.k={k} is more than the {len(run.table)} rows.")


def find_clusters(run: Run, z: Any) -> analysis.Clustering | None:
    method, k = run.config["cluster"]["method"], run.config["cluster"]["k"]
    return method and analysis.cluster(z, k, run.table.labels, method=method, random_state=run.config["seed"])


@dataclass
class Findings:
    """The map `z` of a run's data by `model`. It is judged against the data before any PCA step."""

    run: Run
    model: Any
    z: np.ndarray
    scores: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.method: Any = self.model[-1] if isinstance(self.model, Chain) else self.model
        table = self.run.table
        self.preparation, self.reduction = (
            self.model.split() if isinstance(self.model, Chain) else (Chain(), self.model)
        )
        self.rows = self._sample(max(2000, min(100_000, COMPARED_CELLS // table.values.shape[1])))
        self.clustering = find_clusters(self.run, self.z) if len(table) > 2 else None

    def score(self, is_training_data: bool = True) -> dict[str, Any]:
        labels = self.run.table.labels
        if (is_training_data or not takes_pair_matrix(self.method)) and len(self.rows) > 2:
            self.scores |= analysis.quality(
                self.reference(self.rows),
                self.z[self.rows],
                None if labels is None else labels[self.rows],
                model=self.reduction,
                random_state=self.run.config["seed"],
            ) | {"rows_compared": len(self.rows)}
        self.scores |= self.clustering.scores if self.clustering else {}
        for name, (attribute, convert) in OWN_SCORES.items() if is_training_data else ():
            if (value := getattr(self.method, attribute, None)) is not None:
                self.scores[name] = convert(value)
        return self.scores

    def reference(self, rows: np.ndarray) -> Any:
        """The given rows of the data, as the analyses take them."""
        values = self.run.table.values
        if takes_pair_matrix(self.method):
            return as_square(values, "The matrix", missing=True)[rows][:, rows]
        return self.preparation.transform(values if len(rows) == len(self.z) else take_rows(values, rows))

    def draw_map(self, report: Report) -> None:
        report.maps["The first two columns of embedding.csv."] = self.z
        report.figures["map"] = (
            plot.embedding(self.z, self.run.table.labels, names=self._names(), title=report.title),
            "",
        )
        if self.clustering:
            report.colourings["cluster"] = pd.Categorical(self.clustering.assignments)
            if (confusion := self.clustering.confusion) is not None and max(confusion.shape) <= 30:
                report.figures["confusion"] = (
                    plot.confusion(confusion),
                    "The rows of each label in each cluster.",
                )

    def draw_checks(self, report: Report, history: Any) -> None:
        method, figures = self.method, report.figures
        if isinstance(method, PCA):
            figures["scree"] = (
                plot.scree(method.explained_variance_ratio_),
                "The variance that each component explains.",
            )
        elif hasattr(method, "eigenvalues_"):
            figures["scree"] = (
                plot.scree(method.eigenvalues_, "eigenvalue"),
                "Negative eigenvalues are what no map can draw.",
            )
        if hasattr(method, "stress_") or hasattr(method, "goodness_of_fit_"):
            self._draw_distances(report)
        if self.components() is not None:
            self._draw_components(report)
        if hasattr(method, "decoder_") and hasattr(method, "inverse_transform"):
            rows, table = self._sample(500), self.run.table
            restored = self.reduction.inverse_transform(self.z[rows])
            figure = plot.reconstructions(
                as_matrix(self.reference(rows)), restored, table.image_shape, table.features
            )
            figures["reconstructions"] = figure, "Inputs beside their reconstructions."
        curve = pd.DataFrame(history).drop(columns=["iteration", "start"], errors="ignore")
        if hasattr(method, "learning_curve_") or (len(curve) > 2 and curve.shape[1] > 1):
            figures["curves"] = (
                plot.curves(getattr(method, "learning_curve_", curve)),
                "The objective during the fit, restarts included.",
            )

    def components(self) -> np.ndarray | None:
        """A linear method's loadings on the data's own columns, (k, p). For ICA, each source's pattern."""
        if not hasattr(self.method, "components_"):
            return None
        fitted = self.method.tensors
        rows = (fitted.mixing_.T if isinstance(self.method, ICA) else fitted.components_).double()
        if isinstance(self.reduction, Chain):
            rows = rows @ self.reduction.steps()[0].tensors.components_.double()
        return rows.cpu().numpy()

    def write_tables(self, folder: Path, with_components: bool = True) -> None:
        table = self.run.table
        self.run.write_embedding(self.z, folder / "embedding.csv")
        if self.clustering:
            write_csv(
                pd.DataFrame({"id": table.ids, "cluster": self.clustering.assignments}),
                folder / "clusters.csv",
            )
        if with_components and (rows := self.components()) is not None:
            columns = {f"z{axis + 1}": row for axis, row in enumerate(rows)}
            write_csv(
                pd.DataFrame({"feature": table.features or range(rows.shape[1])} | columns),
                folder / "components.csv",
            )

    def _draw_distances(self, report: Report) -> None:
        rows, labels = self._sample(TREE_ROWS), self.run.table.labels
        x, z, everything = (
            fitted_space(self.reduction, self.reference(rows)),
            self.z[rows],
            len(rows) == len(self.z),
        )
        tree = analysis.spanning_tree(x, z)
        self.scores |= {
            "tree_length": tree.total_length,
            "tree_edges_kept": (tree.shared_edges or 0) / len(tree.edges),
        }
        figure = plot.embedding(z, None if labels is None else labels[rows], names=self._names(), tree=tree)
        of = "the data" if everything else f"{len(rows):,} random rows"
        report.figures["tree"] = (
            figure,
            f"The minimum spanning tree of {of}. Long, red or crossing edges show where the map misleads.",
        )
        caption = (
            "Shepard diagram, for all pairs of at most 500 rows. The tighter the band, the truer the map."
        )
        report.figures["shepard"] = plot.shepard(analysis.shepard(x, z)), caption
        if everything:
            kind = {"Sammon": "sammon", "NonmetricMDS": "nonmetric"}.get(type(self.method).__name__, "metric")
            report.colourings["share of stress"] = analysis.point_stress(x, z, stress=kind)

    def _draw_components(self, report: Report) -> None:
        table, rows, figures = self.run.table, self.components(), report.figures
        if table.image_shape:
            figures["components"] = (
                plot.component_images(rows, table.image_shape),
                "The components as images.",
            )
            return
        figures["loadings"] = (
            plot.loadings(rows, table.features),
            "The largest loadings of the first components.",
        )
        if isinstance(self.method, PCA) and self.z.shape[1] > 1:
            figures["biplot"] = (
                plot.biplot(self.z, rows, table.features, table.labels, names=self._names()),
                "Arrows point where each feature grows.",
            )
        if isinstance(self.method, ICA):
            figures["sources"] = plot.sources(self.z), "The sources, in the order of the rows."

    def _names(self) -> np.ndarray | None:
        return self.run.table.ids if self.run.table.ids.dtype.kind in "OU" else None

    def _sample(self, size: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self.run.config["seed"]).permutation(len(self.z))[:size])
