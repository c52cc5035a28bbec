"""Writing CSV that a spreadsheet will not run, and taking that escape back."""

import os
import re
from typing import Any

import pandas as pd

from torchreduce.io.files import atomic_path

# A sign that opens a formula, unless all that follows is a number or punctuation, as in -5 and -/-.
_FORMULA = re.compile(r"'*\s*(=.|[-+@](?!(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$).*[\w(])", re.DOTALL)
MAY_BE_A_FORMULA = r"^'*[\s\pZ\pC]*[-+=@]"  # a wider test, which Arrow can run on a whole column


def write_csv(columns: pd.DataFrame, path: str | os.PathLike[str]) -> list[str]:
    """Write a frame without its index. Gives the texts that got a leading apostrophe."""
    changed: dict[str, None] = {}

    def noted(cell: Any) -> Any:
        if isinstance(cell, str) and (safe := escaped(cell)) != cell:
            changed[cell] = None
            return safe
        return cell

    safe = columns.apply(
        lambda column: column.astype(object).map(noted) if column.dtype.kind == "O" else column
    )
    with atomic_path(path) as draft:
        safe.rename(columns=noted).to_csv(draft, index=False)
    return list(changed)


def escaped(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
