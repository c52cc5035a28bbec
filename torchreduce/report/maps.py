"""Pictures of maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from torchreduce.inputs.ids import aligned, as_labels
from torchreduce.report.style import MARKERS, NO_LABEL, PALETTE, Figure, as_array, classes_of, literal, panels

MOST_NAMED_POINTS = 60
MOST_POINTS = 200_000
_HALO = [patheffects.withStroke(linewidth=3, foreground="white")]


def embedding(z: Any, labels: Any = None, *, names: Any = None, tree: Any = None, title: str = "") -> Figure:
    """The first two columns of a map, to one scale, coloured by `labels`.

    `names` are written beside the points if there are at most 60. `tree` is a `spanning_tree` of the
    same rows; edges that the map stretches threefold are red.
    """
    z, labels, names = aligned(z=z, labels=labels, names=names)
    drawing, (ax,) = panels(size=(7.5, 6.5))
    points = plane(z)
    handles = draw_map(ax, points, labels)
    if tree is not None:
        stretched = tree.stretch > 3 if tree.map_lengths is not None else np.zeros(len(tree.edges), bool)
        width = 1.0 if len(points) < 300 else 0.3
        ax.add_collection(
            LineCollection(
                list(points[tree.edges]),
                colors=np.where(stretched, PALETTE[2], "#888888"),
                linewidths=width,
                zorder=0,
            )
        )
    if names is not None and len(points) <= MOST_NAMED_POINTS:
        for name, point in zip(names, points, strict=True):
            ax.annotate(literal(name, 24), point, xytext=(4, 4), textcoords="offset points", fontsize=8)
    ax.set(xlabel="z1", ylabel="z2" if as_array(z).shape[1] > 1 else "", title=literal(title, 80))
    _legend(drawing, handles)
    return drawing


def embeddings(maps: Mapping[str, Any], labels: Any = None) -> Figure:
    """Several maps of the same rows, side by side. `labels` may be a dict with labels for each title."""
    drawing, axes = panels(len(maps), 4, (3.3, 3.2))
    for ax, (title, z) in zip(axes, maps.items(), strict=True):
        z, own_labels = aligned(z=z, labels=labels[title] if isinstance(labels, dict) else labels)
        handles = draw_map(ax, plane(z), own_labels, 0.3)
        ax.set_title(literal(title, 60), fontsize=10)
        ax.set_axis_off()
    _legend(drawing, [] if isinstance(labels, dict) else handles)
    return drawing


def plane(z: Any) -> np.ndarray:
    """Two columns. A line is spread out sideways, so that its points can be seen."""
    points = as_array(z)[:, :2]
    if points.shape[1] == 2:
        return points
    return np.column_stack([points, np.random.default_rng(0).random(len(points)) * np.ptp(points) / 10])


def draw_map(ax: Any, points: np.ndarray, labels: Any, area: float = 1.0) -> list[Line2D]:
    classes, codes = (
        ([], np.zeros(len(points), int)) if labels is None else classes_of(as_labels(labels, len(points)))
    )
    order = np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]  # so that no class hides another
    colours = to_rgba_array([*PALETTE, NO_LABEL])[np.where(codes < 0, -1, codes % len(PALETTE))]
    shapes = codes.clip(0) // len(PALETTE) % len(MARKERS)
    size = max(area * np.clip(30_000 / len(order), 0.5, 36), 0.3)
    for shape in np.unique(shapes):
        rows = order[shapes[order] == shape]
        ax.scatter(
            *points[rows].T,
            s=size,
            c=colours[rows],
            marker=MARKERS[shape],
            linewidths=0,
            rasterized=len(rows) > 2000,
        )
    ax.set_aspect("equal", "datalim")
    if len(classes) > len(PALETTE) * len(MARKERS):
        return []
    for code, name in enumerate(classes if len(points) >= 500 and area == 1 else []):
        centre = np.median(points[codes == code], axis=0)
        ax.text(*centre, literal(name, 20), ha="center", va="center", weight="bold", path_effects=_HALO)
    return [
        Line2D(
            [],
            [],
            ls="",
            marker=MARKERS[code // len(PALETTE)],
            color=PALETTE[code % len(PALETTE)],
            label=f" {literal(name, 24)}",
        )
        for code, name in enumerate(classes)
    ]


def _legend(drawing: Figure, handles: list[Line2D]) -> None:
    if handles:
        drawing.legend(
            handles=handles,
            loc="outside right center",
            frameon=False,
            ncols=1 + len(handles) // 26,
            handletextpad=0,
        )
