"""A table of results that is written a few rows at a time, and a part by each process."""

import shutil
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from torchreduce.io.csv_output import MAY_BE_A_FORMULA, escaped


class PartWriter:
    """As a context, it writes part number `part` of the table `stem`. `escaped` lists what CSV changed."""

    def __init__(self, stem: Path, form: str, part: int) -> None:
        self.path = _part_path(stem, form, part)
        self.form = form
        self.has_header = part == 0
        self.escaped: list[str] = []
        self._writer: Any = None

    def __enter__(self) -> Self:
        self.path.unlink(missing_ok=True)
        return self

    def __exit__(self, *_: Any) -> None:
        if self._writer:
            self._writer.close()

    def write(self, columns: dict[str, Any]) -> None:
        table = pa.table({name: self._column(values) for name, values in columns.items()})
        if self._writer is None and self.form == "parquet":
            self._writer = pq.ParquetWriter(self.path, table.schema)
        elif self._writer is None:
            options = pyarrow.csv.WriteOptions(include_header=self.has_header)
            self._writer = pyarrow.csv.CSVWriter(self.path, table.schema, write_options=options)
        self._writer.write_table(table)

    def _column(self, values: Any) -> Any:
        if values.dtype.kind not in "OUT":
            return pa.array(values)
        texts = pa.array(values, pa.large_string())
        if self.form != "csv" or not pc.any(pc.match_substring_regex(texts, MAY_BE_A_FORMULA)).as_py():
            return texts
        cells = texts.to_pylist()
        safe = [cell and escaped(cell) for cell in cells]
        self.escaped += dict.fromkeys(cell for cell, new in zip(cells, safe, strict=True) if cell != new)
        return pa.array(safe, pa.large_string())


def join_parts(stem: Path, form: str, count: int, folder: Path) -> None:
    """Move the table into `folder`. Parts of Parquet make a folder, which pandas and Arrow read as one."""
    parts = [path for part in range(count) if (path := _part_path(stem, form, part)).exists()]
    if not parts:
        return
    target = folder / f"{stem.name}.{form}"
    if form == "parquet" and len(parts) > 1:
        target.mkdir()
        for number, path in enumerate(parts):
            path.replace(target / f"part-{number:05}.parquet")
        return
    with parts[0].replace(target).open("ab") as whole:
        for path in parts[1:]:
            with path.open("rb") as part:
                shutil.copyfileobj(part, whole, 2**22)


def _part_path(stem: Path, form: str, part: int) -> Path:
    return stem.with_name(f"{stem.name}-{part}.{form}")
