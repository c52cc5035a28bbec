"""A run's clusters: finding them, keeping them with the model, and giving them to new rows."""

import dataclasses
from typing import Any

import numpy as np
import torch

from torchreduce import analysis
from torchreduce.analysis.clustering import Clustering, Landmarks, check_clustering
from torchreduce.analysis.held_out import Fold
from torchreduce.core.reducer import Reducer
from torchreduce.graph.neighbor_graph import NeighborGraph
from torchreduce.training.run.run import Run

KEPT_AS = {field.name: f"landmark_{field.name}_" for field in dataclasses.fields(Landmarks)}


def check_cluster_settings(run: Run) -> None:
    settings = run.config["cluster"]
    if settings["method"] is not None:
        check_clustering(**settings, prefix="cluster.")
    if (k := settings["k"]) and k > len(run.table):
        raise ValueError(f"cluster.k={k} is more than the {len(run.table)} rows.")


def find_clusters(run: Run, z: Any, graph: NeighborGraph | None = None) -> Clustering | None:
    if (settings := run.config["cluster"])["method"] is None:
        return None
    return analysis.cluster(
        z, labels=run.table.labels, graph=graph, random_state=run.config["seed"], **settings
    )


def without_unrelated(run: Run, clustering: Clustering, method: Reducer, z: np.ndarray) -> Clustering:
    """A row that was set apart from the map is in no cluster."""
    if not (is_apart := method.is_set_apart(torch.from_numpy(z)).numpy()).any():
        return clustering
    assignments = np.where(is_apart, -1, clustering.assignments)
    return Clustering.of(z, assignments, clustering.landmarks, run.table.labels, run.config["seed"])


def on_held_out_rows(run: Run, clustering: Clustering, fold: Fold) -> Clustering:
    """For a map that saw the labels: with their agreement on rows that it did not see."""
    settings, seed = run.config["cluster"], run.config["seed"]
    if settings["method"] == "leiden" or "ari" not in clustering.scores:  # Leiden works on the data
        return clustering
    labels = run.table.labels[fold.rows]
    held = fold.is_held_out
    size = settings["min_cluster_size"]
    settings = settings | {
        "k": settings["k"] and min(settings["k"], int((~held).sum())),
        "min_cluster_size": size and max(2, size * int((~held).sum()) // len(run.table)),
    }
    taught = analysis.cluster(fold.z[~held], labels=labels[~held], random_state=seed, **settings)
    fair = Clustering.of(fold.z[held], taught.predict(fold.z[held]), taught.landmarks, labels[held], seed)
    scores = {name: clustering.scores[name] for name in ("clusters", "silhouette")}
    # The other fit numbers its clusters in its own way, so its table would not match the map.
    return dataclasses.replace(clustering, scores=fair.scores | scores, confusion=None)


def keep_with_model(clustering: Clustering, method: Reducer) -> None:
    method.add_fitted(
        {
            kept_as: torch.from_numpy(getattr(clustering.landmarks, name)).to(method._home)
            for name, kept_as in KEPT_AS.items()
        }
    )


def clusters_of_the_fit(run: Run, method: Reducer, z: np.ndarray) -> Clustering | None:
    """Those that the new rows fall into. None if the model was saved without any."""
    if run.config["cluster"]["method"] is None or not hasattr(method.tensors, KEPT_AS["points"]):
        return None
    landmarks = Landmarks(*(getattr(method.tensors, name).cpu().numpy() for name in KEPT_AS.values()))
    return Clustering.of(z, landmarks.assign(z), landmarks, run.table.labels, run.config["seed"])
