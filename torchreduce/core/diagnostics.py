"""What a method tells the command line and its report about itself, as plain records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Advice:
    """How to use a method, which is known before any fit."""

    choose_k_by: str | None = None  # a way of `analysis.choose_k`
    good_misfit: float = 0.05  # for the way "misfit": one that needs no further dimension
    pca_first: int | None = None  # the dimensions that a run reduces wider Euclidean data to
    centers_sparse_rows: bool = False  # so that a step before it need not make them dense
    warm_start: Mapping[str, Any] = field(default_factory=dict)  # parameters for going on from an `init`


@dataclass(frozen=True)
class Wording:
    """What figures call a method, and the stem of its axes' names."""

    method: str
    axis: str


@dataclass
class Score:
    """An entry of `metrics.json`, and what the report says that it means."""

    name: str
    value: Any
    meaning: str


@dataclass
class Spectrum:
    values: Tensor
    name: str
    caption: str


@dataclass
class Loadings:
    """A pattern over the input's columns for each component, (k, p)."""

    patterns: Tensor
    are_axes: bool = False  # the map is a projection on them, so a biplot can be drawn


@dataclass
class KeptDistances:
    """The map's distances stand for the dissimilarities."""

    misfit: float
    stress: str = "metric"  # as for `analysis.point_stress`


@dataclass
class Traces:
    """The map's columns are signals, to be drawn in the order of the rows."""


@dataclass
class Reconstructions:
    """`inverse_transform` is the point of the method."""


@dataclass
class LearningCurve:
    rows: Tensor  # (epoch, training loss, validation loss or NaN)


@dataclass
class Picture:
    """A check of the method's own. `draw` is given matplotlib axes."""

    name: str
    caption: str
    draw: Callable[[Any], object]


@dataclass
class Keeps:
    """Something of the training data that a saved model reveals, beyond its columns' names and summaries."""

    words: str


def iteration_count(count: int) -> Score:
    return Score("iterations", count, "The iterations of the fit.")


Diagnostic = (
    Score | Spectrum | Loadings | KeptDistances | Traces | Reconstructions | LearningCurve | Picture | Keeps
)
