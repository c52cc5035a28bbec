"""Packing maps and their rows for the page. Values are exact, and columns go in while there is room."""

import base64
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib import colormaps
from matplotlib.colors import to_hex

from torchreduce.inputs.tables import listing
from torchreduce.io.csv_output import escaped
from torchreduce.io.table import Table, rows_at
from torchreduce.report.colours import (
    CLIPPED_SHARE,
    FEWEST_CLIPPED_ROWS,
    NO_VALUE,
    PALETTE,
    Classes,
    Numbers,
    colouring,
)
from torchreduce.report.maps import with_second_axis
from torchreduce.report.page.images import pack_images

MOST_POINTS = 100_000
MOST_BYTES = 11_500_000  # before base64 adds a third
MOST_COORDINATES = 1_200_000
MOST_AXES = 50
MOST_COLOURS = 1000
JUDGED_CELLS = 2**22  # for the features' variability
SPARSE_BATCH = 2048  # columns that are taken at once. The page is often full after the first few
COLUMN_BYTES = 80  # for its name and its place
Column = tuple[str, Classes | Numbers]


@dataclass
class Map:
    caption: str
    z: np.ndarray
    axes: list[str]
    beneath: np.ndarray | None = None  # other points, which are only drawn, in grey


@dataclass
class Points:
    """The rows of `table` on some maps. `features` are those to be kept first, and `preferred` the next."""

    table: Table
    maps: list[Map] = field(default_factory=list)
    colourings: list[Column] = field(default_factory=list)
    features: Sequence[str] = ()
    preferred: Any = ()  # by position

    def pack(self) -> tuple[dict[str, Any], list[str], list[str]]:
        """What the page's script reads; what that holds of the data, in words; and what is left out."""
        table = self.table
        blob = _Blob()
        count = min(len(table), MOST_POINTS, MOST_COORDINATES // (2 * len(self.maps)))
        rows = np.sort(np.random.default_rng(0).permutation(len(table))[:count])
        ids = [str(name) for name in table.ids[rows]]
        images = pack_images(table, rows)
        width = min(MOST_AXES, MOST_COORDINATES // (count * len(self.maps)))
        maps = [_pack_map(drawn, rows, width, blob) for drawn in self.maps]
        blob.spent += (len(json.dumps(ids)) + sum(map(len, images["sheets"] if images else ()))) * 3 // 4
        labelled = (
            [] if table.labels is None else [(table.label_name, colouring(table.labels, len(table), True))]
        )
        columns = [blob.column(name, _taken(values, rows)) for name, values in (*labelled, *self.colourings)]
        metadata = blob.while_there_is_room(
            (str(name), colouring(values.iloc[rows], count)) for name, values in table.metadata.items()
        )
        features = []
        if images is None and table.values.shape[1]:
            named, others = self._feature_order(rows)
            features = [blob.column(*column) for column in self._columns(rows, named)]
            features += blob.while_there_is_room(self._columns(rows, others))
        packed = {
            "ids": ids,
            "escapedIds": {row: safe for row, name in enumerate(ids) if (safe := escaped(name)) != name},
            "total": len(table),
            "maps": maps,
            "annotations": columns + metadata,
            "features": features,
            "isLabelled": bool(labelled),
            "images": images,
            "plain": PALETTE[0],
            "blank": NO_VALUE,
            "shades": [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, 128))],
            "clipping": {"rows": FEWEST_CLIPPED_ROWS, "share": CLIPPED_SHARE},
            "blob": base64.b64encode(blob.content).decode(),
        }
        held = [
            "ids",
            *["labels"] * bool(labelled),
            "images" if images else f"the values of {len(features):,} features",
        ]
        held += [f"the metadata {listing([column['name'] for column in metadata], 12)}"] * bool(metadata)
        held += ["the fit's map"] * any(drawn.beneath is not None for drawn in self.maps)
        notes = [f"The page shows a random sample of {count:,} of the {len(table):,} rows."] * (
            count < len(table)
        )
        if not images and len(features) < table.values.shape[1]:
            notes.append(
                f"It can colour by {len(features):,} of the {table.values.shape[1]:,} features: any that "
                "were asked for by name, and the most variable."
            )
        if left_out := list(table.extras.columns[len(metadata) :]):
            notes.append(f"It has no room for the metadata {listing(left_out)}.")
        return packed, held, notes

    def _feature_order(self, rows: np.ndarray) -> tuple[list[int], list[int]]:
        """The places of those that were named, and of the others, in the file's order if few."""
        named = places_of_features(self.table, self.features)
        values = self.table.values
        if len(rows) * values.shape[1] * 8 < MOST_BYTES / 2:
            order = np.arange(values.shape[1])
        else:
            is_other = ~np.isin(np.arange(values.shape[1]), self.preferred)
            cells = values.size * len(rows) // values.shape[0]  # of a sparse table, those that are stored
            order = np.lexsort((-_variability(rows_at(values, rows[:: 1 + cells // JUDGED_CELLS])), is_other))
        return named, order[~np.isin(order, named)].tolist()

    def _columns(self, rows: np.ndarray, places: list[int]) -> Iterator[Column]:
        names = _feature_names(self.table)
        n = len(rows)
        values = self.table.values
        if isinstance(values, np.ndarray):  # it may be on the disk, and larger than the memory
            yield from ((names[place], Numbers(values[rows, place])) for place in places)
            return
        values = values if n == values.shape[0] else rows_at(values, rows)
        if scipy.sparse.issparse(values):
            for some in itertools.batched(places, SPARSE_BATCH):
                block = scipy.sparse.csc_array(values[:, list(some)])
                for slot, place in enumerate(some):
                    column = np.zeros(n, block.dtype)
                    entries = slice(*block.indptr[slot : slot + 2])
                    column[block.indices[entries]] = block.data[entries]
                    yield names[place], Numbers(column)
            return
        is_mixed = isinstance(values, pd.DataFrame) and any(
            dtype.kind not in "iuf" for dtype in set(values.dtypes)
        )
        plain = (
            values.to_numpy(float, na_value=np.nan)
            if isinstance(values, pd.DataFrame) and not is_mixed
            else values
        )
        for place in places:
            yield names[place], colouring(values.iloc[:, place], n) if is_mixed else Numbers(plain[:, place])


def places_of_features(table: Table, wanted: Sequence[str]) -> list[int]:
    place_of = {name: place for place, name in enumerate(_feature_names(table) if wanted else ())}
    if unknown := [name for name in map(str, wanted) if name not in place_of]:
        raise ValueError(f"The data has no feature {listing(unknown)} for the page to show.")
    return list(dict.fromkeys(place_of[str(name)] for name in wanted))


class _Blob:
    """The page's arrays, end to end. Each is known by its type, its offset and its length."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.spent = 0

    def array(self, values: np.ndarray) -> list[Any]:
        """In the narrowest type that holds every value exactly."""
        with np.errstate(invalid="ignore", over="ignore"):
            kinds = ("u1", "i1", "u2", "i4", "f4")
            kind = next(
                (k for k in kinds if np.array_equal(values.astype(k), values, equal_nan=k == "f4")), "f8"
            )
        # A float32 shows by its shortest digits, which would be other than a float64's of the same value.
        if kind == "f4" and values.dtype == np.float64 and (values * 64 % 1 > 0).any():
            kind = "f8"
        self.content += bytes(-len(self.content) % int(kind[1]))
        place = [kind, len(self.content), len(values)]
        self.content += values.astype(f"<{kind}").tobytes()
        return place

    def column(self, name: str, values: Classes | Numbers) -> dict[str, Any]:
        self.spent += COLUMN_BYTES
        if isinstance(values, Classes):
            self.spent += sum(len(level) + 3 for level in values.names)
            colours = Classes(values.names[:MOST_COLOURS], values.codes).colours()
            return {
                "name": name,
                "levels": values.names,
                "colours": colours,
                "values": self.array(values.codes),
            }
        rows = np.flatnonzero(values.values)
        if 5 * len(rows) > len(values.values):
            return {"name": name, "values": self.array(values.values)}
        return {"name": name, "rows": self.array(rows), "values": self.array(values.values[rows])}

    def while_there_is_room(self, columns: Iterator[Column]) -> list[dict[str, Any]]:
        packed = []
        for name, values in columns:
            size = len(self.content)
            spent = self.spent
            packed.append(self.column(name, values))
            if len(self.content) + self.spent > MOST_BYTES:
                del self.content[size:], packed[-1]
                self.spent = spent
                break
        return packed


def _pack_map(drawn: Map, rows: np.ndarray, width: int, blob: _Blob) -> dict[str, Any]:
    others = drawn.z[:0] if drawn.beneath is None else drawn.beneath[: MOST_COORDINATES // (2 * width)]
    points = np.r_[
        np.asarray(drawn.z, float)[rows, :width], others[:, :width]
    ]  # the script knows them by place
    names = drawn.axes[:width]
    if points.shape[1] == 1:
        points = with_second_axis(points)
        names = [*names, "a random spread"]
    centred = (points - (points.min(0) + points.max(0)) / 2) / (np.ptp(points, axis=0).max() or 1)
    return {"names": names, "axes": [blob.array(axis) for axis in centred.astype(np.float32).T]}


def _taken(values: Classes | Numbers, rows: np.ndarray) -> Classes | Numbers:
    return (
        Classes(values.names, values.codes[rows])
        if isinstance(values, Classes)
        else Numbers(values.values[rows])
    )


def _feature_names(table: Table) -> list[str]:
    return table.features or [f"column {place}" for place in range(table.values.shape[1])]


def _variability(values: Any) -> np.ndarray:
    """The variance, over the mean if nothing is negative, or abundance would decide. Text comes first."""
    if isinstance(values, pd.DataFrame):
        is_number = np.array([dtype.kind in "iuf" for dtype in values.dtypes])
        result = np.full(len(is_number), np.inf)
        result[is_number] = _variability(values.loc[:, is_number].to_numpy(float, na_value=np.nan))
        return result
    some = values.astype(float)
    some = some if scipy.sparse.issparse(some) else np.nan_to_num(some, copy=False)
    mean = np.ravel(some.mean(0))
    variance = np.ravel(some.power(2).mean(0)) - mean**2 if scipy.sparse.issparse(some) else some.var(0)
    return variance / np.where(mean > 0, mean, 1) if not some.size or some.min() >= 0 else variance
