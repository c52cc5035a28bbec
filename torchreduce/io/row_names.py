"""Telling the columns that name, count or annotate the rows from those that are data."""

import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.inputs.tables import listing
from torchreduce.io.cells import Kind
from torchreduce.io.sheet import Sheet
from torchreduce.io.variables import looks_like_date, quoted

FEWEST_COUNTED_ROWS = 4
FEWEST_TELLING_ROWS = 10  # from here, text that never repeats names the rows wherever it stands
DOMINANT = 5  # times the variance of all the other columns together

_THINGS = (
    "gene|patient|sample|subject|cell|probe|user|row|obs|site|case|entrez|tax|otu|protein|record|feature"
)
# "ID" must be a word of its own, as it is not in lipid or HUMID.
_ID = re.compile(
    rf"(?i:(.*[ _.#-])?ids?|id[ _.-].*|[if]id|({_THINGS})ids?|barcode|accession)|.*[a-z\d](ID|Id)s?"
)
_NAME = re.compile(r"index|name|no\.?|#|(sample|subject|row|cell|obs)[ _.]?(no|names?)?", re.IGNORECASE)
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_COUNTER = re.compile(r"X(\.\d+)?|V\d+|n|nr\.?|num(ber)?|level_\d", re.IGNORECASE)
_MEASURE = re.compile(
    r"(.*[ _.])?(dose|time|age|hour|day|week|month|year|depth|rank|count|size|mass|weight)s?\b.*",
    re.IGNORECASE,
)
_ANNOTATION = re.compile(
    r"(.*[ _.])?(length|start|end|stop|width|chr|chrom|chromosome|strand|pos|position|gc|entrez|m/z|rt)",
    re.IGNORECASE,
)


def is_called_id(name: str) -> bool:
    return bool(_ID.fullmatch(name) or _NAME.fullmatch(name))


def find_ids(
    sheet: Sheet, ids: Any, spared: Collection[str], transposed: bool, notes: list[str]
) -> tuple[int | None, list[int]]:
    """The column that gives the ids, and all that name or count the rows.

    `ids` is "auto", a column's name, or False. Columns in `spared` are never taken.
    """
    if ids is False:
        return None, []
    names, is_text = sheet.names, (sheet.kinds == Kind.WORD).mean(1) > 0.5
    any_name = "|".join(f"(?i:{pattern.pattern})" for pattern in (_ID, _NAME, _UNNAMED, _COUNTER))
    may_name = pc.match_substring_regex(names, f"^(?:{any_name})$").to_pylist()  # at once, for a wide table
    places: list[int] = []
    for place, name in enumerate(names):
        # Text is taken for names up front, after nothing but counters and indices.
        leading = len(places) == place and not is_text[places].any()
        if (
            (leading or may_name[place])
            and name not in spared
            and _names_rows(sheet, place, leading, is_text[place], transposed)
        ):
            places.append(place)
    if len(sheet) >= FEWEST_TELLING_ROWS and not is_text[places].any():
        texts = (place for place in np.flatnonzero(is_text).tolist() if names[place] not in spared)
        places += itertools.islice((place for place in texts if _is_unique_text(sheet, place)), 1)
    if ids != "auto":
        if str(ids) not in names:
            raise ValueError(
                f"data.ids={ids} is not a column of the file. Its columns are {listing(names, 12)}."
            )
        chosen = names.index(str(ids))
    elif places:  # a column called an id comes first: the text beside it may well be people's names
        chosen = max(
            places,
            key=lambda p: (
                _is_unique(sheet, p),
                bool(_ID.fullmatch(names[p])),
                is_text[p],
                bool(names[p]),
                -p,
            ),
        )
    else:
        if names[0] not in spared:
            _refuse_doubtful_first_column(sheet)
        return None, []
    for place in (places := sorted({*places, chosen})):
        role = "gives the row ids" if place == chosen else "counts or names the rows too, and is left out"
        notes.append(f"Column {place + 1} ({names[place] or 'unnamed'}) {role}.")
    return chosen, places


def find_annotations(sheet: Sheet) -> np.ndarray:
    """Where the samples are columns: those columns that describe the features instead."""
    numeric = sheet.kinds >= Kind.NUMBER
    wordy = ~numeric.any(1) & (numeric.any(0).mean() > 0.5) & (sheet.kinds != Kind.MISSING).any(1)
    named = np.array([bool(_ANNOTATION.fullmatch(name)) for name in sheet.names], bool)
    return wordy | (named & (named.mean() < 0.75))


def _names_rows(sheet: Sheet, place: int, leading: bool, is_text: bool, transposed: bool) -> bool:
    name, values = sheet.names[place], sheet.values[place]
    if _UNNAMED.fullmatch(name) and leading:
        return True
    if _ID.fullmatch(name) and not is_text:  # even with repeats, as a patient's visits have
        return bool((np.nan_to_num(values) % 1 == 0).all()) and len(np.unique(values)) > min(
            2, len(values) - 1
        )
    if (called := is_called_id(name)) or _UNNAMED.fullmatch(name) or _COUNTER.fullmatch(name):
        counts = len(values) >= FEWEST_COUNTED_ROWS and values[0] in (0, 1) and (np.diff(values) == 1).all()
        if counts or (called and (values % 1 == 0).all() and _is_unique(sheet, place)):
            return True
    if is_text:  # in a table of features, a name may come twice
        return (leading and transposed) or ((leading or called) and _is_unique_text(sheet, place))
    return (
        leading
        and any(re.fullmatch(r"0\d+", cell) for cell in sheet.text(place))
        and _is_unique(sheet, place)
    )


def _is_unique(sheet: Sheet, place: int) -> bool:
    return len(sheet.columns[place].unique()) == len(sheet)


def _is_unique_text(sheet: Sheet, place: int) -> bool:
    is_plain_text = sheet.columns[place].type == pa.string()
    return (
        is_plain_text
        and _is_unique(sheet, place)
        and not (place and looks_like_date(sheet.row_text(0, [place])[0]))
    )


def _refuse_doubtful_first_column(sheet: Sheet) -> None:
    name, first = sheet.names[0], sheet.values[0]
    if (
        len(first) < FEWEST_COUNTED_ROWS
        or (first % 1 != 0).any()
        or _MEASURE.fullmatch(name)
        or not _is_unique(sheet, 0)
    ):
        return
    rest = pd.DataFrame(sheet.values[1:].T).var().sum()
    if 0 < DOMINANT * rest < first.var(ddof=1):
        raise ValueError(
            f"The first column, {name!r}, holds different whole numbers that would outweigh "
            f"all the others. Set data.ids={quoted(name)} if they are ids, or else data.ids=false."
        )
