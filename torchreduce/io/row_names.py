"""Telling the columns that name or count the rows from those that describe them."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.cells import is_date, is_number, is_word, number
from torchreduce.io.sheets import ID_NAME
from torchreduce.io.table import as_text

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
FEWEST_COUNTED_ROWS = 4
FEWEST_TELLING_ROWS = 10  # from here, text that never repeats names the rows wherever it stands


def split_ids(frame: pd.DataFrame, ids: Any, spared: Collection[str], notes: list[str]) -> pd.DataFrame:
    """The frame indexed by its row names, if it has any, and without them or any row counter.

    `ids` is "auto", a column's name, or False. Columns in `spared` are left where they are.
    """
    if ids is False:
        return frame
    places = [
        place for place, name in enumerate(frame.columns) if name not in spared and _counts_rows(frame, place)
    ]
    counters = set(places)
    for place, name in enumerate(frame.columns):
        # Text is taken for names up front, after nothing but counters and indices.
        leading = all(before in places and not is_word(frame.iat[0, before]) for before in range(place))
        if place not in counters and name not in spared and _names_rows(frame, place, leading):
            places.append(place)
    if len(frame) >= FEWEST_TELLING_ROWS and not any(is_word(frame.iat[0, place]) for place in places):
        text = (
            place
            for place, name in enumerate(frame.columns)
            if name not in spared and is_word(frame.iat[0, place])
        )
        places += [place for place in text if _names_rows(frame, place, True)][:1]
    if ids != "auto":
        if str(ids) not in frame.columns:
            raise ValueError(f"data.ids={ids} is not a column of the data.")
        chosen = list(frame.columns).index(str(ids))
        places = [*(place for place in places if place != chosen), chosen]
    elif places:
        chosen = max(places, key=lambda place: _claim(frame, place))
    else:
        return frame
    for place in sorted(places):
        role = "gives the row ids" if place == chosen else "counts or names the rows too, and is left out"
        notes.append(f"Column {place + 1} ({frame.columns[place] or 'unnamed'}) {role}.")
    index = pd.Index([as_text(cell) for cell in frame.iloc[:, chosen]], dtype=object)
    return frame.iloc[:, np.delete(np.arange(frame.shape[1]), places)].set_axis(index)


def _claim(frame: pd.DataFrame, place: int) -> tuple[bool, bool, bool, int]:
    """A column called an id comes first: the text beside it may well be people's names."""
    name = str(frame.columns[place])
    called_id = bool(ID_NAME.fullmatch(name)) and name.lower().endswith("id")
    return called_id, is_word(frame.iat[0, place]), bool(name), -place


def _counts_rows(frame: pd.DataFrame, place: int) -> bool:
    first = number(frame.iat[0, place], ".")
    if (
        len(frame) < FEWEST_COUNTED_ROWS
        or first not in (0, 1)
        or number(frame.iat[-1, place], ".") != first + len(frame) - 1
    ):
        return False
    return all(number(cell, ".") == first + row for row, cell in enumerate(frame.iloc[:, place]))


def _names_rows(frame: pd.DataFrame, place: int, leading: bool) -> bool:
    name = str(frame.columns[place])
    if _UNNAMED.fullmatch(name) and leading:
        return True
    if not (leading or ID_NAME.fullmatch(name)):
        return False
    cells = frame.iloc[:, place]
    if not cells.is_unique or isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "bM":
        return False
    if ID_NAME.fullmatch(name) and all(not is_number(cell) or number(cell, ".") % 1 == 0 for cell in cells):
        return name.lower() == "index" or "index" not in name.lower()  # a body mass index is a measurement
    if any(isinstance(cell, str) and is_date(cell) for cell in cells[:1]) and place:
        return False
    padded = any(isinstance(cell, str) and re.fullmatch(r"0\d+", cell) for cell in cells[:100])
    return padded or sum(map(is_word, cells[:100])) > min(len(cells), 100) / 2
