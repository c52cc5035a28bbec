"""Recognising a table that holds log(1 + x) of counts."""

import math

import numpy as np
from torch import Tensor

from torchreduce.ops.algebra.matrices import stored_values, take_rows

BASES = (math.e, 2.0, 10.0)
INSPECTED_ROWS = 30
INSPECTED_CELLS = 5000
LEVELS = 25
FEWEST_RATIOS = 20
SLACK = 0.02
LARGEST_LOGARITHM = 50
USUAL_TOTALS = (1e4, 1e5, 1e6)


def base_of_logarithms(x: Tensor) -> float | None:
    """e, 2 or 10 if the rows are logarithms of counts, which may have been scaled first. Otherwise None."""
    places = np.linspace(0, x.shape[0] - 1, min(x.shape[0], INSPECTED_ROWS)).astype(int).tolist()
    rows = [stored_values(take_rows(x, slice(row, row + 1))).detach().cpu().numpy().ravel() for row in places]
    rows = [row[row > 0].astype(float) for row in rows]
    rows = [row for row in rows if len(row) and row.max() < LARGEST_LOGARITHM and (row % 1).any()]
    levels = [np.unique(row[:INSPECTED_CELLS])[:LEVELS] for row in rows]
    if not rows or _share_of_multiples(levels) > 0.5:  # the values themselves are scaled counts
        return None
    for base in BASES:
        counts = [base**own - 1 for own in levels]
        totals = np.array([(base**row - 1).sum() for row in rows])
        if max(_share_of_multiples(counts), _share_whole(np.concatenate(counts))) > 0.8 or any(
            np.allclose(totals, total, rtol=1e-3) for total in USUAL_TOTALS
        ):
            return base
    return None


def _share_of_multiples(levels: list[np.ndarray]) -> float:
    """Scaled counts are whole multiples of the row's least value, which stands for one count."""
    return _share_whole(np.concatenate([own[1:] / own[0] for own in levels]))


def _share_whole(values: np.ndarray) -> float:
    """Values near 0 or 1 are whole by their size alone, and so are huge floats. Those do not count."""
    if len(values) < FEWEST_RATIOS:
        return 0.0
    return float(np.mean(abs(np.round(values).clip(2, 10_000) - values) < SLACK))
