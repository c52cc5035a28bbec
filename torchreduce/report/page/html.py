"""Filling the page's template."""

import functools
import math
import re
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

FOLDER = Path(__file__).parent
# Each imports only from those before it. A page opened from disk cannot load modules, so they are joined.
MAP_SCRIPTS = ("data", "state", "colours", "view", "tooltip", "gestures", "legend", "selection", "main")
# For a comparison: 1 where the greatest is the best, and -1 where the least is.
DIRECTIONS = dict.fromkeys(["gap_distortion", "reconstruction_error", "fit_seconds"], -1) | dict.fromkeys(
    [
        "neighbour_recall",
        "trustworthiness",
        "continuity",
        "distance_correlation",
        "knn_accuracy",
        "silhouette",
        "ari",
        "nmi",
    ],
    1,
)


def render(**content: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(FOLDER), autoescape=True)
    templates.filters |= {"shown": shown, "cells": _cells}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    scripts = _joined(("tables", *(MAP_SCRIPTS if content["points"] else ())))
    return templates.get_template("page.html").render(scripts=scripts, **content)


def shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _cells(frame: pd.DataFrame) -> list[list[tuple[Any, bool, bool]]]:
    """For each cell: its value, whether that is a number, and whether it is the best of its column."""
    best = {
        name: (frame[name] * sign).max() * sign
        for name, sign in DIRECTIONS.items()
        if name in frame and len(frame) > 1
    }
    return [
        [
            (
                value,
                isinstance(value, int | float) and math.isfinite(value),
                name in best and value == best[name],
            )
            for name, value in row.items()
        ]
        for row in frame.to_dict("records")
    ]


@functools.cache
def _joined(names: tuple[str, ...]) -> str:
    text = "\n".join((FOLDER / f"{name}.js").read_text(encoding="utf-8") for name in names)
    return re.sub(r"^(import [^;]*;\n|export )", "", text, flags=re.MULTILINE)
