"""A sheet's variables as numbers, truth values, dates or text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.io.options import DECIMALS
from torchreduce.io.parts import distinct_names
from torchreduce.io.sheets.cells import Kind
from torchreduce.io.sheets.sheet import Sheet, as_run, without_missing

MOST_CODES = 12  # more different whole numbers than this are measurements
TRUTHS = {"true": True, "false": False}
_DRESSED_NUMBER = r"[-+(]?[$€£¥<>~] ?-?\d[\d., ]*\)?|-?\d[\d., ]*(?: ?[$€£¥%]| \pL{1,4}|-)|\(\d[\d., ]*\)"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[-+][\d:]+)?)?"
_DATE = (
    rf"{_ISO_DATE}|\d{{1,4}}[./-]\d{{1,2}}[./-]\d{{1,4}}(?: .*)?"
    r"|\d{1,2}[ -][^\W\d]{3,9}[ -]\d{2,4}|[^\W\d]{3,9} \d{1,2},? \d{4}"
)
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def looks_like_date(cell: str) -> bool:
    return bool(re.fullmatch(_DATE, cell))


def quoted(name: str) -> str:
    """A name as it must be typed in a setting."""
    return name if re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII) else f"\"'{name}'\""


def parse_annotations(
    sheet: Sheet, is_wanted: np.ndarray, as_text: Collection[Any], decimal: str
) -> pd.DataFrame:
    """Some of a sheet's columns, as `Variables.annotations` reads them."""
    variables = Variables(sheet, sheet.names, None, transposed=False)
    return variables.annotations(np.flatnonzero(is_wanted), DECIMALS.get(decimal), as_text)


@dataclass
class Variables:
    """The columns of a sheet or, if it is `transposed`, its rows."""

    sheet: Sheet
    names: list[str]
    row_ids: list[str] | None  # of the sheet's rows, for errors
    transposed: bool

    def __post_init__(self) -> None:
        self.values = self.sheet.values.T if self.transposed else self.sheet.values
        self.kinds = self.sheet.kinds.T if self.transposed else self.sheet.kinds
        # Which kinds each variable has, as the bits of a byte.
        present = np.bitwise_or.reduce(np.left_shift(np.uint8(1), self.kinds.view(np.uint8)), axis=1)
        self.has = {kind: (present >> kind & 1).astype(bool) for kind in Kind}
        self.is_numeric = ~self.has[Kind.WORD] & ((present >> Kind.NUMBER > 0) | ~self.has[Kind.ABSENT])

    def text(self, place: int) -> np.ndarray:
        return without_missing(self.sheet.row_text(place) if self.transposed else self.sheet.text(place))

    def features(self, places: np.ndarray, decimal: str | None, categorical: Collection[str]) -> pd.DataFrame:
        names = pd.Index(self.names, dtype=object)[places]
        is_category = names.isin(categorical)
        is_numeric = self.is_numeric[places] & ~is_category
        values = self._numbers(places, is_numeric, decimal, self._marks_in(places[is_numeric], decimal))
        others = {}
        plain = (pa.string(), pa.float64())
        if not self.transposed and all(self.sheet.columns[place].type == pa.float32() for place in places):
            values = values.astype(np.float32)
            plain = (pa.string(), pa.float32())
        for at, place in enumerate(places):
            column = None if self.transposed else self.sheet.columns[place]
            if is_category[at]:
                others[at] = pd.Series(self.text(place), dtype="category")
            elif column is not None and column.type not in plain and not pa.types.is_decimal(column.type):
                others[at] = column.to_pandas()
            elif not is_numeric[at]:
                others[at] = self._not_numbers(place)
        frame = pd.DataFrame(values.T, copy=False)
        if others:
            frame = pd.concat([frame.drop(columns=list(others)), pd.DataFrame(others)], axis=1).sort_index(
                axis=1
            )
        frame.columns = names
        return frame

    def annotations(self, places: np.ndarray, decimal: str | None, as_text: Collection[Any]) -> pd.DataFrame:
        """Measurements as numbers, by the rules of `features`. Classes, codes and dates stay as typed."""
        marks = self._marks_in(np.flatnonzero(self.is_numeric), decimal)
        marks = {decimal} if decimal else marks
        columns = {}
        for name, place in zip(distinct_names([self.names[at] for at in places], []), places, strict=True):
            text = pd.Series(self.text(place), dtype=object)
            columns[name] = text if self.names[place] in as_text else self._annotation(place, text, marks)
        return pd.DataFrame(columns, range(self.values.shape[1]))

    def _annotation(self, place: int, text: pd.Series, marks: set[str]) -> pd.Series:
        if not self.is_numeric[place]:
            if text.nunique() > MOST_CODES and (
                self.transposed or self.sheet.columns[place].type == pa.string()
            ):
                self._refuse_words_among_numbers(place, text)
            return text
        text = text.where(self.kinds[place] >= Kind.NUMBER, None)
        if text.dropna().drop_duplicates().str.match(r"0\d").any():  # a code, such as 007
            return text
        numbers = self._numbers(np.array([place]), np.ones(1, bool), None, marks)[0]
        found = np.unique(numbers[np.isfinite(numbers)])
        is_measured = len(found) > MOST_CODES or (found % 1 != 0).any()
        return pd.Series(numbers) if is_measured and np.abs(found).max() < 2**53 else text

    def _marks_in(self, places: np.ndarray, decimal: str | None) -> set[str]:
        """The decimal marks that these variables are seen, or said, to use."""
        kinds = {".": Kind.POINT, ",": Kind.COMMA}
        return {mark for mark, kind in kinds.items() if mark == decimal or self.has[kind][places].any()}

    def _numbers(
        self, places: np.ndarray, is_numeric: np.ndarray, decimal: str | None, marks: set[str]
    ) -> np.ndarray:
        """1,234 is read as its variable's other numbers are written; failing that, by the file's `marks`."""
        values, kinds = self.values[as_run(places)], self.kinds[as_run(places)]
        has = {kind: present[places] & is_numeric for kind, present in self.has.items()}
        point = has[Kind.POINT] | (decimal == ".")
        comma = has[Kind.COMMA] | (decimal == ",")
        if (both := point & comma).any():
            at = int(both.argmax())
            wrong = kinds[at] == (Kind.POINT if decimal == "," else Kind.COMMA)
            raise self._error(
                places[at], wrong, "does not use the decimal mark of the other numbers. Mend it."
            )
        dotted = has[Kind.POINT_OR_THOUSANDS]
        undecided = (dotted | has[Kind.COMMA_OR_THOUSANDS]) & ~point & ~comma
        if len(marks) == 1:
            comma = comma | (undecided & ("," in marks))
        else:
            # Three digits after every mark. Whole numbers beside them suggest thousands.
            likely = self.sheet.comma_likely
            whole = has[Kind.NUMBER]
            if (unsure := undecided & np.where(dotted, likely & whole, (not likely) | whole)).any():
                fault = "could have a decimal or a thousands mark. Set data.decimal=point or comma."
                raise self._error(
                    places[unsure.argmax()], kinds[unsure.argmax()] >= Kind.POINT_OR_THOUSANDS, fault
                )
            comma = comma | (undecided & ~dotted)
        if not np.where(comma, dotted, has[Kind.COMMA_OR_THOUSANDS]).any():
            return values
        thousands = kinds == np.where(comma, Kind.POINT_OR_THOUSANDS, Kind.COMMA_OR_THOUSANDS)[:, None]
        return np.where(thousands, np.round(1000 * values), values)

    def _not_numbers(self, place: int) -> pd.Series:
        text = pd.Series(self.text(place), dtype=object)
        kinds = self.kinds[place]
        is_known = kinds >= Kind.WORD
        known = text[is_known]
        if len(known) and known.str.lower().isin(list(TRUTHS)).all():
            return text.str.lower().map(TRUTHS).astype("boolean")
        dates = text.str.fullmatch(_DATE, na=False).to_numpy(bool) & (kinds == Kind.WORD)
        if dates.sum() > len(known) / 2:
            if dates.sum() == len(known) and (read := _as_dates(text.where(is_known))) is not None:
                return read
            wrong = dates if dates.sum() == len(known) else is_known & ~dates
            fault = (
                "is a date that cannot be read in just one way"
                if wrong is dates
                else "is not a date, among dates"
            )
            raise self._error(place, wrong, f"{fault}. Write dates as 2024-01-31, {self._ways_out(place)}")
        self._refuse_words_among_numbers(place, text)
        return text

    def _refuse_words_among_numbers(self, place: int, text: pd.Series) -> None:
        kinds = self.kinds[place]
        dressed = pc.match_substring_regex(pa.array(text, pa.string()), f"^(?:{_DRESSED_NUMBER})$")
        is_number = (kinds >= Kind.NUMBER) | dressed.fill_null(False).to_numpy(zero_copy_only=False)
        if is_number.sum() > (kinds >= Kind.WORD).sum() / 2:
            fault = f"is not a plain number, among numbers. Mend it, {self._ways_out(place)}"
            raise self._error(place, kinds == Kind.WORD, fault)

    def _ways_out(self, place: int) -> str:
        name = quoted(self.names[place])
        return f"or set data.categorical=[{name}] or data.drop=[{name}]."

    def _error(self, place: int, wrong: np.ndarray, fault: str) -> ValueError:
        """It speaks of the file's own rows and columns."""
        row, column = (place, int(wrong.argmax())) if self.transposed else (int(wrong.argmax()), place)
        cell = self.sheet.row_text(row, [column])[0]
        name = f" ({self.row_ids[row]!r})" if self.row_ids else ""
        return ValueError(
            f"{cell!r} in column {self.sheet.names[column]!r}, data row {row + 1}{name}, {fault}"
        )


def _as_dates(text: pd.Series) -> pd.Series | None:
    """None unless the cells can be read in just one way."""
    spaced = text.str.replace(r"[-./, ]+", " ", regex=True)
    forms = [day + clock for day in _DATE_FORMATS for clock in ("", " %H:%M", " %H:%M:%S")]
    tries = (
        [(text, "ISO8601")]
        if text.dropna().str.fullmatch(_ISO_DATE).all()
        else [(spaced, form) for form in forms]
    )
    readings = [pd.to_datetime(cells, format=form, utc=True, errors="coerce") for cells, form in tries]
    readings = [dates for dates in readings if dates.count() == text.count() and dates.min().year >= 1000]
    return readings[0] if readings and all(dates.equals(readings[0]) for dates in readings) else None
