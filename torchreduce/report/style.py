"""What all figures share. Nothing here touches matplotlib's global state until a figure is shown."""

import importlib
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import figure
from torch import Tensor

from torchreduce.inputs.objects import coerce_input
from torchreduce.report.colours import PALETTE

QUIET = "#555555"


class Figure(figure.Figure):
    """A figure that pyplot knows nothing of, until it is shown."""

    def show(self, warn: bool = True) -> None:
        """In a script, open it in a window and wait. In a notebook, draw it here."""
        pyplot = importlib.import_module("matplotlib.pyplot")
        pyplot.figure(FigureClass=lambda **_: self)
        pyplot.show()
        pyplot.close(self)

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=100)
        return stream.getvalue()


def panels(
    count: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4), ax: Any = None, **options: Any
) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes, each of about `size` inches; or the caller's `ax`, and its figure."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise ValueError(f"This figure has {count} panels, but ax has {len(axes)}.")
        return axes[0].figure, axes[:count]
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    drawing = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(drawing.subplots(rows, columns, squeeze=False, **options).flat)
    for made in axes:
        made.spines[["top", "right"]].set_visible(False)
        made.set_prop_cycle(color=PALETTE)
    for spare in axes[count:]:
        spare.remove()
    return drawing, axes[:count]


def note(ax: Any, text: str) -> None:
    """Small print above the right of the axes, for what a figure leaves out or is judged by."""
    if text:
        joined = "; ".join(filter(None, [ax.get_title("right"), text]))
        ax.set_title(joined, loc="right", fontsize=8, color=QUIET)


def heading(ax: Any, text: Any, **style: Any) -> None:
    ax.set_title(literal(text, 80), loc="left", **style)


def some_of(shown: int, total: int, things: str) -> str:
    return f"{shown:,} of {total:,} {things}" if shown < total else ""


def literal(text: Any, longest: int = 40) -> str:
    """Users' text, so that matplotlib does not read it as mathematics."""
    text = str(text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def as_array(values: Any) -> np.ndarray:
    values = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else coerce_input(values)
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)


def save_figure(drawing: Any, png: Path) -> None:
    """As a PNG, and beside it as a PDF."""
    drawing.savefig(png, dpi=150, pil_kwargs={"compress_level": 3})
    drawing.set_layout_engine("none")  # it is laid out now
    # A PDF keeps a canvas of the whole page for each layer of points, so all the panels share one layer.
    for ax in drawing.axes:
        for points in [artist for artist in ax.get_children() if artist.get_rasterized()]:
            if ax.get_label() != "<colorbar>":
                ax.patch.set_visible(False)
                points.remove()
                drawing.add_artist(points).set_zorder(-1)
    drawing.savefig(png.with_suffix(".pdf"), dpi=300)
