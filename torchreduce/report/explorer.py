"""The report's page for a map that was made in the library."""

import html
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchreduce.analysis.dominance import dominant_columns
from torchreduce.analysis.scores import is_quick_to_search, point_recall, quality
from torchreduce.analysis.spaces import fitted_space
from torchreduce.core.chain import Stages, needed_by
from torchreduce.inputs.ids import aligned, as_labels, ids_of
from torchreduce.inputs.objects import Named, coerce_input, column_names
from torchreduce.inputs.tables import as_matrix, like_input
from torchreduce.io.files import atomic_path
from torchreduce.io.table import Table
from torchreduce.report.colours import Numbers
from torchreduce.report.maps import colourings_of
from torchreduce.report.page.points import Map, Points
from torchreduce.report.report import Report
from torchreduce.report.style import as_array
from torchreduce.report.verdict import remedy_for_gaps
from torchreduce.report.wording import axis_titles, wording_of
from torchreduce.runtime.devices import choose_device


class Page:
    """An offline page. A notebook shows it, and `save` writes it."""

    def __init__(self, text: str) -> None:
        self.html = text

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_path(path) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" title="A map to explore" allow="clipboard-write" '
            'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 920px; border: 0"></iframe>'
        )


def explore(
    z: Any,
    labels: Any = None,
    *,
    color: Any = None,
    data: Any = None,
    features: Sequence[str] = (),
    names: Any = None,
    model: Any = None,
    title: str = "",
    side: Mapping[str, Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    device: str | torch.device = "auto",
) -> Page:
    """The page of a run's report, for the map `z` or for a mapping of titles to maps of the same rows.

    Parameters
    ----------
    z : array of shape (n, k), or a mapping of them
    labels, color : optional
        What to colour by, as for `plot.embedding`.
    data : table with n rows, optional
        Features to colour by and to compare a selection on. The page holds their values.
    features : list of str, optional
        Those of `data` that the page must hold, if there is no room for all.
    names : array of shape (n,), optional
        The rows' ids. By default they are those of `z` or `data`, or else the rows' numbers.
    model : fitted method, optional
        Names the axes. With the `data` that it was fitted to, the page opens with a verdict on the map.
    title : str, optional
    side : mapping, optional
        Any further inputs that the model's `transform` takes, such as the batch.
    path : str or path, optional
        Where to save the page.
    device : "auto", "cpu" or a CUDA device, default "auto"
        Where the map is scored.
    """
    given = dict(z) if isinstance(z, Mapping) else {"": z}
    inputs = {f"the map {name!r}" if name else "z": points for name, points in given.items()}
    *maps, data, labels, names = aligned(**inputs, data=data, labels=labels, names=names)
    data = None if data is None else coerce_input(data)
    arrays = [as_array(as_matrix(points)) for points in maps]
    n = len(arrays[0])
    values = _values_of(data, len(arrays[0]))
    if counts := {len(points) for points in arrays[1:]} - {n} or {values.shape[0]} - {n}:
        raise ValueError(f"The first map has {n} rows, but another map or the data has {counts.pop()}.")
    ids = (
        as_labels(names, n)
        if names is not None
        else next((i for i in map(ids_of, (*maps, data)) if i is not None), None)
    )
    points = Points(Table(values, ids, features=column_names(data)), features=features)
    points.maps = [
        Map(str(name), array, axis_titles(own, array.shape[1], model))
        for name, own, array in zip(given, maps, arrays, strict=True)
    ]
    colourings = colourings_of(maps[0], labels, color, n)
    points.colourings = [
        (name or ("colour" if i or labels is None else "label"), c) for i, (name, c) in enumerate(colourings)
    ]
    report = Report(title or ("A map" if model is None else wording_of(model).method), points)
    if model is not None and data is not None and len(maps) == 1 and n > 2:
        classes = None if labels is None or isinstance(colourings[0][1], Numbers) else labels
        report.scores = quality(data, maps[0], classes, model=model, side=side, device=device)
        stages = Stages.of(model)
        report.remedy_for_gaps = remedy_for_gaps(stages.method)
        preparation, reduction = stages.to_reference, stages.reduction
        space = fitted_space(
            reduction,
            preparation.transform(data, **needed_by(preparation, side or {})),
            choose_device(device),
        )
        columns = preparation.steps()[-1].get_feature_names_out() if len(preparation) else column_names(data)
        report.dominant_columns = [
            f"column {place}" if columns is None else columns[place]
            for place in dominant_columns(space, arrays[0], reduction)
        ]
        if is_quick_to_search(*values.shape):
            points.colourings.append(
                ("neighbours kept", Numbers(point_recall(space, arrays[0], device=device)))
            )
    page = Page(report.html())
    if path is not None:
        page.save(path)
    return page


def _values_of(data: Any, n: int) -> Any:
    if data is None or isinstance(data, pd.DataFrame):
        return np.zeros((n, 0)) if data is None else data
    return like_input(
        as_matrix(data.values if isinstance(data, Named) else data, sparse=True, missing=True), None
    )
