"""The text formats of particular programs. Each is known by its first lines."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.io.delimited import read_delimited, split_lines
from torchreduce.io.parts import choose_part
from torchreduce.io.sheet import Sheet
from torchreduce.io.table import Table


@dataclass
class Known:
    """A sheet whose columns' roles the format gives."""

    sheet: Sheet
    ids: str  # the column that names the sheet's rows
    described_by: list[str]  # other columns that describe those rows, and are not data
    samples_in_columns: bool
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)  # of the samples, from outside the sheet


def read_known_format(data: bytes, key: Any, notes: list[str]) -> Known | Table | None:
    for name, signature, read in _FORMATS:
        if re.match(signature, data[:100_000]):
            notes.append(f"This is {name}.")
            return read(data, key, notes)
    return None


def _tabbed(data: bytes, notes: list[str], delimiter: str = "\t") -> Sheet:
    return read_delimited(data, delimiter, True, True, notes)


def _feature_counts(data: bytes, key: Any, notes: list[str]) -> Known:
    sheet = _tabbed(data[data.index(b"Geneid\t") :], notes)
    return Known(sheet, "Geneid", sheet.names[1:6], samples_in_columns=True)


def _gct(data: bytes, key: Any, notes: list[str]) -> Known:
    try:
        _, sizes, rest = data.split(b"\n", 2)
        features, samples, described, annotated = [*map(int, sizes.split()), 1, 0][:4]
        header, *lines, body = rest.split(b"\n", 1 + annotated)
    except (ValueError, OverflowError) as error:
        raise ValueError("A GCT file needs its sizes on line 2, and then a header and a table.") from error
    sheet = _tabbed(header + b"\n" + body, notes)
    if (len(sheet), len(sheet.names)) != (features, 1 + described + samples):
        found = f"{len(sheet):,} and {len(sheet.names) - 1 - described:,}"
        raise ValueError(
            f"The GCT file says that it has {features:,} features and {samples:,} samples, but has {found}."
        )
    rows = [row for _, row in split_lines(map(bytes.decode, lines), "\t")]
    if any(len(row) < len(sheet.names) for row in rows):
        raise ValueError("A line under the GCT file's header does not describe every sample.")
    annotations = pd.DataFrame(
        {row[0]: row[1 + described :][:samples] for row in rows}, sheet.names[1 + described :]
    )
    return Known(sheet, sheet.names[0], sheet.names[1 : 1 + described], True, annotations)


def _series_matrix(data: bytes, key: Any, notes: list[str]) -> Known:
    head, _, rest = data.partition(b"!series_matrix_table_begin")
    table, is_whole, _ = rest.partition(b"!series_matrix_table_end")
    if not is_whole or table.strip().count(b"\n") == 0:
        raise ValueError(
            "This series matrix holds no whole table. For sequencing, GEO keeps it in a supplementary file."
        )
    sheet, columns = _tabbed(table, notes), dict[str, dict[str, str]]()
    for _, (name, *cells) in split_lines(re.findall(r"(?m)^!Sample_.*", head.decode()), "\t"):
        for sample, cell in zip(sheet.names[1:], cells, strict=False):
            # A characteristic names itself, and need not stand on the same line for every sample.
            trait, is_named, value = cell.partition(": ") if "characteristics" in name else ("", "", "")
            columns.setdefault(trait if is_named else name.removeprefix("!Sample_"), {})[sample] = (
                value if is_named else cell
            )
    return Known(sheet, sheet.names[0], [], True, pd.DataFrame(columns, sheet.names[1:]))


def _mothur(data: bytes, key: Any, notes: list[str]) -> Known:
    sheet = _tabbed(data, notes)
    cutoffs = np.array(sheet.text(0))
    rows = choose_part(
        {str(cutoff): np.flatnonzero(cutoffs == cutoff) for cutoff in cutoffs}, key, (), "The file"
    )
    sheet = sheet.take_rows(rows) if len(rows) < len(sheet) else sheet
    return Known(sheet, "Group", [sheet.names[0], sheet.names[2]], samples_in_columns=False)


def _plink(data: bytes, key: Any, notes: list[str]) -> Known:
    sheet = _tabbed(data.removeprefix(b"#"), notes, "\t" if b"\t" in data[:5] else " ")
    return Known(sheet, "IID", ["FID", "PAT", "MAT", "SEX", "PHENOTYPE"], samples_in_columns=False)


def _phylip(data: bytes, key: Any, notes: list[str]) -> Table:
    count, *words = data.decode().split()
    n = int(count)
    shapes = {n * n: "square", n * (n - 1) // 2: "triangle", n * (n + 1) // 2: "with diagonal"}
    if (shape := shapes.get(len(words) - n)) is None:
        raise ValueError(
            f"The PHYLIP file has too few or too many distances for its {n} names, which may have no spaces."
        )
    is_upper = shape != "square" and n > 2 and bool(re.match(rb"\s*\d+\s+\S+[ \t]+\S+[ \t]+\S+", data))
    filled = np.ones((n, n), bool) if shape == "square" else np.tri(n, k=-(shape == "triangle"), dtype=bool)
    filled = filled.T if is_upper else filled
    at_names = np.arange(n) + np.r_[0, filled.sum(1).cumsum()[:-1]]
    cells, d = np.array(words, object), np.zeros((n, n))
    try:
        d[filled] = np.delete(cells, at_names).astype(float)
    except ValueError as error:
        raise ValueError(f"The PHYLIP file has a distance that is not a number: {error}.") from error
    names = cells[at_names]
    return Table(
        np.where(filled, d, d.T),
        names,
        features=list(names),
        notes=notes,
        is_oriented=True,
        is_pair_matrix=True,
    )


_FORMATS: list[tuple[str, bytes, Callable[[bytes, Any, list[str]], Known | Table]]] = [
    ("a table of featureCounts", rb"(#.*\n)?Geneid\tChr\tStart\tEnd\tStrand\tLength\t", _feature_counts),
    ("a GCT file", rb"#1\.[23]\s*\n\d+\s+\d+", _gct),
    ("a series matrix of GEO", rb"\s*!S(eries|ample)_", _series_matrix),
    ("a shared file of mothur", rb"label\tGroup\tnum(Otus|ASVs)\t", _mothur),
    ("a raw file of PLINK", rb"#?FID\sIID\sPAT\sMAT\sSEX\sPHENOTYPE\s", _plink),
    (
        "a matrix of distances in PHYLIP's format",
        rb"\s*\d+[ \t\r]*\n[^\s,;]+([ \t]+0(\.0*)?\s|[ \t\r]*\n\S+[ \t]+[\d.]|([ \t]+[\d.e-]+)+[ \t\r]*\n)",
        _phylip,
    ),
]
