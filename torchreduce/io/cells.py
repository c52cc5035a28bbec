"""What the text of a cell means: a number in either convention, a truth value, a date, or just text."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.table import as_text

MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "NULL"}
# Among numbers these are missing too. Among words they are levels.
NO_NUMBER = MISSING | {"na", "n/a", "NAN", "null", "None", "-", "–", "—", "?", "."}
TRUTHS = {"true": True, "false": False}

_NUMBER = (
    r"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"
)
_PATTERNS = {point: re.compile(_NUMBER.format(point=point, group=group)) for point, group in (".,", ",.")}
_DRESSED_NUMBER = re.compile(
    r"[-+(]?[$€£¥<>~] ?-?\d[\d., ]*\)?|-?\d[\d., ]*( ?[$€£¥%]| [^\W\d]{1,4}|-)|\(\d[\d., ]*\)"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?")
_LOCAL_DATE = re.compile(
    r"\d{1,4}([./-])\d{1,2}\1\d{1,4}( .*)?|\d{1,2}[ -][^\W\d]{3,9}[ -]\d{2,4}|[^\W\d]{3,9} \d{1,2},? \d{4}"
)


def number(cell: Any, point: str) -> float:
    """The cell's value if `point` is the decimal mark and the other mark groups thousands; else NaN."""
    if not isinstance(cell, str):
        return (
            float(cell)
            if isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
            else np.nan
        )
    text = " ".join(cell.split()).replace("−", "-")
    if text.lstrip("+-").lower() in ("inf", "infinity"):
        return -np.inf if text[0] == "-" else np.inf
    if not _PATTERNS[point].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^\deE+\-{point}]", "", text).replace(",", "."))


def is_number(cell: Any) -> bool:
    return not (np.isnan(number(cell, ".")) and np.isnan(number(cell, ",")))


def is_word(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip() not in NO_NUMBER and not is_number(cell)


def is_date(cell: str) -> bool:
    return bool(_ISO_DATE.fullmatch(cell) or _LOCAL_DATE.fullmatch(cell))


def as_labels(cells: Any) -> list[str | None]:
    return [None if pd.isna(cell) or as_text(cell) in MISSING else as_text(cell) for cell in cells]


def typed(
    frame: pd.DataFrame, decimal: str | None, comma_likely: bool, categorical: Collection[str]
) -> pd.DataFrame:
    """The frame with each column of raw cells as numbers, truth values, dates or text."""
    raw = frame.loc[
        :, [dtype == np.dtype(object) and name not in categorical for name, dtype in frame.dtypes.items()]
    ]
    columns = {
        name: pd.Series(as_labels(frame[name]), frame.index, "category")
        for name in categorical
        if name in frame
    }
    which, found = pd.factorize(raw.to_numpy().ravel())
    which, found = which.reshape(raw.shape), [*found, ""]
    with_point, with_comma = (np.array([number(cell, point) for cell in found])[which] for point in ".,")
    absent = np.array([isinstance(cell, str) and cell.strip() in NO_NUMBER for cell in found])[which]
    numeric = ~(np.isnan(with_point) & np.isnan(with_comma))
    is_numeric = (numeric | absent).all(0) & (
        numeric.any(0) | raw.isin(MISSING).all(axis=0).to_numpy() | raw.isna().all(axis=0).to_numpy()
    )
    numbers = _choose_convention(
        raw.loc[:, is_numeric], with_point[:, is_numeric], with_comma[:, is_numeric], decimal, comma_likely
    )
    for place in np.flatnonzero(~is_numeric):
        columns[raw.columns[place]] = _not_numbers(raw.iloc[:, place], numeric[:, place], absent[:, place])
    ready = frame.drop(columns=[*raw.columns, *(name for name in categorical if name in frame)])
    return pd.concat([ready, numbers, pd.DataFrame(columns, frame.index)], axis=1)[frame.columns]


def _choose_convention(
    raw: pd.DataFrame, with_point: np.ndarray, with_comma: np.ndarray, decimal: str | None, comma_likely: bool
) -> pd.DataFrame:
    """1,234 is read as its own column's other numbers are written; failing that, as the file's are."""
    needs_point = np.isnan(with_comma) & ~np.isnan(with_point)
    needs_comma = np.isnan(with_point) & ~np.isnan(with_comma)
    either = np.abs(np.nan_to_num(with_point) - np.nan_to_num(with_comma)) * ~(needs_point | needs_comma) > 0
    point, comma = needs_point.any(0), needs_comma.any(0)
    if decimal:
        point, comma = point | (decimal == "."), comma | (decimal == ",")
    if (both := point & comma).any():
        wrong = (needs_point if decimal == "," else needs_comma) & both
        raise _cell_error(raw, wrong, "does not use the decimal mark of the column's other numbers. Mend it.")
    open_columns = either.any(0) & ~point & ~comma
    if point.any() == comma.any():
        # Three digits after every mark. Whole numbers beside them suggest thousands.
        dotted = (either & (np.abs(with_point) < np.abs(with_comma))).any(0)
        some_whole = (~either & ~np.isnan(with_point)).any(0)
        unsure = open_columns & np.where(dotted, comma_likely & some_whole, (not comma_likely) | some_whole)
        if unsure.any():
            advice = (
                "could have a decimal mark or a thousands mark. Set data.decimal=point or data.decimal=comma."
            )
            raise _cell_error(raw, either & unsure, advice)
        comma = comma | (open_columns & ~dotted)
    else:
        comma = comma | (open_columns & comma.any())
    return pd.DataFrame(np.where(comma, with_comma, with_point), raw.index, raw.columns)


def _not_numbers(cells: pd.Series, numeric: np.ndarray, absent: np.ndarray) -> pd.Series:
    text = pd.Series(as_labels(cells), cells.index, object, cells.name)
    known = text[~absent]
    if len(known) and known.str.lower().isin(list(TRUTHS)).all():
        return text.str.lower().map(TRUTHS).astype("boolean")
    if len(known) and known.str.fullmatch(_ISO_DATE).all():
        return pd.to_datetime(text.where(~absent), format="ISO8601", utc=True)
    ways_out = f"or set data.categorical=[{cells.name}] or data.drop=[{cells.name}]."
    dates = text.str.fullmatch(_LOCAL_DATE, na=False).to_numpy(bool)
    if dates.sum() > len(known) / 2:
        raise _cell_error(
            cells.to_frame(), dates[:, None], f"is a date. Write dates as 2024-01-31, {ways_out}"
        )
    if (numeric | text.str.fullmatch(_DRESSED_NUMBER, na=False).to_numpy(bool)).sum() > len(known) / 2:
        wrong = (~numeric & ~absent)[:, None]
        raise _cell_error(
            cells.to_frame(), wrong, f"is not a plain number, in a column of numbers. Mend it, {ways_out}"
        )
    return text


def _cell_error(raw: pd.DataFrame, wrong: np.ndarray, fault: str) -> ValueError:
    row, column = np.argwhere(wrong)[0]
    return ValueError(
        f"{raw.iat[row, column]!r} in column {raw.columns[column]!r}, data row {row + 1}, {fault}"
    )
