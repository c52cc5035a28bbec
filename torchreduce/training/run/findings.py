"""What a run finds out about a map: its scores, its clusters and its tables."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchreduce import analysis, plot
from torchreduce.analysis.communities import LEIDEN_NEIGHBORS
from torchreduce.analysis.dominance import SAMPLE_ROWS, dominant_columns
from torchreduce.analysis.held_out import Fold, folds_of, saw_labels
from torchreduce.analysis.scores import is_quick_to_search
from torchreduce.analysis.spaces import fitted_space
from torchreduce.core.chain import Chain, Stages, after_step, needed_by
from torchreduce.core.diagnostics import Keeps, Loadings, Score
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.side_inputs import at_rows
from torchreduce.graph.neighbor_graph import NeighborGraph, neighbors
from torchreduce.inputs.objects import Named
from torchreduce.inputs.pair_matrices import as_square
from torchreduce.io.table import rows_at
from torchreduce.methods import METHODS
from torchreduce.report.colours import Classes, Numbers
from torchreduce.report.page.points import Map
from torchreduce.report.report import Report
from torchreduce.report.verdict import remedy_for_gaps
from torchreduce.report.wording import axis_titles
from torchreduce.runtime.devices import on_best_device
from torchreduce.training.run.clusters import (
    clusters_of_the_fit,
    find_clusters,
    keep_with_model,
    on_held_out_rows,
    without_unrelated,
)
from torchreduce.training.run.reference import keep_reference
from torchreduce.training.run.run import Run

NARROW_COLUMNS = 50
MOST_SEARCHED_ROWS = 200_000
MOST_NAMED_ROWS = 60
COMPARED_CELLS = 2**26  # more data than this is scored on a sample of its rows


@dataclass
class Findings:
    """The map `z` of a run's data by `model`.

    It is judged against the data before any PCA step, or after any correction that follows that step.
    """

    run: Run
    model: Any
    z: np.ndarray
    is_training_data: bool = True
    scores: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        table = self.run.table
        stages = Stages.of(self.model)
        self.preparation = stages.preparation
        self.pca_step = stages.compression
        self.correction = stages.correction
        self.reduction = stages.reduction
        self.method = stages.method
        self.features = np.arange(table.values.shape[1])  # the positions of the columns that were kept
        for step in self.preparation.steps():
            self.features = self.features[
                getattr(step.tensors, "features_", torch.arange(step.n_components_)).cpu().numpy()
            ]
        self.rows = self.sample(max(2000, min(100_000, COMPARED_CELLS // len(self.features))))
        self.has_new_clusters = False
        self.clustering = self._clusters()
        self.kept_for_new_rows = keep_reference(self.run, self.model, self.z) if self.is_training_data else []

    def _clusters(self) -> analysis.Clustering | None:
        run = self.run
        found = None if self.is_training_data else clusters_of_the_fit(run, self.method, self.z)
        if found is None and len(self.z) > 2:
            graph = self.data_graph if run.config["cluster"]["method"] == "leiden" else None
            found = find_clusters(run, self.z, graph)
            self.has_new_clusters = found is not None and not self.is_training_data
        if found is None:
            return None
        found = without_unrelated(run, found, self.method, self.z)
        return on_held_out_rows(run, found, self.held_out) if self.held_out else found

    @functools.cached_property
    def held_out(self) -> Fold | None:
        """For a method that saw these rows' labels: a second map, with some rows whose labels it did not."""
        table = self.run.table
        if table.labels is None or len(table) < 4 or not saw_labels(self.model, table.named(), self.side()):
            return None
        return next(
            folds_of(self.model, table.named(), pd.Series(table.labels), self.run.config["seed"], self.side())
        )

    def side(self, rows: Any = slice(None)) -> dict[str, Any]:
        """Those rows of the side inputs that came from the columns of the data."""
        return at_rows(self.run.table.side, rows)

    def through(self, steps: Chain, rows: np.ndarray) -> Any:
        """The given rows of the data after some of the model's steps."""
        values = self.run.table.values
        x = values if len(rows) == len(self.z) else rows_at(values, rows)
        return steps.transform(x, **needed_by(steps, self.side(rows)))

    def dominant_columns(self) -> list[str]:
        if len(self.z) <= 2 or takes_pair_matrix(self.method) or self.correction:
            return []
        rows = self.sample(SAMPLE_ROWS)
        names = self.feature_names()
        places = self.analyser(rows)(
            lambda space, device: dominant_columns(space, self.z[rows], self.reduction)
        )
        return [names[place] if self.run.table.features else f"column {names[place]}" for place in places]

    def save_model(self, path: Path) -> None:
        if self.clustering:
            keep_with_model(self.clustering, self.method)
        self.model.save(path)

    def revealed(self) -> list[str]:
        """What that file holds of the data."""
        kept = [said.words for said in self.method.diagnostics() if isinstance(said, Keeps)]
        kept += self.kept_for_new_rows
        if self.clustering is None:
            return kept
        return [
            *kept,
            "the clusters' centres" if self.run.config["cluster"]["method"] == "kmeans" else "the map",
        ]

    @functools.cached_property
    def data_graph(self) -> NeighborGraph:
        """The neighbours among the rows that the method saw, after PCA if they are wide."""
        settings = self.method.get_params()
        seed = self.run.config["seed"]
        x = self.narrow_rows
        metric = settings.get("metric", "euclidean")
        count = min(settings.get("n_neighbors", LEIDEN_NEIGHBORS), len(self.z) - 1)
        return neighbors(
            x, count, metric, types=settings.get("types"), random_state=seed, device=self.run.wanted_device
        )

    @property
    def searches_neighbors(self) -> bool:
        return "graph" in self.method.side_inputs

    @functools.cached_property
    def principal_components(self) -> tuple[Any, np.ndarray]:
        """The run's own PCA step, or else a new one; and its scores."""
        x = self._prepared_rows
        if self.pca_step is not None:
            return self.pca_step, self.pca_step.transform(x)
        count = min(NARROW_COLUMNS, x.shape[0] - 1, x.shape[1])
        seed = self.run.config["seed"]
        pca = METHODS["pca"](count, random_state=seed, device=self.run.wanted_device)
        with warnings.catch_warnings(action="ignore"):  # a warning of low rank here is not about the map
            return pca, pca.fit_transform(x)

    @property
    def _prepared_rows(self) -> Any:
        return functools.reduce(
            lambda x, step: after_step(step, x, self.run.table.side),
            self.preparation.steps(),
            self.run.table.named(),
        )

    @functools.cached_property
    def narrow_rows(self) -> Any:
        if self.correction:
            x = self._prepared_rows if self.pca_step is None else self.principal_components[1]
            x = self.correction.transform(x, **needed_by(self.correction, self.side()))
            return Named(x, pd.Index(self.run.table.ids), None, is_features=True)
        is_euclidean = getattr(self.method, "metric", "euclidean") == "euclidean"
        is_wide = min(len(self.z), len(self.features)) > NARROW_COLUMNS
        if self.pca_step is not None or (is_euclidean and is_wide):
            return Named(self.principal_components[1], pd.Index(self.run.table.ids), None, is_features=True)
        return self._prepared_rows

    def neighbors_kept(self) -> np.ndarray | None:
        """`point_recall`, if that is quick. Large data is searched as for Leiden."""
        n = len(self.z)
        device = self.run.wanted_device
        if n <= 2 or not self.scores.get("neighbours"):
            return None
        if len(self.rows) == n and is_quick_to_search(n, len(self.features)):
            return self.analyser(self.rows)(analysis.point_recall, self.z)
        is_plain = getattr(self.method, "metric", None) == "euclidean" and self.searches_neighbors
        return (
            analysis.point_recall(self.narrow_rows, self.z, device=device)
            if is_plain and n <= MOST_SEARCHED_ROWS
            else None
        )

    def analyser(self, rows: np.ndarray) -> Callable[..., Any]:
        """Runs analyses of the given rows as the method compares them, each on a device that has room."""
        space_on = functools.cache(functools.partial(fitted_space, self.reduction, self.reference(rows)))

        def analysed(work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            return on_best_device(
                lambda device: work(space_on(device), *arguments, device=device, **options),
                self.run.wanted_device,
            )

        return analysed

    def score(self) -> dict[str, Any]:
        labels = self.run.table.labels
        if (self.is_training_data or not takes_pair_matrix(self.method)) and len(self.rows) > 2:
            self.scores |= analysis.quality(
                self.reference(self.rows),
                self.z[self.rows],
                None if labels is None else labels[self.rows],
                model=self.reduction,
                side=self.side(self.rows),
                random_state=self.run.config["seed"],
                device=self.run.wanted_device,
            ) | {"rows_compared": len(self.rows)}
        self.scores |= self.clustering.scores if self.clustering else {}
        if self.is_training_data:
            self.scores |= {
                said.name: said.value for said in self.method.diagnostics() if isinstance(said, Score)
            }
            self.scores["is_approximate"] = self.method.is_approximate_
            self.scores |= (
                {"approximation": self.method.approximation_} if self.method.is_approximate_ else {}
            )
        return self.scores

    def reference(self, rows: np.ndarray) -> Any:
        """The given rows of the data, as the analyses take them."""
        values = self.run.table.values
        if takes_pair_matrix(self.method):
            return as_square(values, "The matrix", missing=True)[rows][:, rows]
        return self.through(Stages.of(self.model).to_reference, rows)

    def draw_map(self, report: Report, beneath: np.ndarray | None = None) -> None:
        """Shares of the variance and the stress are of the fitted rows, so new rows' figures lack them."""
        report.dominant_columns = self.dominant_columns()
        report.remedy_for_gaps = remedy_for_gaps(self.method) if self.is_training_data else ""
        titles = axis_titles(None, self.z.shape[1], self.method, with_shares=self.is_training_data)
        report.points.maps = [Map("", self.z, titles, beneath)]
        report.points.preferred = self.features
        z = pd.DataFrame(self.z, columns=titles)
        model = self.method if self.is_training_data else None
        labels = (
            None
            if self.run.table.labels is None
            else pd.Series(self.run.table.labels, name=self.run.table.label_name)
        )
        report.figures["map"] = (
            plot.embedding(z, labels, model=model, names=self.names(), beneath=beneath, title=report.title),
            "",
        )
        if self.clustering:
            clusters = self.clustering.names
            if self.has_new_clusters:
                clusters = clusters.rename_categories(lambda name: f"new {name}")
            report.points.colourings.append(("cluster", Classes.of(clusters, len(z))))
            report.figures["clusters"] = (
                plot.embedding(
                    z, clusters, model=model, beneath=beneath, title=f"Clusters in {self.run.data_name}"
                ),
                "",
            )
            if (confusion := self.clustering.confusion) is not None and max(confusion.shape) <= 30:
                report.figures["confusion"] = (
                    plot.confusion(confusion),
                    "The rows of each label in each cluster.",
                )
        if (kept := self.neighbors_kept()) is not None:
            report.points.colourings.append(("neighbours kept", Numbers(kept)))

    def components(self) -> np.ndarray | None:
        """The method's loadings on those columns, (k, p), if it has any."""
        said = next((said for said in self.method.diagnostics() if isinstance(said, Loadings)), None)
        if said is None:
            return None
        rows = said.patterns.double()
        if self.pca_step is not None:
            rows = rows @ self.pca_step.tensors.components_.to(rows)
        return rows.cpu().numpy()

    def feature_names(self) -> list[str]:
        names = self.run.table.features
        return [str(place) if names is None else names[place] for place in self.features]

    def image_shape(self) -> tuple[int, ...] | None:
        return self.run.table.image_shape if len(self.features) == self.run.table.values.shape[1] else None

    def names(self) -> np.ndarray | None:
        ids = self.run.table.ids
        return ids if ids.dtype.kind in "OU" and len(ids) <= MOST_NAMED_ROWS else None

    def sample(self, size: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self.run.config["seed"]).permutation(len(self.z))[:size])
