"""What a run keeps with its model, so that later rows can be given a label and a novelty."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor

from torchreduce.core.chain import Stages, needed_by
from torchreduce.core.reducer import Reducer, takes_pair_matrix
from torchreduce.core.reference import CALIBRATION_ROWS, Reference
from torchreduce.core.side_inputs import at_rows
from torchreduce.core.solver import Fitted
from torchreduce.dissimilarities.spaces import euclidean_space
from torchreduce.inputs.ids import as_classes
from torchreduce.inputs.tables import as_matrix
from torchreduce.io.table import rows_at
from torchreduce.ops.search.k_means import moved_to_means, nearest_centres
from torchreduce.training.run.run import Run

SMALLEST_GROUP = 5  # no mean of fewer rows is kept
ROWS_PER_GROUP, MOST_GROUPS, GROUPED_CELLS = 8, 250, 2**22
FOLDS, FEWEST_ORDINARY_ROWS = 5, 400


def keep_reference(run: Run, model: Any, z: np.ndarray) -> list[str]:
    """Gives what that reveals, in words. `z` is the map of the run's table."""
    method = Stages.of(model).method
    method.add_fitted({"run_settings_": run.settings_for_new_rows()})
    if takes_pair_matrix(method):
        return []
    if not len(getattr(method.tensors, "training_rows_", ())):
        fitted, words = _group_means(run, model, z), f"the means of groups of at least {SMALLEST_GROUP} rows"
        words += ", with their labels" * ("label_codes_" in fitted)
    else:
        fitted, words = _labels(run, method) | _residuals(run, model), "the rows' labels"
    method.add_fitted(
        {name: v.to(method._home) if isinstance(v, Tensor) else v for name, v in fitted.items()}
    )
    return [words] if fitted.keys() & {"group_means_", "label_codes_"} else []


def _labels(run: Run, method: Reducer) -> Fitted:
    if (labels := run.labels_of_all_rows) is None:
        return {}
    kept = getattr(method.tensors, "kept_rows_", None)
    labels = labels if kept is None else labels[kept.cpu().numpy()]
    names, codes = as_classes(labels, len(labels))
    return {"label_names_": names, "label_codes_": torch.from_numpy(codes).int()} if names else {}


def _rows_through(steps: Any, run: Run, rows: np.ndarray) -> Any:
    table = run.table
    return steps.transform(rows_at(table.values, rows), **at_rows(needed_by(steps, table.side), rows))


def _residuals(run: Run, model: Any) -> Fitted:
    """What the PCA before the method leaves out of some training rows, enlarged to what it would of new ones.

    After a correction there are none, since a new batch as a whole would differ in them.
    """
    stages = Stages.of(model)
    pca, fitted = stages.compression, stages.method.tensors
    if pca is None or stages.correction or pca.keeps_angles or pca.explained_variance_ratio_.sum() > 0.9999:
        return {}
    places = run.survey.rows if run.survey else np.arange(len(run.table))
    if hasattr(fitted, "kept_rows_"):
        places = pd.Index(fitted.kept_rows_.cpu()).get_indexer(places)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(places >= 0))[:CALIBRATION_ROWS]
    taught = len(rows) - len(rows) // FOLDS
    if taught <= pca.n_components_:
        return {}
    x = _rows_through(stages.preparation, run, rows)
    x = x.to_numpy() if isinstance(x, pd.DataFrame) else x
    with warnings.catch_warnings(action="ignore"):
        again = clone(pca).set_params(n_components=pca.n_components_).fit(x[:taught])
    lengths = pca.residual_lengths(x).cpu()
    # A fit flatters its own rows, and wrongs others, by about as much as one over its number of rows.
    apart = again.residual_lengths(x).cpu()
    gap = (apart[taught:] / lengths[taught:]).nanmedian() / (
        apart[:taught] / lengths[:taught]
    ).nanmedian() - 1
    factor = 1 + float(gap.nan_to_num(0, 0).clamp_min(0)) * taught / len(fitted.embedding_)
    return {"residual_rows_": torch.from_numpy(places[rows]), "residuals_": factor * lengths.double()}


def _group_means(run: Run, model: Any, z: np.ndarray) -> Fitted:
    """They stand for the rows of a method that keeps none. Each group has rows of one label."""
    stages, table = Stages.of(model), run.table
    method = stages.method
    count = min(MOST_GROUPS * ROWS_PER_GROUP, max(100, GROUPED_CELLS // method.n_features_in_))
    rows = np.random.default_rng(0).permutation(len(table))[:count]
    given = _rows_through(stages.before_method, run, rows)
    is_text = isinstance(given, pd.DataFrame) and any(kind.kind not in "biuf" for kind in given.dtypes)
    if is_text or (given := as_matrix(given, missing=True)).isnan().any():
        return {}
    x = method.as_queries(given).cpu()
    names, codes = (
        ([], np.full(len(rows), -1)) if table.labels is None else as_classes(table.labels[rows], len(rows))
    )
    if np.bincount(codes + 1).max() < 2 * SMALLEST_GROUP:
        names, codes = [], np.full(len(rows), -1)
    if len(rows) < 2 * SMALLEST_GROUP:
        return {}
    folds = codes.argsort(kind="stable").argsort() % FOLDS  # each has its share of every label
    groups, signs = _groups(x, codes), []
    for fold in range(min(FOLDS, math.ceil(FEWEST_ORDINARY_ROWS * FOLDS / len(rows)))):
        means = _means(x[folds != fold], _groups(x[folds != fold], codes[folds != fold]))
        signs.append(Reference(euclidean_space(means), None, len(groups)).matches(x[folds == fold]).signs)
    fitted: Fitted = {
        "group_means_": _means(x, groups),
        "group_places_": _means(torch.from_numpy(z[rows]), groups),
    }
    fitted["ordinary_signs_"] = torch.cat(signs)
    own_codes = torch.tensor([codes[group[0]] for group in groups], dtype=torch.int32, device="cpu")
    return fitted | ({"label_names_": names, "label_codes_": own_codes} if names else {})


def _groups(x: Tensor, codes: np.ndarray) -> list[np.ndarray]:
    """By a few rounds of k-means within each label. The rows are in random order."""
    groups = []
    for code in np.unique(codes):
        if len(rows := np.flatnonzero(codes == code)) < SMALLEST_GROUP:
            continue
        own = x[rows] - x[rows[0]]
        own = own / own.abs().max().clamp_min(1e-30)
        centres = own[: max(1, len(rows) // ROWS_PER_GROUP)]
        for _ in range(2):
            centres = moved_to_means(centres, own, cells := nearest_centres(own, centres))
        sizes = cells.bincount(minlength=len(centres))
        homes = nearest_centres(own, centres[sizes >= min(SMALLEST_GROUP, int(sizes.max()))]).numpy()
        groups += [group for home in np.unique(homes) if len(group := rows[homes == home]) >= SMALLEST_GROUP]
    return groups


def _means(x: Tensor, groups: list[np.ndarray]) -> Tensor:
    return torch.stack([x[group].mean(0) for group in groups])
