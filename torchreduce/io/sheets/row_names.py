"""Telling the columns that name, count or annotate the rows from those that are data."""

import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.io.sheets.axes import are_monotone, looks_like_axis
from torchreduce.io.sheets.cells import Kind
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.io.sheets.variables import looks_like_date, quoted

FEWEST_COUNTED_ROWS = 4
FEWEST_TELLING_ROWS = 10  # from here, text that never repeats names the rows wherever it stands
NEARLY_ALL = 0.9  # of the rows: with so many different names, the rest are slips or second visits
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
_SPECTRUM = re.compile(
    r"(wave[ _]?(length|number)s?|raman[ _]?shift|chemical[ _]?shift)([ _./(\[].*)?", re.IGNORECASE
)


def is_called_id(name: str) -> bool:
    return bool(_ID.fullmatch(name) or _NAME.fullmatch(name))


def find_ids(
    sheet: Sheet,
    chosen: list[int],
    stated: list[int],
    spared: Collection[str],
    transposed: bool,
    may_ask: bool,
) -> tuple[list[int], list[int]]:
    """The columns that give the ids, and all that name or count the rows.

    `chosen` are known to give them, and `stated` to name the rows. Columns in `spared` are never taken.
    """
    names = sheet.names
    is_text = (sheet.kinds == Kind.WORD).mean(1) > 0.5
    any_name = "|".join(f"(?i:{pattern.pattern})" for pattern in (_ID, _NAME, _UNNAMED, _COUNTER))
    # At once, for a wide table.
    may_name = pc.match_substring_regex(pa.array(names, pa.string()), f"^(?:{any_name})$").to_pylist()
    places: list[int] = []
    axes: list[int] = []
    for place, name in enumerate(names):
        # Text is taken for names up front, after nothing but counters and indices.
        leading = len(places) == place and not is_text[places].any()
        if place in stated:
            places.append(place)
        elif (leading or may_name[place]) and name not in spared:
            if _names_rows(sheet, place, leading, is_text[place], transposed):
                places.append(place)
            elif leading and _is_axis(sheet, place, transposed):
                places.append(place)
                axes.append(place)
    if len(sheet) >= FEWEST_TELLING_ROWS and not is_text[places].any() and not stated:
        texts = (place for place in np.flatnonzero(is_text).tolist() if names[place] not in spared)
        places += itertools.islice((place for place in texts if _is_unique_text(sheet, place)), 1)
    if chosen or axes:
        return chosen or axes[:1], places
    if not places:
        if may_ask and names[0] not in spared:
            _refuse_doubtful_first_column(sheet)
        return [], []

    def preference(place: int) -> tuple[Any, ...]:
        """A column called an id comes first: the text beside it may well be people's names."""
        name = names[place]
        return _is_unique(sheet, place), bool(_ID.fullmatch(name)), is_text[place], bool(name), -place

    return places if len(places) == 1 else [max(places, key=preference)], places


def find_descriptions(sheet: Sheet) -> np.ndarray:
    """Where the samples are columns: those columns that describe the features instead."""
    numeric = sheet.kinds >= Kind.NUMBER
    wordy = ~numeric.any(1) & (numeric.any(0).mean() > 0.5) & (sheet.kinds != Kind.MISSING).any(1)
    named = np.array(
        [bool(_ANNOTATION.fullmatch(name) or _SPECTRUM.fullmatch(name)) for name in sheet.names], bool
    )
    return wordy | (named & (named.mean() < 0.75))


def _is_axis(sheet: Sheet, place: int, transposed: bool) -> bool:
    """Where the samples are rows, a time or a dose is one of their features."""
    name, values = sheet.names[place], sheet.values[place]
    if len(values) < FEWEST_COUNTED_ROWS or not are_monotone(values):
        return False
    if _SPECTRUM.fullmatch(name) or not transposed:
        return bool(_SPECTRUM.fullmatch(name))
    others = sheet.values[place + 1 :]
    if _MEASURE.fullmatch(name):  # unless it is the first of samples such as "day 1" and "day 2"
        return not any(map(_MEASURE.fullmatch, sheet.names[place + 1 :])) or looks_like_axis(values, others)
    return looks_like_axis(values, others)


def _names_rows(sheet: Sheet, place: int, leading: bool, is_text: bool, transposed: bool) -> bool:
    name, values = sheet.names[place], sheet.values[place]
    if _UNNAMED.fullmatch(name) and leading and (place == 0 or not (values % 1 > 0).any()):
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
        return (leading and transposed) or ((leading or called) and _is_unique_text(sheet, place, NEARLY_ALL))
    return (
        leading
        and any(re.fullmatch(r"0\d+", cell) for cell in sheet.text(place))
        and _is_unique(sheet, place)
    )


def _is_unique(sheet: Sheet, place: int, share: float = 1) -> bool:
    return len(sheet.columns[place].unique()) >= share * len(sheet)


def _is_unique_text(sheet: Sheet, place: int, share: float = 1) -> bool:
    is_plain_text = sheet.columns[place].type == pa.string()
    return (
        is_plain_text
        and _is_unique(sheet, place, share)
        and not (place and looks_like_date(sheet.row_text(0, [place])[0]))
    )


def _refuse_doubtful_first_column(sheet: Sheet) -> None:
    name, first = sheet.names[0], sheet.values[0]
    if len(first) < FEWEST_COUNTED_ROWS or (first % 1 != 0).any() or _MEASURE.fullmatch(name):
        return
    count = len(np.unique(first))
    has_visits = count >= FEWEST_TELLING_ROWS and np.count_nonzero(np.diff(first)) == count - 1
    if count < len(first) and not has_visits and 2 * count <= max(len(first), 2 * FEWEST_TELLING_ROWS):
        return
    rest = pd.DataFrame(sheet.values[1:].T).var().sum()
    if 0 < DOMINANT * rest < first.var(ddof=1):
        raise ValueError(
            f"The first column, {name!r}, holds {count:,} different whole numbers that would outweigh "
            f"all the other columns. Set data.ids={quoted(name)} if they are ids, or else data.ids=false."
        )
