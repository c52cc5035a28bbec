"""Pictures of what the components mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchreduce.inputs.ids import aligned
from torchreduce.report.maps import embedding
from torchreduce.report.style import PALETTE, Figure, as_array, literal, panels


def loadings(components: Any, features: Sequence[str] | None = None, *, most: int = 12) -> Figure:
    """The `most` largest loadings of each of the first six rows of `components`."""
    rows = as_array(components)[:6]
    drawing, axes = panels(len(rows), 3, (4, 0.9 + 0.22 * min(most, rows.shape[1])))
    for index, (ax, row) in enumerate(zip(axes, rows, strict=True)):
        top = np.argsort(-np.abs(row), kind="stable")[:most][::-1]
        ax.barh(range(len(top)), row[top], color=np.where(row[top] < 0, PALETTE[1], PALETTE[0]))
        ax.set_yticks(range(len(top)), [literal(j if features is None else features[j], 24) for j in top])
        ax.set_title(f"z{index + 1}")
    return drawing


def biplot(
    z: Any, components: Any, features: Sequence[str] | None = None, labels: Any = None, *, names: Any = None
) -> Figure:
    """The map, with arrows for the twelve features that load most on its two axes."""
    drawing = embedding(z, labels, names=names)
    ax, arrows = drawing.axes[0], as_array(components)[:2].T
    lengths = np.linalg.norm(arrows, axis=1)
    arrows = arrows * 0.7 * np.abs(as_array(z)[:, :2]).max() / (lengths.max() or 1)
    for j in np.argsort(-lengths)[:12]:
        ax.annotate("", tuple(arrows[j]), (0, 0), arrowprops={"arrowstyle": "->", "color": PALETTE[2]})
        ax.text(
            1.1 * arrows[j, 0],
            1.1 * arrows[j, 1],
            literal(j if features is None else features[j], 24),
            color=PALETTE[2],
            ha="center",
            va="center",
        )
        ax.update_datalim([1.2 * arrows[j]])
    ax.autoscale_view()
    return drawing


def component_images(components: Any, image_shape: Sequence[int]) -> Figure:
    """The first 64 components as images: red is positive and blue negative; grey if none is negative."""
    rows = as_array(components)[:64]
    drawing, axes = panels(len(rows), 8, (1.4, 1.6))
    for index, (ax, row) in enumerate(zip(axes, rows, strict=True)):
        top, signed = np.abs(row).max() or 1, rows.min() < 0
        ax.imshow(grey(row, image_shape), cmap="RdBu_r" if signed else "gray_r", vmin=-top * signed, vmax=top)
        ax.set_title(f"z{index + 1}", fontsize=9)
        ax.set_axis_off()
    return drawing


def reconstructions(
    x: Any, restored: Any, image_shape: Sequence[int] | None = None, features: Sequence[str] | None = None
) -> Figure:
    """Ten images above their reconstructions; or, for a table, its first twelve columns against theirs."""
    given, made = (as_array(rows).reshape(len(rows), -1) for rows in aligned(x=x, restored=restored))
    if image_shape is None:
        drawing, axes = panels(min(12, given.shape[1]), 4, (2.8, 2.6))
        for j, ax in enumerate(axes):
            ax.scatter(given[:, j], made[:, j], s=8, linewidths=0)
            ax.axline((np.nanmean(given[:, j]),) * 2, slope=1, color="#888888", linewidth=0.8)
            ax.set(
                title=literal(j if features is None else features[j], 24),
                xlabel="input",
                ylabel="reconstruction",
            )
        return drawing
    count = min(10, len(given))
    drawing, axes = panels(2 * count, count, (1.1, 1.1))
    for ax, row in zip(axes, [*given[:count], *made[:count]], strict=True):
        ax.imshow(grey(row, image_shape), cmap="gray_r", vmin=given.min(), vmax=given.max())
        ax.set(xticks=[], yticks=[], frame_on=False)
    axes[0].set_ylabel("input")
    axes[count].set_ylabel("decoded")
    return drawing


def sources(z: Any) -> Figure:
    """The first twelve columns as traces over the first 5,000 rows."""
    traces = as_array(z)[:5000, :12].T
    drawing, axes = panels(len(traces), 1, (10, 1), sharex=True)
    for index, (ax, trace) in enumerate(zip(axes, traces, strict=True)):
        ax.plot(trace, linewidth=0.6)
        ax.set_ylabel(f"z{index + 1}")
    axes[-1].set_xlabel("row")
    return drawing


def grey(rows: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    """Flat rows as (height, width) images, with their channels averaged."""
    images = rows.reshape(*rows.shape[:-1], *image_shape)
    if len(image_shape) == 2:
        return images
    return images.mean(-1 if image_shape[-1] <= 4 < image_shape[0] else -3)
