"""A sheet's variables as numbers, truth values, dates or text."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from torchreduce.io.cells import Kind
from torchreduce.io.sheet import Sheet, without_missing

TRUTHS = {"true": True, "false": False}
_DRESSED_NUMBER = r"[-+(]?[$€£¥<>~] ?-?\d[\d., ]*\)?|-?\d[\d., ]*(?: ?[$€£¥%]| [^\W\d]{1,4}|-)|\(\d[\d., ]*\)"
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


@dataclass
class Variables:
    """The columns of a sheet or, if it is `transposed`, its rows."""

    sheet: Sheet
    names: list[str]
    row_ids: list[str] | None  # of the sheet's rows, for errors
    transposed: bool

    def text(self, place: int) -> list[str | None]:
        return without_missing(self.sheet.row_text(place) if self.transposed else self.sheet.text(place))

    def frame(self, places: np.ndarray, decimal: str | None, categorical: Collection[str]) -> pd.DataFrame:
        values, kinds = (
            part.T if self.transposed else part for part in (self.sheet.values, self.sheet.kinds)
        )
        if len(places) < len(values):
            values, kinds = values[places], kinds[places]
        names = pd.Index(self.names, dtype=object)[places]
        is_category = names.isin(categorical)
        # Which kinds each variable has, as the bits of a byte.
        present = np.bitwise_or.reduce(np.left_shift(np.uint8(1), kinds.view(np.uint8)), axis=1)
        has = {kind: (present >> kind & 1).astype(bool) for kind in Kind}
        is_numeric = ~is_category & ~has[Kind.WORD] & ((present >> Kind.NUMBER > 0) | ~has[Kind.ABSENT])
        values = self._settle_marks(
            places, values, kinds, {k: v & is_numeric for k, v in has.items()}, decimal
        )
        others, plain = {}, (pa.string(), pa.float64())
        if not self.transposed and all(self.sheet.columns[place].type == pa.float32() for place in places):
            values, plain = values.astype(np.float32), (pa.string(), pa.float32())
        for at, place in enumerate(places):
            if is_category[at]:
                others[at] = pd.Series(self.text(place), dtype="category")
            elif not self.transposed and (column := self.sheet.columns[place]).type not in plain:
                others[at] = column.to_pandas()
            elif not is_numeric[at]:
                others[at] = self._not_numbers(place, kinds[at])
        frame = pd.DataFrame(values.T, copy=False)
        if others:
            frame = pd.concat([frame.drop(columns=list(others)), pd.DataFrame(others)], axis=1).sort_index(
                axis=1
            )
        frame.columns = names
        return frame

    def _settle_marks(
        self,
        places: np.ndarray,
        values: np.ndarray,
        kinds: np.ndarray,
        has: dict[Kind, np.ndarray],
        decimal: str | None,
    ) -> np.ndarray:
        """1,234 is read as its own variable's other numbers are written; failing that, as the file's are."""
        point, comma = has[Kind.POINT] | (decimal == "."), has[Kind.COMMA] | (decimal == ",")
        if (both := point & comma).any():
            at = int(both.argmax())
            wrong = kinds[at] == (Kind.POINT if decimal == "," else Kind.COMMA)
            raise self._error(
                places[at], wrong, "does not use the decimal mark of the other numbers. Mend it."
            )
        dotted = has[Kind.POINT_OR_THOUSANDS]
        undecided = (dotted | has[Kind.COMMA_OR_THOUSANDS]) & ~point & ~comma
        if point.any() == comma.any():
            # Three digits after every mark. Whole numbers beside them suggest thousands.
            likely, whole = self.sheet.comma_likely, has[Kind.NUMBER]
            if (unsure := undecided & np.where(dotted, likely & whole, (not likely) | whole)).any():
                fault = "could have a decimal or a thousands mark. Set data.decimal=point or comma."
                raise self._error(
                    places[unsure.argmax()], kinds[unsure.argmax()] >= Kind.POINT_OR_THOUSANDS, fault
                )
            comma = comma | (undecided & ~dotted)
        else:
            comma = comma | (undecided & comma.any())
        if not np.where(comma, dotted, has[Kind.COMMA_OR_THOUSANDS]).any():
            return values
        thousands = kinds == np.where(comma, Kind.POINT_OR_THOUSANDS, Kind.COMMA_OR_THOUSANDS)[:, None]
        return np.where(thousands, np.round(1000 * values), values)

    def _not_numbers(self, place: int, kinds: np.ndarray) -> pd.Series:
        text, is_known = pd.Series(self.text(place), dtype=object), kinds >= Kind.WORD
        known, name = text[is_known], quoted(self.names[place])
        if len(known) and known.str.lower().isin(list(TRUTHS)).all():
            return text.str.lower().map(TRUTHS).astype("boolean")
        ways_out = f"or set data.categorical=[{name}] or data.drop=[{name}]."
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
            raise self._error(place, wrong, f"{fault}. Write dates as 2024-01-31, {ways_out}")
        dressed = text.str.fullmatch(_DRESSED_NUMBER, na=False).to_numpy(bool)
        if ((kinds >= Kind.NUMBER) | dressed).sum() > len(known) / 2:
            raise self._error(
                place, kinds == Kind.WORD, f"is not a plain number, among numbers. Mend it, {ways_out}"
            )
        return text

    def _error(self, place: int, wrong: np.ndarray, fault: str) -> ValueError:
        """It speaks of the file's own rows and columns."""
        row, column = (place, int(wrong.argmax())) if self.transposed else (int(wrong.argmax()), place)
        cell, name = (
            self.sheet.row_text(row, [column])[0],
            f" ({self.row_ids[row]!r})" if self.row_ids else "",
        )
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
