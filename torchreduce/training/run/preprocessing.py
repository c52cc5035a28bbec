"""The steps that `preprocess` puts before a method."""

from typing import Any

from torchreduce.core.preprocess import Preprocess
from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.solver import Problem
from torchreduce.inputs.parameters import AUTO, NONE, SHARE, integer
from torchreduce.io.table import Table
from torchreduce.methods.linear.pca import PCA
from torchreduce.training.run.run import Run


def fit_steps(run: Run, method: Reducer) -> tuple[list[Reducer], Any]:
    """The fitted steps, and the data after them."""
    settings, x = dict(run.config["preprocess"]), run.table.values
    count = settings.pop("pca")
    (AUTO | NONE | integer(0) | SHARE).check("preprocess.pca", count := count or None)
    if count == "auto":
        usual, is_euclidean = (
            method.advice.pca_first,
            method.get_params().get("metric", "euclidean") == "euclidean",
        )
        count = usual if usual and is_euclidean and min(x.shape) > usual else None
    steps: list[Reducer] = [Preprocess(**settings)] if any(settings.values()) else []
    steps += [PCA(count, random_state=run.config["seed"])] if count else []
    if steps and takes_pair_matrix(method):
        raise ValueError("preprocess works on a table of rows, and cannot be used with a precomputed matrix.")
    for step in steps:
        problem = step.check_input(x, run.shard, run.device)
        if step is steps[0]:
            name_columns(problem, run.table)
        step.solve(problem)
        x = step.transform(x)
    return steps, x


def name_columns(problem: Problem, table: Table) -> None:
    """Arrays and sparse matrices carry no names of their own."""
    problem.learned["column_names_"] = table.features
