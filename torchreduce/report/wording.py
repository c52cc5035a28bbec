"""What figures and the page call a method and its axes."""

from typing import Any

import pandas as pd

from torchreduce.analysis.features import axis_names
from torchreduce.core.chain import Stages
from torchreduce.core.diagnostics import Wording
from torchreduce.report.style import as_array


def wording_of(model: Any) -> Wording:
    method = Stages.of(model).method
    return getattr(method, "wording", None) or Wording(type(method).__name__, type(method).__name__)


def axis_titles(z: Any, count: int, model: Any = None, with_shares: bool = True) -> list[str]:
    """By the method, with any shares of the variance; else the map's own names; else z1, z2 and so on."""
    if model is None:
        is_named = isinstance(z, pd.DataFrame) and all(isinstance(name, str) for name in z.columns)
        return list(z.columns) if is_named else axis_names(count)
    titles = [f"{wording_of(model).axis} {axis + 1}" for axis in range(count)]
    if (shares := getattr(model, "explained_variance_ratio_", None)) is None or not with_shares:
        return titles
    return [f"{title} ({share:.1%})" for title, share in zip(titles, as_array(shares), strict=False)]


def stress_words(model: Any) -> str:
    stress = getattr(model, "stress_", None)
    return "" if stress is None else f"stress {float(stress):.3g}"
