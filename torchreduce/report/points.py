"""Packing the rows of a data set for the page's interactive maps."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from PIL import Image

from torchreduce.inputs.tables import listing
from torchreduce.report.components import grey
from torchreduce.report.maps import plane
from torchreduce.report.style import NO_LABEL, PALETTE, classes_of

MOST_POINTS = 100_000
COLOUR_CELLS = 1_500_000  # of the data's own columns, a byte each
IMAGE_PIXELS = 60_000_000
SHEET_SIDE = 32  # images across one PNG, which the browser decodes only when it is pointed at
MOST_LEVELS = 250


def pack_points(table: Any, maps: Mapping[str, Any], colourings: Mapping[str, Any]) -> dict[str, Any]:
    """`table` is a `Table`; `colourings` are further columns to colour by."""
    rows = np.random.default_rng(0).permutation(len(table))[:MOST_POINTS]
    columns = [
        *([("label", table.labels)] if table.labels is not None else []),
        *colourings.items(),
        *table.extras.items(),
    ]
    columns = [(name, pd.Series(values).iloc[rows]) for name, values in columns]
    if table.image_shape is None:
        count = _feature_count(table)
        own = (
            table.values.iloc[rows, :count]
            if isinstance(table.values, pd.DataFrame)
            else table.values[:, :count][rows]
        )
        own = pd.DataFrame(own.toarray() if scipy.sparse.issparse(own) else own)
        names = table.features or [f"column {place}" for place in range(count)]
        columns += [(name, values) for name, (_, values) in zip(names, own.items(), strict=False)]
    return {
        "ids": [str(name) for name in table.ids[rows]],
        "maps": [_text(_unit_square(plane(z)[rows])) for z in maps.values()],
        "columns": [packed for name, values in columns if (packed := _pack_column(str(name), values))],
        "labelled": table.labels is not None,
        "images": _pack_images(table, rows),
        "palette": PALETTE,
        "blank": NO_LABEL,
    }


def describe_points(table: Any) -> list[str]:
    """What `pack_points` puts in the page, in words."""
    features = f"rounded values of {_feature_count(table):,} features"
    return [
        "ids",
        *(["labels"] if table.labels is not None else []),
        features if table.image_shape is None else "images",
        *([f"the metadata {listing(list(table.extras), 12)}"] if len(table.extras.columns) else []),
    ]


def _feature_count(table: Any) -> int:
    return min(table.values.shape[1], COLOUR_CELLS // min(len(table), MOST_POINTS), 5000)


def _text(values: Any) -> str:
    return base64.b64encode(values if isinstance(values, bytes) else values.tobytes()).decode()


def _unit_square(points: np.ndarray) -> np.ndarray:
    centred = points - (points.min(0) + points.max(0)) / 2
    return (centred / (np.ptp(points, axis=0).max() or 1)).astype("<f4")


def _pack_column(name: str, values: pd.Series) -> dict[str, Any] | None:
    if values.dtype == object and name != "label":  # a left-out column is still raw text
        numbers = pd.to_numeric(values, errors="coerce")
        values = numbers if numbers.nunique() > 12 and numbers.notna().mean() > 0.5 else values
    if values.dtype.kind not in "iuf":
        levels, codes = classes_of(values.astype(object).where(values.notna(), None))
        fits = len(levels) <= MOST_LEVELS
        return {
            "name": name,
            "levels": levels,
            "codes": _text(codes.astype("i1" if fits else "<i4")),
            "wide": not fits,
        }
    numbers = values.to_numpy(float, na_value=np.nan)
    if not (known := np.isfinite(numbers)).any():
        return None
    low, high = float(numbers[known].min()), float(numbers[known].max())
    codes = np.where(known, np.round(254 * (numbers - low) / (high - low or 1)), 255)
    return {"name": name, "range": [low, high], "codes": _text(codes.astype("u1"))}


def _pack_images(table: Any, rows: np.ndarray) -> dict[str, Any] | None:
    if table.image_shape is None or len(table.image_shape) > 3:
        return None
    sample = grey(np.asarray(table.values[rows[:1000]], float), table.image_shape)
    low, span, step = np.nanmin(sample), np.nanmax(sample) - np.nanmin(sample) or 1, 1
    while len(rows) * sample[0, ::step, ::step].size > IMAGE_PIXELS:
        step += 1
    height, width = sample[0, ::step, ::step].shape
    bits, sheets = 4 if len(rows) * height * width < IMAGE_PIXELS / 6 else 2, []
    for start in range(0, len(rows), SHEET_SIDE**2):
        images = grey(np.asarray(table.values[rows[start : start + SHEET_SIDE**2]]), table.image_shape)[
            :, ::step, ::step
        ]
        shades = np.zeros((SHEET_SIDE**2, height, width), np.uint8)
        shades[: len(images)] = np.nan_to_num((images - low) / span).clip(0, 1) * (2**bits - 1) + 0.5
        sheet = Image.fromarray(
            shades.reshape(SHEET_SIDE, SHEET_SIDE, height, width)
            .swapaxes(1, 2)
            .reshape(SHEET_SIDE * height, -1)
        )
        sheet.putpalette(np.linspace(255, 0, 2**bits).astype(np.uint8).repeat(3).tobytes())
        sheet.save(stream := io.BytesIO(), "png", bits=bits)
        sheets.append(_text(stream.getvalue()))
    return {"sheets": sheets, "side": SHEET_SIDE, "height": height, "width": width}
