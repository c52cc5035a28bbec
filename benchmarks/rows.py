"""A benchmark's results are rows, which are printed and published as Markdown tables."""

from collections.abc import Iterable, Iterator
from typing import Any

type Row = dict[str, Any]  # by the column's heading; all the rows of a table have the same ones


def figure(value: Any) -> str:
    """Three significant digits, without an exponent."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1e-4 else f"{value:.6f}"


def table_lines(rows: Iterable[Row]) -> Iterator[str]:
    for place, row in enumerate(rows):
        if place == 0:
            yield f"| {' | '.join(row)} |\n{'|---' * len(row)}|"
        yield f"| {' | '.join(map(figure, row.values()))} |"
