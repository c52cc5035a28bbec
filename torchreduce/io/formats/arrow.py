"""Parquet, Arrow and JSON Lines, all through pyarrow. Their cells come with types."""

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from torchreduce.inputs.tables import listing
from torchreduce.inputs.vectors import as_block, fill_rows, number_type, stacked, vector_width
from torchreduce.io.files import arrow_copy
from torchreduce.io.limits import block_for, require_room
from torchreduce.io.options import Reading
from torchreduce.io.sheets.sheet import Sheet, Vectors
from torchreduce.runtime.threads import in_parallel

BATCH_CELLS = 2**18  # small enough to stay in the processor's cache
BUFFER_BYTES = 2**20
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def read_parquet(reading: Reading) -> Sheet:
    """Vectors go straight into their matrix, a part at a time."""
    file = pq.ParquetFile(reading.path)
    schema, n = file.schema_arrow, file.metadata.num_rows
    require_room(reading.path, 8 * n * file.metadata.num_columns)
    lists = _list_columns(schema)
    table = file.read([name for name in schema.names if name not in lists] if lists else None)
    vectors = {name: _parquet_vectors(reading.path, name, n) for name in lists if n}
    return sheet_of_table(table, n, reading, vectors, schema)


def _parquet_vectors(path: Path, name: str, n: int) -> Vectors:
    def parts(rows: int, groups: range | None = None) -> Iterator[pa.Array]:
        file = pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)
        return (batch[0] for batch in file.iter_batches(rows, groups, [name], use_threads=False))

    first = next(parts(100))
    width = vector_width(first)

    def read() -> np.ndarray:
        dtype = as_block(first, width, name).dtype
        about = pq.read_metadata(path)
        require_room(path, n * width * dtype.itemsize)
        matrix = np.empty((n, width), dtype)
        starts = np.cumsum([0, *(about.row_group(group).num_rows for group in range(about.num_row_groups))])

        def fill(start: int, stop: int) -> None:
            fill_rows(matrix, starts[start], parts(1 + BATCH_CELLS // width, range(start, stop)), name)

        in_parallel(fill, about.num_row_groups, min(matrix.size, 4e8))  # each piece opens the file anew
        return matrix

    return Vectors(first.type, width, read)


def read_arrow(reading: Reading) -> Sheet:
    """A Feather file, or a stream such as Hugging Face's `datasets` saves."""
    path = reading.path
    with pa.memory_map(str(path)) as file:
        schema = ipc_reader(file, []).schema
    lists = _list_columns(schema)
    plain = [name for name in schema.names if name not in lists]
    # The file is mapped for this pass, so that its vectors are skipped and not read.
    parts = []
    n = 0
    fields = [place for place, name in enumerate(schema.names) if name not in lists] or [0]
    for batch in ipc_batches(pa.memory_map(str(path)), fields):
        n += len(batch)
        require_room(path, 8 * n * len(plain))
        parts += [batch] if plain else []
    table = pa.Table.from_batches(parts).combine_chunks() if parts else pa.table({})
    vectors = {name: _ipc_vectors(path, schema, name, n) for name in lists if n}
    return sheet_of_table(table, n, reading, vectors, schema)


def _ipc_vectors(path: Path, schema: pa.Schema, name: str, n: int) -> Vectors:
    def parts() -> Iterator[pa.Array]:
        batches = ipc_batches(pa.OSFile(str(path)), [schema.names.index(name)])
        return (batch[0] for batch in batches if len(batch))

    first = next(parts())
    width = vector_width(first)
    cell_bytes = max(4, first.nbytes // max(1, len(first) * width))

    def read() -> np.ndarray:
        require_room(path, n * width * cell_bytes)
        return stacked(parts(), n, name)

    return Vectors(schema.field(name).type, width, read)


def ipc_reader(file: pa.NativeFile, fields: list[int]) -> Any:
    open_as = pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
    file.seek(0)
    return open_as(file, options=pa.ipc.IpcReadOptions(included_fields=fields))


def ipc_batches(file: pa.NativeFile, fields: list[int], first: int = 0) -> Iterator[pa.RecordBatch]:
    with file:
        reader = ipc_reader(file, fields)
        if isinstance(reader, pa.RecordBatchReader):
            yield from itertools.islice(reader, first, None)
        else:
            yield from map(reader.get_batch, range(first, reader.num_record_batches))


def read_json(reading: Reading) -> Sheet:
    """An object on each line, or one list of objects."""
    data = reading.text
    try:
        if data[:1000].lstrip().startswith(b"["):
            data = "\n".join(map(json.dumps, json.loads(data))).encode()
        table = _parsed_json(data)
    except ValueError as error:
        raise ValueError(
            f"{reading.path} must hold a JSON object for each row, with one type under each name. {error}"
        ) from error
    return sheet_of_table(table, table.num_rows, reading)


def _parsed_json(data: bytes) -> pa.Table:
    blocks = pyarrow.json.ReadOptions(block_size=block_for(data))
    lines = arrow_copy(data)
    table = pyarrow.json.read_json(lines, blocks)
    try:
        table.validate()
    except pa.ArrowInvalid:  # while it infers a list's type, Arrow loses the nulls that the list starts with
        types = pyarrow.json.ParseOptions(explicit_schema=table.schema)
        table = pyarrow.json.read_json(lines, blocks, types)
    return table


def sheet_of_table(
    table: pa.Table,
    n: int,
    reading: Reading,
    vectors: dict[str, Vectors] | None = None,
    schema: pa.Schema | None = None,
) -> Sheet:
    """`vectors` are those of the file's `n` rows that were not read into `table`."""
    index = _pandas_index(table, n, schema or table.schema, reading)
    columns = [*index.values()]
    vectors = dict(vectors or {})
    unusable = []
    names = [name for name, _ in index]
    for name, column in _flattened(table, {field for _, field in index}, reading):
        if number_type(column.type):
            read = functools.partial(stacked, column.chunks, n, name)
            vectors[name] = Vectors(column.type, vector_width(column[:100].combine_chunks()), read)
        elif (cells := _plain(column)) is None:
            unusable.append(name)
        else:
            names.append(name)
            columns.append(cells)
    if n == 0 or (len(columns) == len(index) and not vectors):
        raise ValueError("The file holds no data.")
    if unusable:
        reading.seen += unusable
        reading.notes.append(f"Left out {listing(unusable)}, whose cells are not numbers, text or vectors.")
    levels = [name for name in names[: len(index)] if name]
    sheet = Sheet.of(columns, names, n, vectors=vectors)
    return sheet.with_roles(ids=levels, described_by=levels if len(levels) > 1 else ())


def _list_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if number_type(field.type)]


def _pandas_index(
    table: pa.Table, n: int, schema: pa.Schema, reading: Reading
) -> dict[tuple[str, str], pa.ChunkedArray]:
    """Each level of a saved frame's index, by its name and by that of its column in the file."""
    saved = schema.pandas_metadata or {}
    levels = saved.get("index_columns", ())
    index = {}
    shown = {column["field_name"]: column["name"] for column in saved.get("columns", ())} if levels else {}
    for place, level in enumerate(levels):
        if isinstance(level, dict):  # a range is stored as its bounds alone
            numbers = range(level["start"], level["stop"], level["step"])
            name = level["name"]
            is_telling = numbers != range(n) or name is not None or reading.is_side_file
            if len(numbers) == n and is_telling:
                cells = pa.chunked_array([np.arange(numbers.start, numbers.stop, numbers.step)])
                index["" if name is None else str(name), ""] = cells
        elif level in table.column_names:
            name = str(shown.get(level) or (f"level_{place}" if len(levels) > 1 else ""))
            index[name, level] = _plain(table[level])
    return index


def _flattened(
    table: pa.Table, skipped: set[str], reading: Reading, prefix: str = ""
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The fields of a record become columns, with names such as meta.source."""
    for field, column in zip(table.column_names, table.columns, strict=True):
        if field and field in skipped:
            continue
        if not pa.types.is_struct(column.type):
            yield prefix + field, column
        elif prefix + field in reading.options.drop:
            reading.seen.append(prefix + field)
        else:
            fields = pa.table(column.flatten(), [part.name for part in column.type])
            yield from _flattened(fields, set(), reading, f"{prefix}{field}.")


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    kind = column.type
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and kind.value_type in _TEXT_TYPES:
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ", ")
    elif pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return None
    return column.cast(pa.string()).fill_null("") if column.type in _TEXT_TYPES else column
