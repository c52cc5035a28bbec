"""Pictures of maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.analysis.features import axis_names
from torchreduce.inputs.ids import aligned, as_labels
from torchreduce.inputs.rules import FLAG, SHARE, integer
from torchreduce.inputs.tables import as_matrix
from torchreduce.report import overlays
from torchreduce.report.colours import Classes, Numbers, colouring
from torchreduce.report.names import Names, hearts_of_classes
from torchreduce.report.scatter import MOST_LEGEND_ENTRIES, Scatter
from torchreduce.report.style import Figure, as_array, heading, literal, note, panels, some_of
from torchreduce.report.wording import axis_titles, stress_words

FEWEST_ROWS_TO_NAME_CLASSES = 500
MOST_FEATURES = 40
MOST_ARROWS = 12


def embedding(
    z: Any,
    labels: Any = None,
    *,
    color: Any = None,
    ax: Any = None,
    components: Sequence[int] = (1, 2),
    model: Any = None,
    marker: Any = None,
    ellipses: bool | float = False,
    palette: Any = None,
    size: Any = None,
    names: Any = None,
    features: pd.DataFrame | None = None,
    variables: pd.DataFrame | None = None,
    tree: Any = None,
    beneath: Any = None,
    title: str = "",
) -> Figure:
    """Two columns of a map, to one scale.

    Parameters
    ----------
    z : array of shape (n, k)
        The map.
    labels : array of shape (n,), optional
        Classes to colour by. Numbers that are not whole, or over 50 different ones, get a colour bar.
    color : array of shape (n,), or a frame or mapping of them, optional
        More to colour by, each in a panel of its own. Numbers get a colour bar.
    ax : matplotlib axes, or one for each panel, optional
        Where to draw.
    components : pair of int, default (1, 2)
        The columns to draw, counted from 1.
    model : fitted method, optional
        Names the axes, and gives their shares of the variance or the map's stress.
    marker : array of shape (n,), optional
        A second grouping, of up to ten classes, which the markers' shapes show.
    ellipses : bool or float, default False
        Outline this share of each class, taken as a Gaussian. True is 0.95.
    palette : list, mapping by class, or the name of a colour map, optional
        The colours.
    size : float or array of shape (n,), optional
        The area of a marker, in points².
    names : array of shape (n,), optional
        Written beside the points, where there is room.
    features, variables : frame, optional
        The results of `analysis.feature_scores`, drawn as crosses, and of `analysis.fit_variables`, whose
        numeric variables are drawn as arrows of length √r².
    tree : SpanningTree, optional
        Drawn beneath the points. Edges that the map stretches 1.5 times or more are red.
    beneath : array of shape (m, k), optional
        Other points of the same map, such as the training rows under new ones. They are drawn in grey.
    title : str, optional
    """
    (FLAG | SHARE).check("ellipses", ellipses)
    z, labels, marker, names, size = aligned(z=z, labels=labels, marker=marker, names=names, size=size)
    points, titles = plane(z, components, model)
    n = len(points)
    columns = [f"z{number}" for number in components]
    colourings: list[tuple[str, Any]] = [*colourings_of(z, labels, color, n)] or [("", None)]
    shapes = None if marker is None else Classes.of(marker, n)
    is_single = len(colourings) == 1
    drawing, axes = panels(len(colourings), 3, (7.5, 6.2) if is_single else (5, 4), ax)
    for own, (name, values) in zip(axes, colourings, strict=True):
        is_named_above = not is_single and isinstance(values, Numbers)
        scatter = Scatter(values, palette, shapes, None if size is None else as_array(np.asarray(size))[()])
        area = 1 if is_single and ax is None else 0.5
        if beneath is not None:
            Scatter(Classes([], np.full(len(beneath), -1))).draw(own, plane(beneath, components)[0], area)
        scatter.draw(own, points, area)
        written = Names(own, points)
        if isinstance(values, Classes):
            _name_classes(points, values, written)
        note(own, stress_words(model))
        if ellipses and isinstance(values, Classes):
            overlays.draw_ellipses(
                own, points, values, values.colours(palette), 0.95 if ellipses is True else ellipses
            )
        if tree is not None:
            overlays.draw_tree(own, points, tree)
        if variables is not None:
            arrows = _plotted(variables, columns).mul(variables.r2**0.5, axis=0).dropna()
            arrows = _farthest(arrows, 0, MOST_ARROWS, own, "numeric variables")
            overlays.draw_arrows(own, points, arrows.to_numpy(), arrows.index, written)
        if names is not None:
            written.add(as_labels(names, n), points)
        if features is not None:
            places = _farthest(
                _plotted(features, columns).dropna(), points.mean(0), MOST_FEATURES, own, "features"
            )
            overlays.draw_features(own, places.to_numpy(), places.index, written)
        own.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]))
        _to_one_scale(own, has_one_axis=not titles[1])
        heading(own, title if is_single else name)
        scatter.explain(own, name if is_single and not is_named_above else "")
    if title and not is_single and ax is None:
        drawing.suptitle(literal(title, 80))
    return drawing


def embeddings(
    maps: Mapping[str, Any], labels: Any = None, *, ax: Any = None, palette: Any = None, size: Any = None
) -> Figure:
    """Several maps of the same rows, side by side. `labels` may be a dict with labels for each title."""
    drawing, axes = panels(len(maps), 4 if len(maps) <= 16 else 6, (3.3, 3.2), ax)
    for own, (title, z) in zip(axes, maps.items(), strict=True):
        z, own_labels = aligned(z=z, labels=labels[title] if isinstance(labels, dict) else labels)
        points = plane(z)[0]
        scatter = Scatter(
            None if own_labels is None else colouring(own_labels, len(points), True), palette, size=size
        )
        scatter.draw(own, points, 0.3)
        _to_one_scale(own)
        own.set_title(literal(title, 60), fontsize=10)
        own.set(xticks=[], yticks=[])
        own.spines[:].set(visible=True, color="#dddddd")
    if not isinstance(labels, dict):
        scatter.explain(axes[-1], _name_of(labels), drawing if ax is None else None)
    return drawing


def biplot(
    z: Any,
    components: Any,
    features: Sequence[str] | None = None,
    labels: Any = None,
    *,
    axes: Sequence[int] = (1, 2),
    most: int = MOST_ARROWS,
    ax: Any = None,
    **options: Any,
) -> Figure:
    """The map on two of its `axes`, with arrows for the `most` features that load most on them.

    The other `options` are those of `embedding`.
    """
    integer(1).check("most", most)
    drawing, (own,) = panels(size=(7.5, 6.2), ax=ax)
    embedding(z, labels, ax=own, components=axes, **options)
    loadings = pd.DataFrame(as_array(components).T, features).set_axis(axis_names(len(components)), axis=1)
    arrows = _farthest(_plotted(loadings, [f"z{number}" for number in axes]), 0, most, own, "features")
    (written,) = (child for child in own.get_children() if isinstance(child, Names))
    overlays.draw_arrows(own, plane(z, axes)[0], arrows.to_numpy(), arrows.index, written)
    own.autoscale_view()
    return drawing


def plane(z: Any, components: Sequence[int] = (1, 2), model: Any = None) -> tuple[np.ndarray, list[str]]:
    """Two columns and their titles. A line is spread out sideways, so that its points can be seen."""
    points = as_array(as_matrix(z))
    count = points.shape[1]
    titles = axis_titles(z, points.shape[1], model)
    if count == 1 and tuple(components) == (1, 2):
        return with_second_axis(points), [titles[0], ""]
    if len(components) != 2 or not all(integer(1).allows(c) and c <= count for c in components):
        raise ValueError(f"components must be two numbers from 1 to {count}; got {components!r}.")
    return points[:, np.subtract(components, 1)], [titles[number - 1] for number in components]


def with_second_axis(line: np.ndarray) -> np.ndarray:
    return np.c_[line, np.random.default_rng(0).random(len(line)) * np.ptp(line) / 10]


def colourings_of(z: Any, labels: Any, color: Any, n: int) -> list[tuple[str, Classes | Numbers]]:
    """Each with its name, and with its rows in the order of `z`."""
    if isinstance(color, str):
        raise ValueError(f"color takes a value for each row, such as frame[{color!r}]; got a name.")
    several = color.items() if isinstance(color, pd.DataFrame | Mapping) else [(_name_of(color), color)]
    given = [(_name_of(labels), labels, True), *((str(name), values, False) for name, values in several)]
    return [
        (name, colouring(aligned(z=z, color=values)[1], n, are_labels))
        for name, values, are_labels in given
        if values is not None
    ]


def _name_of(values: Any) -> str:
    return str(name) if isinstance(values, pd.Series) and (name := values.name) is not None else ""


def _name_classes(points: np.ndarray, classes: Classes, written: Names) -> None:
    if len(points) >= FEWEST_ROWS_TO_NAME_CLASSES and 1 < len(classes.names) <= MOST_LEGEND_ENTRIES:
        step = 1 + len(points) // 50_000
        rows = np.random.default_rng(0).permutation(len(points))[::step]
        hearts = hearts_of_classes(points[rows], classes.codes[rows])
        names = [classes.names[code] for code in hearts]
        spreads = [np.median(np.abs(points[classes.codes == code] - hearts[code])) for code in hearts]
        is_large = np.array(spreads) > 0.008 * np.ptp(points, axis=0).max()  # a name would hide a small class
        written.add(names, np.array([*hearts.values()]), is_large, weight="bold", fontsize=10)


def _plotted(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    if columns[0] not in frame:
        raise ValueError(f"The frame has no column {columns[0]}, so it was not made from this map.")
    return frame.reindex(columns=columns, fill_value=0.0)


def _farthest(places: pd.DataFrame, centre: Any, most: int, ax: Any, things: str) -> pd.DataFrame:
    note(ax, some_of(most, len(places), things))
    return places.iloc[np.argsort(-np.linalg.norm(places - centre, axis=1), kind="stable")[:most]]


def _to_one_scale(ax: Any, has_one_axis: bool = False) -> None:
    ax.set_aspect("equal", "datalim")
    ax.autoscale_view()
    if has_one_axis:
        ax.set_yticks([])
