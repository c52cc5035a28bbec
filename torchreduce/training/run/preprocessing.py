"""The steps that `preprocess` puts before a method."""

import dataclasses
from typing import Any

import torch
from sklearn.base import clone

from torchreduce.core.chain import after_step, named_after, needed_by
from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.saving import describe, rebuild
from torchreduce.core.solver import Problem
from torchreduce.inputs.objects import Named
from torchreduce.inputs.rules import AUTO, FLAG, NONE, SHARE, integer, one_of
from torchreduce.io.files import read_tensors, write_tensors
from torchreduce.methods import METHODS, STEPS
from torchreduce.ops.rows import MappedRows, Rows
from torchreduce.runtime.devices import on_best_device
from torchreduce.runtime.shard import ALONE, Shard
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
            x = after_step(step, x, run.table.side)
        if (passed := getattr(steps[place].tensors, "passed_", None)) is not None:
            total = steps[place].n_features_in_
            run.note(f"min_rows and max_missing left out {total - len(passed):,} of the {total:,} columns.")
    return steps, x


def _planned(run: Run, method: Reducer) -> list[Reducer]:
    settings, (n, width) = dict(run.config["preprocess"]), run.table.values.shape
    count, theta = settings.pop("pca"), settings.pop("theta", 2.0)
    (AUTO | NONE | integer(0) | SHARE).check("preprocess.pca", count := count or None)
    FLAG.check("preprocess.within_batches", settings.pop("within_batches", False))
    removal = _removal(run, settings.pop("batch", None), method)
    width = min(width, top) if integer(1).allows(top := settings["top_features"]) else width
    metric, by_angle = method.get_params().get("metric", "euclidean"), False
    if count == "auto" and removal == "harmony":
        usual = STEPS["harmony"].advice.pca_first
        count = usual if min(n, width) > usual else None
    elif count == "auto":
        by_angle = metric == "cosine" and bool(run.survey) and not run.table.values.is_sparse
        usual = method.advice.pca_first and (COSINE_COMPONENTS if by_angle else method.advice.pca_first)
        count = usual if usual and (by_angle or metric == "euclidean") and min(n, width) > usual else None
    # Sparse data can stay sparse if the next step centres it anyway.
    stays_sparse = count or (method.advice.centers_sparse_rows and getattr(method, "center", True))
    prepare, center = STEPS["preprocess"], "auto" if stays_sparse else True
    # The batches' differences must not count in a column's deviation.
    is_scaled_later = removal == "regression" and settings["standardize"] is True
    first = prepare(**settings | ({"standardize": False} if is_scaled_later else {}), center=center)
    steps: list[Reducer] = [first] * (first.get_params() != prepare(center=center).get_params())
    steps += [STEPS["regress_out"]()] * (removal == "regression") + [
        prepare(standardize=True)
    ] * is_scaled_later
    steps += [METHODS["pca"](count, center=not by_angle, random_state=run.config["seed"])] if count else []
    steps += [STEPS["harmony"](theta, random_state=run.config["seed"])] * (removal == "harmony")
    if steps and takes_pair_matrix(method):
        raise ValueError("preprocess works on a table of rows, and cannot be used with a precomputed matrix.")
    return steps


def _removal(run: Run, asked: Any, method: Reducer) -> str | None:
    """The way in which the batches are removed before the method, if they are."""
    (NONE | one_of("harmony", "regression", "auto")).check("preprocess.batch", asked)
    side = run.table.side
    if asked == "auto":
        has_batches = "batch" in side and len(side["batch"].drop_duplicates()) > 1
        asked = "harmony" if has_batches and not method.removes_batches else None
    for name in sorted(side.keys() & {"covariates", "design"} - method.side_inputs.keys()):
        if asked != "regression":
            raise ValueError(f"data.{name} is for preprocess.batch=regression, which is not set.")
    return asked


def _side_inputs_for(step: Reducer, run: Run) -> dict[str, Any]:
    """A step that only prepares the columns sees the batches if it is to choose its features within them."""
    is_given = step.removes_batches or run.config["preprocess"].get("within_batches")
    return run.side_inputs_of(step) if is_given else {}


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
    if checked is None or needed_by(step, run.table.side):
        return step, after_step(
            step, x if checked is None else dataclasses.replace(x, values=checked), run.table.side
        )
    return step, named_after(step, x, step.rows_after(checked))


def _fit_together(step: Reducer, x: Named, run: Run) -> Rows | None:
    """Gives the checked rows, which may be a copy that is quicker to read."""
    is_shared = run.shard.world == 1 or round_alike(run.shard, run.device)
    if not (is_shared or run.writes):
        return None
    shard = run.shard if is_shared else ALONE.with_scratch(run.shard.scratch)
    if step.keeps_angles:  # then a long row must count for no more than a short one
        x = dataclasses.replace(x, values=MappedRows(x.values, torch.nn.functional.normalize, x.shape[1]))
    problem = _solved(step, x, shard, run)
    return problem.rows if is_shared and not step.keeps_angles else None


def _solved(step: Reducer, x: Any, shard: Shard, run: Run) -> Problem:
    side = _side_inputs_for(step, run)
    return on_best_device(
        lambda device: step.solve(step.check_input(x, shard, device, **side)), run.wanted_device
    )


def _fitted(step: Reducer, x: Any, run: Run) -> Reducer:
    """By the first process alone, so that neither the number of processes nor their kinds change it."""
    if run.writes:
        _solved(step, x, ALONE, run)
    if run.shard.world == 1:
        return step
    return rebuild(run.shard.from_first(describe(step) if run.writes else None), {}).to(run.device)


def on_every_column(step: Any) -> Any:
    """An unfitted step that treats the rows as the fitted `step` does, but chooses and scales no columns."""
    return clone(step).set_params(normalize=step.total_, top_features=None, standardize=False)
