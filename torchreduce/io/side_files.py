"""Labels and metadata from a second file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.sheet import Sheet
from torchreduce.io.table import as_text


def match_side_file(path: Path, row_ids: Any, read: Callable[[bool], Sheet]) -> pd.DataFrame:
    """The file's columns with a row for each id; in the file's order if it has a single column.

    `read(header)` gives the file's cells. Whether it has a header shows in whether the ids match.
    """
    ids = pd.Index([as_text(name) for name in row_ids])
    if path.suffix.lower() == ".npy":
        frame = pd.DataFrame({"label": np.load(path, allow_pickle=False).ravel()})
    else:
        sheet = read(True)
        top_is_data = ids.isin(sheet.names[:-1]).any() if len(sheet.names) > 1 else len(sheet) == len(ids) - 1
        sheet = read(False) if top_is_data else sheet
        places = range(len(sheet.names))
        if len(places) > 1:
            # There may be a row counter too: the ids are the column that matches the most.
            key = max(places, key=lambda place: ids.isin(sheet.text(place)).sum())
            frame = sheet.as_text_frame([place for place in places if place != key and sheet.names[place]])
            return _by_id(frame.set_axis(sheet.text(key)), ids, path)
        frame = sheet.as_text_frame(places)
    if len(frame) != len(ids):
        raise ValueError(f"{path} has {len(frame)} labels and no ids, but the data has {len(ids)} rows.")
    return frame


def _by_id(frame: pd.DataFrame, ids: pd.Index, path: Path) -> pd.DataFrame:
    frame = frame[frame.index.isin(ids) & ~frame.assign(**{"": frame.index}).duplicated().to_numpy()]
    if len(absent := ids.difference(frame.index)):
        raise ValueError(f"{path} has no row for these ids of the data: {listing(absent)}.")
    if (repeated := frame.index.duplicated()).any():
        raise ValueError(f"{path} gives different labels to the same id: {listing(frame.index[repeated])}.")
    return frame.loc[ids].reset_index(drop=True)
