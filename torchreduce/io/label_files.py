"""Labels from a second file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.table import as_text


def match_labels(path: Path, row_ids: Any, read: Callable[[bool], pd.DataFrame]) -> pd.DataFrame:
    """The file's columns with a row for each id; in the file's order if it has a single column.

    `read(header)` gives the file's cells. Whether it has a header shows in whether the ids match.
    """
    ids = pd.Index([as_text(name) for name in row_ids])
    if path.suffix.lower() == ".npy":
        frame = pd.DataFrame({"label": np.load(path, allow_pickle=False).ravel()})
    else:
        frame = read(True)
        top_is_data = ids.isin(frame.columns[:-1]).any() if frame.shape[1] > 1 else len(frame) == len(ids) - 1
        frame = read(False) if top_is_data else frame
    if frame.shape[1] == 1:
        if len(frame) != len(ids):
            raise ValueError(f"{path} has {len(frame)} labels and no ids, but the data has {len(ids)} rows.")
        return frame
    # There may be a row counter too: the ids are the column that matches the most.
    candidates = (frame.iloc[:, place].map(as_text) for place in range(frame.shape[1]))
    keys = max(candidates, key=lambda candidate: ids.isin(candidate).sum())
    frame = frame.loc[:, [name not in (keys.name, "") for name in frame.columns]].set_axis(keys)
    frame = frame[~frame.reset_index().duplicated().to_numpy()]
    if len(absent := ids.difference(frame.index)):
        raise ValueError(f"{path} has no row for these ids of the data: {listing(absent)}.")
    if (repeated := frame.index.duplicated()).any():
        raise ValueError(f"{path} gives different labels to the same id: {listing(frame.index[repeated])}.")
    return frame.loc[ids].reset_index(drop=True)
