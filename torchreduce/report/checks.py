"""Pictures that say how far to trust a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from torchreduce.report.colours import PALETTE
from torchreduce.report.style import Figure, as_array, literal, panels


def scree(values: Any, name: str = "share of variance", *, ax: Any = None) -> Figure:
    """Falling eigenvalues or shares. Of many, the first 80 and the last 20, where any negative ones are."""
    heights = as_array(values)
    places = np.arange(1, len(heights) + 1)
    shown = (
        places
        if len(places) <= 100
        else np.r_[places[:80], places[-20:] if heights[-1] < 0 else places[80:100]]
    )
    drawing, (ax,) = panels(ax=ax)
    ax.bar(
        np.arange(1, len(shown) + 1),
        heights[shown - 1],
        color=np.where(heights[shown - 1] < 0, PALETTE[2], PALETTE[0]),
    )
    ax.set(xlabel="component" + (" (the first 80, then the last 20)" if shown[-1] > 100 else ""), ylabel=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return drawing


def shepard(pairs: Any, *, ax: Any = None) -> Figure:
    """The result of `analysis.shepard`: distances on the map against dissimilarities."""
    drawing, (ax,) = panels(size=(5.5, 4.5), ax=ax)
    step = max(1, len(pairs.distances) // 20_000)
    d, e, fitted = (values[::step] for values in pairs)
    few = len(d) < 2000
    ax.scatter(d, e, s=10 if few else 2, alpha=0.7 if few else 0.2, linewidths=0, rasterized=not few)
    ax.plot(d, fitted, color=PALETTE[2], label="increasing fit")
    ax.plot(d[[0, -1]], d[[0, -1]], color="#555555", linestyle="--", linewidth=0.8, label="equal")
    ax.set(xlabel="dissimilarity in the data", ylabel="distance on the map")
    ax.legend(frameon=False)
    return drawing


def curves(history: Any, *, ax: Any = None) -> Figure:
    """Losses as training went: a network's `learning_curve_`, or a table whose first column is the time."""
    if hasattr(history, "detach") or isinstance(history, np.ndarray):
        history = pd.DataFrame(as_array(history), columns=["epoch", "loss", "validation_loss"])
    table = pd.DataFrame(history).dropna(axis=1, how="all")
    drawing, (ax,) = panels(ax=ax)
    for name in table.columns[1:]:
        ax.plot(table.iloc[:, 0], table[name], marker=".", label=literal(name).replace("_", " "))
    values = table.iloc[:, 1:].to_numpy(float)
    wide = 0 < 30 * np.nanmin(values) < np.nanmax(values)
    ax.set(xlabel=literal(table.columns[0]), yscale="log" if wide else "linear")
    ax.legend(frameon=False)
    return drawing


def choice(result: Any, *, ax: Any = None) -> Figure:
    """The result of `analysis.choose_k`, with its suggestion marked."""
    drawing, (ax,) = panels(ax=ax)
    drawn = (
        "variance",
        "chance",
        "cophenetic",
        "dispersion",
        "mean_stability",
        "least_stability",
        "stress",
        "drop",
    )
    for name in (name for name in drawn if name in result.table):
        ax.plot(result.table.k, result.table[name], marker="o", markersize=4, label=name.replace("_", " "))
    ax.axvline(
        result.suggestion,
        color="#555555",
        linestyle="--",
        linewidth=0.8,
        label=f"suggested: {result.suggestion}",
    )
    ax.set_xlabel("number of components")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return drawing


def consensus(result: Any, *, ax: Any = None) -> Figure:
    """NMF's consensus matrices from `analysis.choose_k`, in tree order. Clean blocks mean stable groups."""
    drawing, axes = panels(len(result.consensus), 5, (2.6, 2.7), ax)
    for own, (k, matrix) in zip(axes, result.consensus.items(), strict=True):
        order = hierarchy.leaves_list(hierarchy.average(squareform(1 - matrix)))
        image = own.imshow(
            matrix[np.ix_(order, order)], cmap="cividis", vmin=0, vmax=1, interpolation="nearest"
        )
        own.set(title=f"k = {k}", xticks=[], yticks=[])
    drawing.colorbar(image, ax=axes, shrink=0.7, label="share of starts together")
    return drawing


def confusion(table: pd.DataFrame, *, ax: Any = None) -> Figure:
    """A clustering's `confusion`: the rows of each label in each cluster."""
    counts = table.to_numpy()
    drawing, (ax,) = panels(size=(2.5 + 0.42 * counts.shape[1], 1.2 + 0.35 * len(counts)), ax=ax)
    ax.imshow(counts, cmap="Blues", aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        if count:
            ax.text(
                column,
                row,
                count,
                ha="center",
                va="center",
                fontsize=7,
                color="white" if count > counts.max() / 2 else "black",
            )
    ax.set_xticks(
        range(counts.shape[1]), [f"c{number}" if number >= 0 else "none" for number in table.columns]
    )
    ax.set_yticks(range(len(counts)), map(literal, table.index))
    ax.set(xlabel="cluster", ylabel="label")
    return drawing
