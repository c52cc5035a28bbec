"""The names of the rows and columns at hand, so that a message from any depth can give them."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_names: ContextVar[tuple[Any, Any, Any]] = ContextVar("names", default=(None, None, ()))
_first_row: ContextVar[int] = ContextVar("first_row", default=0)


@contextlib.contextmanager
def counting_from(first: int) -> Iterator[None]:
    """A context for a part of a larger table, which starts at that table's row `first`."""
    token = _first_row.set(first)
    try:
        yield
    finally:
        _first_row.reset(token)


@contextlib.contextmanager
def naming(rows: Any, columns: Any, places: tuple[Any, ...] = ()) -> Iterator[None]:
    """Either may be None, or any sequence."""
    token = _names.set((rows, columns, places))
    try:
        yield
    finally:
        _names.reset(token)


def naming_some(places: Any) -> Any:
    """A context in which row i is the present row `places[i]`."""
    rows, columns, outer = _names.get()
    return naming(rows, columns, (*outer, places))


def row_name(row: Any) -> str:
    """Its position from 0, and its name if it has another: 7 ('Utah')."""
    rows, _, selections = _names.get()
    for places in reversed(selections):
        row = places[int(row)]
    return _named(int(row), rows, _first_row.get())


def rows_are(rows: Any, most: int = 5) -> str:
    """The opening of a sentence about some rows: Rows 3, 7 and 20 more are."""
    names = ", ".join(map(row_name, rows[:most].tolist()))
    names += f" and {len(rows) - most:,} more" if len(rows) > most else ""
    return f"Row {names} is" if len(rows) == 1 else f"Rows {names} are"


def column_name(column: Any) -> str:
    return _named(int(column), _names.get()[1])


def _named(place: int, names: Any, first: int = 0) -> str:
    number = str(first + place)
    has_name = names is not None and place < len(names) and str(names[place]) != number
    return f"{number} ({str(names[place])!r})" if has_name else number
