"""Pictures of what the components and the groups mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from torchreduce.inputs.ids import aligned
from torchreduce.inputs.rules import integer
from torchreduce.report.colours import PALETTE
from torchreduce.report.style import QUIET, Figure, as_array, heading, literal, note, panels, some_of
from torchreduce.report.wording import axis_titles

MOST_LOADINGS = 20
MOST_IMAGES = 64
MOST_TRACES = 12
TRACE_ROWS = 5000


def loadings(
    components: Any,
    features: Sequence[str] | None = None,
    *,
    most: int = 12,
    model: Any = None,
    ax: Any = None,
) -> Figure:
    """A panel for each row of `components`, up to 20, with its `most` largest loadings.

    Where none is negative, as in NMF, the features are those most specific to the component, and a tick shows
    the largest loading that each has elsewhere.
    """
    integer(1).check("most", most)
    rows = as_array(components)
    count = min(len(rows), MOST_LOADINGS)
    most = min(most, rows.shape[1])
    are_parts = len(rows) > 1 and rows.min() >= 0
    drawing, axes = panels(count, 3 if count in (3, 5, 6, 9) else 4, (3.6, 1 + 0.2 * most), ax)
    for index, (own, title) in enumerate(zip(axes, axis_titles(None, len(rows), model), strict=False)):
        row = rows[index]
        rival = np.delete(rows, index, 0).max(0, initial=0)
        # An abundant feature is large in every component, and a rare one may be in just one by chance.
        merit = np.sqrt(row) * ((row - rival) / (row + rival + 1e-300)) ** 3 if are_parts else np.abs(row)
        top = np.argsort(-merit, kind="stable")[:most][::-1]
        if are_parts and row[top].any():  # one abundant feature would flatten all the other bars
            own.semilogx(row[top], range(most), "o", color=PALETTE[0], nonpositive="mask")
            own.plot(np.where(rival > row / 100, rival, np.nan)[top], range(most), "|", color="black")
            own.xaxis.set_minor_formatter(NullFormatter())
            own.grid(axis="y", color="#eeeeee")
        else:
            own.barh(range(most), row[top], color=np.where(row[top] < 0, PALETTE[1], PALETTE[0]))
            own.locator_params("x", nbins=4)
        own.set_yticks(
            range(most), [literal(j if features is None else features[j], 24) for j in top], fontsize=9
        )
        own.set_xlabel("loading")
        heading(own, title)
    which = "most specific" if are_parts else "largest"
    _remark(
        drawing,
        ax,
        some_of(count, len(rows), "components"),
        f"the {most} {which} of {rows.shape[1]:,} features" * (most < rows.shape[1]),
        "a tick marks the largest loading elsewhere" * bool(are_parts),
    )
    return drawing


def markers(table: pd.DataFrame, *, most: int = 3, ax: Any = None, title: str = "") -> Figure:
    """The `most` best features of each group in the result of `analysis.markers`, as dots.

    A dot's area is the share of the group's rows that are not 0. Its shade is the group's mean, from the
    feature's least among the groups to its greatest.
    """
    integer(1).check("most", most)
    chosen = table[table.score > 0].groupby("group", observed=True).head(most).feature.unique()
    shown = table[table.feature.isin(chosen)].drop_duplicates(["group", "feature"])
    means, shares = (
        shown.pivot(index="group", columns="feature", values=v)[chosen] for v in ("mean", "share")
    )
    drawing, (own,) = panels(size=(3 + 0.26 * len(chosen), max(3, 1.7 + 0.3 * len(means))), ax=ax)
    shades = ((means - means.min()) / (means.max() - means.min())).fillna(0).to_numpy()
    down, across = np.indices(means.shape)
    style = {"edgecolors": QUIET, "linewidths": 0.3, "cmap": "Reds", "vmin": 0, "vmax": 1}
    dots = own.scatter(across, down, s=170 * shares.to_numpy(), c=shades, **style)
    own.set_xticks(range(len(chosen)), [literal(name, 24) for name in chosen], rotation=90)
    own.set_yticks(range(len(means)), [literal(name, 24) for name in means.index])
    own.set(xlim=(-0.7, len(chosen) - 0.3), ylim=(len(means) - 0.3, -0.7))
    heading(own, title)
    drawing.colorbar(dots, ax=own, label="mean, least to greatest", ticks=[], shrink=0.8, pad=0.01)
    keys = [
        Line2D([], [], ls="", marker="o", color=QUIET, ms=(170 * share) ** 0.5, label=f"{share:.0%}")
        for share in (0.25, 0.5, 1)
    ]
    own.legend(
        handles=keys,
        title="not zero",
        frameon=False,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        labelspacing=1,
    )
    return drawing


def component_images(
    components: Any, image_shape: Sequence[int], *, model: Any = None, ax: Any = None
) -> Figure:
    """The first 64 components as images: red is positive and blue negative; grey if none is negative."""
    rows = as_array(components)
    drawing, axes = panels(min(len(rows), MOST_IMAGES), 8, (1.4, 1.6), ax)
    for own, row, title in zip(axes, rows, axis_titles(None, len(rows), model), strict=False):
        top = np.abs(row).max() or 1
        signed = rows.min() < 0
        own.imshow(
            grey(row, image_shape), cmap="RdBu_r" if signed else "gray_r", vmin=-top * signed, vmax=top
        )
        own.set_title(title, fontsize=9)
        own.set_axis_off()
    _remark(drawing, ax, some_of(len(axes), len(rows), "components"))
    return drawing


def reconstructions(
    x: Any,
    restored: Any,
    image_shape: Sequence[int] | None = None,
    features: Sequence[str] | None = None,
    *,
    ax: Any = None,
) -> Figure:
    """Ten images above their reconstructions; or, for a table, its first twelve columns against theirs."""
    given, made = (as_array(rows).reshape(len(rows), -1) for rows in aligned(x=x, restored=restored))
    if image_shape is None:
        drawing, axes = panels(min(12, given.shape[1]), 4, (2.8, 2.6), ax)
        for j, own in enumerate(axes):
            own.scatter(given[:, j], made[:, j], s=8, linewidths=0)
            own.axline((np.nanmean(given[:, j]),) * 2, slope=1, color="#888888", linewidth=0.8)
            own.set(
                title=literal(j if features is None else features[j], 24),
                xlabel="input",
                ylabel="reconstruction",
            )
        _remark(drawing, ax, some_of(len(axes), given.shape[1], "features"))
        return drawing
    count = min(10, len(given))
    drawing, axes = panels(2 * count, count, (1.1, 1.1), ax)
    for own, row in zip(axes, [*given[:count], *made[:count]], strict=True):
        own.imshow(grey(row, image_shape), cmap="gray_r", vmin=given.min(), vmax=given.max())
        own.set(xticks=[], yticks=[], frame_on=False)
    axes[0].set_ylabel("input")
    axes[count].set_ylabel("decoded")
    return drawing


def sources(z: Any, *, model: Any = None, ax: Any = None) -> Figure:
    """The first twelve columns as traces over the first 5,000 rows."""
    traces = as_array(z).T
    drawing, axes = panels(min(len(traces), MOST_TRACES), 1, (10, 1), ax, sharex=True)
    for own, trace, title in zip(axes, traces, axis_titles(z, len(traces), model), strict=False):
        own.plot(trace[:TRACE_ROWS], linewidth=0.6)
        own.set_ylabel(literal(title))
    axes[-1].set_xlabel("row")
    note(axes[0], some_of(len(axes), len(traces), "components"))
    note(axes[0], some_of(TRACE_ROWS, traces.shape[1], "rows"))
    return drawing


def grey(rows: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    """Flat rows as (height, width) images, with their channels averaged."""
    images = rows.reshape(*rows.shape[:-1], *image_shape)
    if len(image_shape) == 2:
        return images
    return images.mean(-1 if image_shape[-1] <= 4 < image_shape[0] else -3)


def _remark(drawing: Figure, ax: Any, *parts: str) -> None:
    """Beneath our own figure, or above the first of the caller's axes."""
    if (text := "; ".join(filter(None, parts))) and ax is None:
        drawing.supxlabel(f"Shown: {text}.", fontsize=9, color=QUIET)
    elif text:
        note(np.ravel(ax)[0], text)
