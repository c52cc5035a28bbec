"""Shards of Parquet and Arrow files."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from torchreduce.inputs.tables import listing
from torchreduce.inputs.vectors import as_block, number_type
from torchreduce.io.formats.arrow import BATCH_CELLS, BUFFER_BYTES, ipc_batches, ipc_reader, sheet_of_table
from torchreduce.io.limits import require_room
from torchreduce.io.options import Reading
from torchreduce.io.selection import parsed_text
from torchreduce.io.sheets.roles import table_of_sheet
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.io.stored.paths import naming_file
from torchreduce.io.stored.rows import FileRows, StoredRows
from torchreduce.io.table import Table

PROBED_ROWS = 1000


class ArrowFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_parquet = path.suffix.lower() == ".parquet"
        with naming_file(path):
            if self.is_parquet:
                about = pq.read_metadata(path)
                self.schema = about.schema.to_arrow_schema()
                lengths = [about.row_group(group).num_rows for group in range(about.num_row_groups)]
            else:
                with pa.memory_map(str(path)) as file:
                    self.schema = ipc_reader(file, []).schema
                lengths = [len(batch) for batch in ipc_batches(pa.memory_map(str(path)), [0])]
        self.starts = [0, *itertools.accumulate(lengths)]  # of its groups of rows

    def batches(self, names: Sequence[str], group: int = 0, rows: int = 2**16) -> Iterator[pa.RecordBatch]:
        """Those columns, from the start of a group on."""
        if self.is_parquet:
            file = pq.ParquetFile(self.path, buffer_size=BUFFER_BYTES, pre_buffer=False)
            found = file.iter_batches(rows, range(group, len(self.starts) - 1), names, use_threads=False)
        else:
            fields = [self.schema.names.index(name) for name in names]
            found = ipc_batches(pa.memory_map(str(self.path)), fields, group)
        return (batch.select(names) for batch in found if len(batch))

    def table(self, names: Sequence[str]) -> pa.Table:
        with naming_file(self.path):
            schema = pa.schema([self.schema.field(name) for name in names], self.schema.metadata)
            return pa.Table.from_batches(self.batches(names), schema)


def open_files(paths: list[Path]) -> list[ArrowFile]:
    """Those that have rows. The columns may be in any order."""
    files = [file for file in map(ArrowFile, paths) if file.starts[-1]]
    if not files:
        raise ValueError(f"{paths[0]} holds no data.")
    wanted = set(files[0].schema.names)
    for file in files:
        if (names := set(file.schema.names)) != wanted:
            faults = {"lacks": sorted(wanted - names), "also has": sorted(names - wanted)}
            said = " and ".join(f"{fault} {listing(found)}" for fault, found in faults.items() if found)
            raise ValueError(f"{file.path} has other columns than {files[0].path}: it {said}.")
    return files


def as_one_sheet(files: list[ArrowFile], reading: Reading) -> Sheet:
    """Read into memory, so that they give just what one file of all their rows would."""
    require_room(reading.path, 4 * sum(file.path.stat().st_size for file in files))
    table = _joined(files, files[0].schema.names)
    return sheet_of_table(table, table.num_rows, reading)


def open_numbers(files: list[ArrowFile], reading: Reading) -> tuple[StoredRows, "Roles"] | None:
    """None unless the features are all numbers, or one column of vectors."""
    roles = Roles.of(files[0], reading)
    if not set(roles.data + roles.ids + roles.extras) <= set(files[0].schema.names):
        return None
    kinds = [files[0].schema.field(name).type for name in roles.data]
    is_plain = all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds)
    if not (is_plain or (len(kinds) == 1 and number_type(kinds[0]))):
        return None
    # A table of plain columns is read as float64, as from one file. Vectors keep their type.
    rows = StoredRows([_ArrowRows(file, roles.data, roles.width, is_plain) for file in files])
    return rows, roles


@dataclasses.dataclass
class Roles:
    """What the first rows say of the columns, by the rules for a whole file."""

    data: list[str]
    ids: list[str]
    extras: list[str]
    width: int
    features: list[str] | None
    reading: Reading

    @classmethod
    def of(cls, file: ArrowFile, reading: Reading) -> "Roles":
        with naming_file(file.path):
            first = next(file.batches(file.schema.names, rows=PROBED_ROWS))[:PROBED_ROWS]
        table = pa.Table.from_batches([first]).replace_schema_metadata(file.schema.metadata)
        probe = Reading(reading.options)
        found = table_of_sheet(sheet_of_table(table, len(first), probe), probe)
        levels = (file.schema.pandas_metadata or {}).get("index_columns", ())
        unnamed = [level for level in levels if isinstance(level, str)][:1]
        ids = [name for column in probe.id_columns for name in ([column] if column else unnamed)]
        data = found.features or probe.vector_columns
        return cls(data, ids, list(found.extras.columns), found.values.shape[1], found.features, probe)

    def table(self, values: StoredRows, files: list[ArrowFile], reading: Reading) -> Table:
        """Only the columns that have a role are read. Text stays in Arrow's memory, which is far smaller."""
        reading.notes += self.reading.notes
        reading.seen += self.reading.seen
        names = list(dict.fromkeys(self.ids + self.extras))
        columns = _joined(files, names) if names else {}
        extras = pd.DataFrame({name: _annotation(columns[name], name, reading) for name in self.extras})
        ids = _ids([columns[name] for name in self.ids], self.ids) if self.ids else None
        return Table(values, ids, features=self.features, extras=extras)


def _joined(files: list[ArrowFile], names: Sequence[str]) -> pa.Table:
    schema, tables = None, []
    for file in files:
        tables.append(file.table(names))
        try:
            schemas = [tables[-1].schema] if schema is None else [schema, tables[-1].schema]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{file.path} has other types than the shards before it: {error}") from error
    return pa.concat_tables(tables, promote_options="permissive")


def _ids(columns: list[pa.ChunkedArray], names: list[str]) -> Any:
    if len(columns) == 1 and pa.types.is_integer(columns[0].type) and not columns[0].null_count:
        return columns[0].to_numpy()
    texts = [pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null("")) for column in columns]
    joined = pc.binary_join_element_wise(*texts, pa.scalar("_", pa.large_string()))
    return pd.arrays.ArrowStringArray(joined)


def _annotation(column: pa.ChunkedArray, name: str, reading: Reading) -> Any:
    """Text is parsed once for each different value."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column.to_pandas()
    coded = column.fill_null("").dictionary_encode().combine_chunks()
    levels = parsed_text(pd.DataFrame({name: coded.dictionary.to_numpy(zero_copy_only=False)}), reading)
    return pd.Series(levels[name].array.take(coded.indices.to_numpy()))


class _ArrowRows(FileRows):
    """A group of rows can be decoded only from its start, so a reading goes on where the last one ended."""

    _rest: pa.RecordBatch | None  # of a batch, from row `_first` on

    def __init__(self, file: ArrowFile, names: list[str], width: int, is_plain: bool) -> None:
        self.file = file
        self.path = file.path
        self.names = names
        self.is_plain = is_plain
        self.shape = file.starts[-1], width
        self._rewind(None)

    def between(self, start: int, stop: int) -> np.ndarray:
        group = int(np.searchsorted(self.file.starts[:-1], start, "right")) - 1
        if self._batches is None or not self.file.starts[group] <= self._first <= start:
            self._rewind(group)
        blocks: list[np.ndarray] = []
        while self._first < stop or not blocks:
            assert self._batches
            batch = next(self._batches) if self._rest is None else self._rest
            wanted = batch[max(0, start - self._first) : stop - self._first]
            if len(wanted) or start == stop:
                blocks.append(self._as_array(wanted, max(start, self._first)))
            used = min(len(batch), stop - self._first)
            self._rest = batch[used:] if used < len(batch) else None
            self._first += used
        if stop == len(self) or stop - start < PROBED_ROWS:  # thousands of shards must not all stay open
            self._rewind(None)
        return np.concatenate(blocks)

    def _rewind(self, group: int | None) -> None:
        rows = max(256, BATCH_CELLS // self.shape[1])
        self._batches = None if group is None else self.file.batches(self.names, group, rows)
        self._first = self.file.starts[group or 0]
        self._rest = None

    def _as_array(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray:
        if not self.is_plain:
            return as_block(batch[0], self.shape[1], self.names[0], first_row)
        columns = (column.cast(pa.float64(), safe=False) for column in batch.columns)
        return np.stack([column.to_numpy(zero_copy_only=False) for column in columns], 1)
