"""How well a row's neighbours on a map tell its label, and how well chance would."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchreduce.analysis.held_out import folds_of, saw_labels
from torchreduce.analysis.spaces import nearest_first, some_rows, to_others
from torchreduce.dissimilarities.spaces import Space, euclidean_space
from torchreduce.inputs.ids import as_labels
from torchreduce.runtime.tiles import row_tiles


def label_scores(
    drawn: Space, labels: Any, k: int, sample: int, seed: int, model: Any, x: Any, side: Mapping[str, Any]
) -> dict[str, float]:
    """Each row is voted on by the others or, if `model` saw its label, by the rows of a fit without it."""
    names = as_labels(labels, drawn.n)
    device = drawn.rows.device
    classes = pd.factorize(names, sort=True)[0]
    if not (is_supervised := saw_labels(model, x, side)):
        truth, votes = _votes(drawn, classes, some_rows(drawn, sample, seed).cpu().numpy(), classes, k)
    else:
        truth, votes = classes[:0], classes[:0]
        for rows, z, is_held_out in folds_of(model, x, names, seed, side):
            space = euclidean_space(torch.from_numpy(z).to(device))
            voters = np.where(is_held_out, -1, classes[rows])
            more = _votes(space, classes[rows], np.flatnonzero(is_held_out)[:sample], voters, k)
            truth, votes = np.r_[truth, more[0]], np.r_[votes, more[1]]
            if len(truth) >= sample:
                break
    if len(truth) == 0:
        return {"knn_accuracy": math.nan}
    scores = {
        "knn_accuracy": float(np.mean(truth == votes)),
        "knn_chance": float(np.bincount(truth).max() / len(truth)),
    }
    return scores | {"rows_held_out" if is_supervised else "rows_voted_on": len(truth)}


def _votes(
    drawn: Space, classes: np.ndarray, rows: np.ndarray, voters: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The classes of the labelled `rows`, and the votes of their `k` nearest. -1 is no class, and no vote.

    A tie goes to the first class.
    """
    rows = rows[classes[rows] >= 0]
    k = min(k, int((voters >= 0).sum()) - 1)
    if k < 1 or len(rows) == 0:
        return classes[:0], classes[:0]
    asked, is_silent = (torch.from_numpy(part).to(drawn.rows.device) for part in (rows, voters < 0))
    near = [
        nearest_first(to_others(drawn, asked[tile]).masked_fill_(is_silent, torch.inf), k).cpu()
        for tile in row_tiles(len(rows), drawn.n, asked.device, least=128)
    ]
    return classes[rows], torch.from_numpy(voters)[torch.cat(near)].mode(1).values.numpy()
