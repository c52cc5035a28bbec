"""The steps that `preprocess` puts before a method."""

import dataclasses
from typing import Any

import pandas as pd
import torch

from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.saving import describe, rebuild
from torchreduce.inputs.objects import Named
from torchreduce.inputs.rules import AUTO, NONE, SHARE, integer
from torchreduce.io.files import read_tensors, write_tensors
from torchreduce.methods import METHODS, STEPS
from torchreduce.ops.rows import MappedRows, Rows
from torchreduce.runtime.devices import on_best_device
from torchreduce.runtime.shard import ALONE
from torchreduce.training.processes.arithmetic import round_alike
from torchreduce.training.run.run import Run

COSINE_COMPONENTS = 120  # embeddings need more than images or cells do. These fill the search's cache lines


def fit_steps(
    run: Run, method: Reducer, saved: list[dict[str, Any]] | None = None
) -> tuple[list[Reducer], Any]:
    """The fitted steps, and the data after them. `saved` describes those that a checkpoint holds."""
    x = run.table.named()
    steps = _planned(run, method) if saved is None else [rebuild(step, {}).to(run.device) for step in saved]
    for place, step in enumerate(steps):
        if run.survey:
            steps[place], x = _streamed(step, place, x, run)
        else:
            steps[place] = step = _fitted(step, x, run) if saved is None else step
            x = after_step(step, x)
    return steps, x


def _planned(run: Run, method: Reducer) -> list[Reducer]:
    settings, (n, width) = dict(run.config["preprocess"]), run.table.values.shape
    count = settings.pop("pca")
    (AUTO | NONE | integer(0) | SHARE).check("preprocess.pca", count := count or None)
    width = min(width, top) if integer(1).allows(top := settings["top_features"]) else width
    metric, by_angle = method.get_params().get("metric", "euclidean"), False
    if count == "auto":
        by_angle = metric == "cosine" and bool(run.survey) and not run.table.values.is_sparse
        usual = method.advice.pca_first and (COSINE_COMPONENTS if by_angle else method.advice.pca_first)
        count = usual if usual and (by_angle or metric == "euclidean") and min(n, width) > usual else None
    # Sparse data can stay sparse if the next step centres it anyway.
    stays_sparse = count or (method.advice.centers_sparse_rows and getattr(method, "center", True))
    settings["center"] = "auto" if stays_sparse else True
    steps: list[Reducer] = (
        [STEPS["preprocess"](**settings)] if any(v for key, v in settings.items() if key != "center") else []
    )
    steps += [METHODS["pca"](count, center=not by_angle, random_state=run.config["seed"])] if count else []
    if steps and takes_pair_matrix(method):
        raise ValueError("preprocess works on a table of rows, and cannot be used with a precomputed matrix.")
    return steps


def _streamed(step: Reducer, place: int, x: Named, run: Run) -> tuple[Reducer, Named]:
    """For rows on disk. The processes fit the step together, and it is applied as the rows are read."""
    assert run.shard.scratch
    path, checked = run.shard.scratch.folder / f"step-{place}.pt", None
    if not step.__sklearn_is_fitted__():
        if not run.shard.from_first(path.exists()):
            checked = _fit_together(step, x, run)
            if run.writes:
                write_tensors(describe(step), path)
            run.shard.wait_for_all()
        step = rebuild(read_tensors(path, "a fitted step"), {}).to(run.device)
    return step, _named_after(
        step, x, step.transformed_rows(x.values) if checked is None else step.rows_after(checked)
    )


def _fit_together(step: Reducer, x: Named, run: Run) -> Rows | None:
    """Gives the checked rows, which may be a copy that is quicker to read."""
    is_shared = run.shard.world == 1 or round_alike(run.shard, run.device)
    if not (is_shared or run.writes):
        return None
    shard = run.shard if is_shared else ALONE.with_scratch(run.shard.scratch)
    if step.keeps_angles:  # then a long row must count for no more than a short one
        x = dataclasses.replace(x, values=MappedRows(x.values, torch.nn.functional.normalize, x.shape[1]))
    problem = on_best_device(lambda device: step.solve(step.check_input(x, shard, device)), run.wanted_device)
    return problem.rows if is_shared and not step.keeps_angles else None


def _fitted(step: Reducer, x: Any, run: Run) -> Reducer:
    """By the first process alone, so that neither the number of processes nor their kinds change it."""
    if run.writes:
        on_best_device(lambda device: step.solve(step.check_input(x, device=device)), run.wanted_device)
    if run.shard.world == 1:
        return step
    return rebuild(run.shard.from_first(describe(step) if run.writes else None), {}).to(run.device)


def after_step(step: Reducer, x: Any) -> Named:
    return _named_after(step, x, step.transform(x))


def _named_after(step: Reducer, x: Any, values: Any) -> Named:
    """The rows keep their names, for the next step's messages."""
    has_names = step.keeps_columns and step.column_names_ is not None
    columns = pd.Index(step.get_feature_names_out()) if has_names else None
    return Named(values, x.index, columns, is_features=True)


def on_every_column(step: Any) -> Any:
    """An unfitted step that treats the rows as the fitted `step` does, but keeps every column, unscaled."""
    return type(step)(step.total_, step.log1p, step.impute)
