"""The steps that `preprocess` puts before a method."""

from typing import Any

import pandas as pd

from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.saving import describe, rebuild
from torchreduce.inputs.objects import Named
from torchreduce.inputs.rules import AUTO, NONE, SHARE, integer
from torchreduce.methods import METHODS, STEPS
from torchreduce.runtime.devices import on_best_device
from torchreduce.training.run.run import Run


def fit_steps(run: Run, method: Reducer) -> tuple[list[Reducer], Any]:
    """The fitted steps, and the data after them."""
    settings = dict(run.config["preprocess"])
    x = run.table.named()
    count = settings.pop("pca")
    (AUTO | NONE | integer(0) | SHARE).check("preprocess.pca", count := count or None)
    width = min(x.shape[1], top) if integer(1).allows(top := settings["top_features"]) else x.shape[1]
    if count == "auto":
        usual = method.advice.pca_first
        is_euclidean = method.get_params().get("metric", "euclidean") == "euclidean"
        count = usual if usual and is_euclidean and min(x.shape[0], width) > usual else None
    # Sparse data can stay sparse if the next step centres it anyway.
    settings["center"] = "auto" if count or method.advice.centers_sparse_rows else True
    steps: list[Reducer] = (
        [STEPS["preprocess"](**settings)] if any(v for key, v in settings.items() if key != "center") else []
    )
    steps += [METHODS["pca"](count, random_state=run.config["seed"])] if count else []
    if steps and takes_pair_matrix(method):
        raise ValueError("preprocess works on a table of rows, and cannot be used with a precomputed matrix.")
    for place, step in enumerate(steps):
        steps[place] = step = _fitted(step, x, run)
        x = after_step(step, x)
    return steps, x


def _fitted(step: Reducer, x: Any, run: Run) -> Reducer:
    """By the first process alone, so that neither the number of processes nor their kinds change it."""
    if run.writes:
        on_best_device(lambda device: step.solve(step.check_input(x, device=device)), run.wanted_device)
    if run.shard.world == 1:
        return step
    return rebuild(run.shard.from_first(describe(step) if run.writes else None), {}).to(run.device)


def after_step(step: Reducer, x: Any) -> Named:
    """The rows keep their names, for the next step's messages."""
    has_names = step.keeps_columns and step.column_names_ is not None
    columns = pd.Index(step.get_feature_names_out()) if has_names else None
    return Named(step.transform(x), x.index, columns, is_features=True)


def on_every_column(step: Any) -> Any:
    """An unfitted step that treats the rows as the fitted `step` does, but keeps every column, unscaled."""
    return type(step)(step.total_, step.log1p, step.impute)
