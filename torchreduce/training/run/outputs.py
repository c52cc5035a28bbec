"""A run's map and clusters as files, with the stages before the map for those who go on in scanpy."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce import analysis
from torchreduce.analysis.communities import fuzzy_graph
from torchreduce.core.reducer import takes_pair_matrix
from torchreduce.core.registry import name_of
from torchreduce.io.outputs.results import Result, note_of_escapes
from torchreduce.io.outputs.scanpy_names import Components, Graph, Stages
from torchreduce.io.table import Table
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.preprocessing import on_every_column
from torchreduce.training.run.row_results import join_rows

TINY = 1e-9  # keeps a fold change finite, as in scanpy


def write_tables(findings: Findings, folder: Path, predictions: pd.DataFrame | None = None) -> None:
    run, method = findings.run, findings.method
    name = name_of(type(method)).rpartition(".")[2]
    loadings = findings.components() if findings.is_training_data else None
    components = _components(findings, method, findings.z, loadings)
    clusters = findings.clustering.assignments if findings.clustering else None
    result = Result(
        run.table,
        name,
        components,
        clusters,
        functools.partial(_stages, findings, name),
        not run.survey,
        predictions,
    )
    if run.survey:
        join_rows(run, folder)
    for note in result.write(folder, run.config["output"]) + note_of_escapes(run.escaped_texts):
        run.say(note)


def _components(findings: Findings, model: Any, scores: Any, loadings: np.ndarray | None) -> Components:
    def fitted(name: str) -> Any:
        return getattr(model.tensors, name).cpu().numpy() if hasattr(model.tensors, name) else None

    variances = {
        "variance": fitted("explained_variance_"),
        "variance_ratio": fitted("explained_variance_ratio_"),
    }
    return Components(
        np.asarray(scores),
        None if loadings is None else pd.DataFrame(loadings.T, findings.features),
        None if variances["variance"] is None else variances,
        fitted("eigenvalues_"),
    )


def _stages(findings: Findings, method_name: str) -> Stages:
    stages = Stages()
    table = findings.run.table
    if len(findings.features) < table.values.shape[1]:
        stages.variable_features = findings.features
    if len(table) <= 2 or (takes_pair_matrix(findings.method) and not findings.is_training_data):
        return stages
    if findings.run.config["cluster"]["method"] == "leiden" or findings.searches_neighbors:
        graph = findings.data_graph
        weights = scipy.sparse.csr_matrix(fuzzy_graph(graph, len(table)))
        stages.graph = Graph(graph.to_scipy(), weights, graph.indices.shape[1] + 1, graph.metric or "")
    if findings.correction:
        stages.corrected = findings.narrow_rows.values
    if not _is_numeric_table(findings):
        return stages
    if method_name != "pca" and (stages.graph or findings.pca_step):
        model, scores = findings.principal_components
        stages.pca = _components(findings, model, scores, model.tensors.components_.cpu().numpy())
    stages.markers = _markers(findings, table)
    return stages


def _is_numeric_table(findings: Findings) -> bool:
    """Under other metrics the data may hold categories, missing cells or distances."""
    return getattr(findings.method, "metric", "euclidean") in ("euclidean", "cosine", "correlation") and (
        not takes_pair_matrix(findings.method)
    )


def _markers(findings: Findings, table: Table) -> pd.DataFrame | None:
    """Among all the features, and not only the variable ones."""
    clusters = pd.Series(findings.clustering.assignments if findings.clustering else [], dtype="Int64")
    clusters = clusters.where(clusters >= 0)
    first = next(iter(findings.preparation.steps()), None)
    step = None if first is None or first.removes_batches else on_every_column(first)
    if (
        clusters.nunique() < 2
        or table.features is None
        or (table.missing_cells() and not (step and step.impute))
    ):
        return None
    values = step.fit_transform(table.named()) if step else table.values
    names = list(step.get_feature_names_out()) if step else table.features
    markers = analysis.markers(values, clusters.array, features=names)
    means = markers[["mean", "mean_elsewhere"]].to_numpy()
    means = np.expm1(means) if step and step.log1p else means
    with np.errstate(invalid="ignore"):
        changes = np.log2((means[:, 0] + TINY) / (means[:, 1] + TINY))
    if step and step.log2:
        return markers.assign(log_fold_change=means[:, 0] - means[:, 1])
    return markers.assign(log_fold_change=changes if step and step.log1p else np.nan)
