"""The steps that `preprocess` puts before a method."""

from typing import Any

from torchreduce.data.table import Table
from torchreduce.inputs.parameters import AUTO, NONE, SHARE, integer
from torchreduce.methods.base import Problem, Reducer
from torchreduce.methods.pca import PCA
from torchreduce.methods.preprocess import Preprocess
from torchreduce.methods.tsne import TSNE
from torchreduce.training.run import Run

USUAL_PCA = 50


def takes_pair_matrix(method: Any) -> bool:
    return "precomputed" in (getattr(method, "metric", None), getattr(method, "kernel", None))


def fit_steps(run: Run, method: Reducer) -> tuple[list[Reducer], Any]:
    """The fitted steps, and the data after them."""
    settings, x = dict(run.config["preprocess"]), run.table.values
    count = settings.pop("pca")
    (AUTO | NONE | integer(0) | SHARE).check("preprocess.pca", count := count or None)
    if count == "auto":
        pays = isinstance(method, TSNE) and method.metric == "euclidean" and min(x.shape) > USUAL_PCA
        count = USUAL_PCA if pays else None
    steps: list[Reducer] = [Preprocess(**settings)] if any(settings.values()) else []
    steps += [PCA(count, random_state=run.config["seed"])] if count else []
    if steps and takes_pair_matrix(method):
        raise ValueError("preprocess works on a table of rows, and cannot be used with a precomputed matrix.")
    for step in steps:
        problem = step.pose(x, run.shard, run.device)
        if step is steps[0]:
            name_columns(problem, run.table)
        step.solve(problem)
        x = step.transform(x)
    return steps, x


def name_columns(problem: Problem, table: Table) -> None:
    """Arrays and sparse matrices carry no names of their own."""
    problem.learned["column_names_"] = table.features
