"""What all figures share. Nothing here touches matplotlib's global state."""

import io
import math
from typing import Any

import numpy as np
from matplotlib import figure
from torch import Tensor

from torchreduce.inputs.ids import as_labels
from torchreduce.inputs.objects import understood

# Petroff's ten colours, which stay distinct under the common kinds of colour blindness.
PALETTE = (
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#94a4a2",
    "#832db6",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
)
MARKERS = "o^sDv"
NO_LABEL = "#d0d0d0"


class Figure(figure.Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=100)
        return stream.getvalue()


def panels(
    count: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4), **options: Any
) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes, each of about `size` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    drawing = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(drawing.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=PALETTE)
    for ax in axes[count:]:
        ax.remove()
    return drawing, axes[:count]


def literal(text: Any, longest: int = 40) -> str:
    """Users' text, so that matplotlib does not read it as mathematics."""
    text = str(text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def as_array(values: Any) -> np.ndarray:
    values = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else understood(values)
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)


def classes_of(labels: Any) -> tuple[list[str], np.ndarray]:
    """The classes in natural order, and each row's place among them, or -1."""
    given = as_labels(labels, len(labels))
    names = [None if missing else str(label) for label, missing in zip(given, given.isna(), strict=True)]
    classes = sorted(
        {name for name in names if name is not None}, key=lambda name: (len(name) * name.isdigit(), name)
    )
    place = {name: index for index, name in enumerate(classes)}
    return classes, np.array([-1 if name is None else place[name] for name in names])
