"""Reading a user's own file, as the options of `data=file` ask."""

import dataclasses
import os
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

from torchreduce.inputs.tables import listing
from torchreduce.io.annotations import annotated
from torchreduce.io.formats import open_file
from torchreduce.io.options import Options, Reading
from torchreduce.io.selection import selected
from torchreduce.io.sheets.roles import table_of_sheet
from torchreduce.io.stored.opening import open_stored
from torchreduce.io.stored.paths import shards_of
from torchreduce.io.table import Table
from torchreduce.runtime.progress import showing_progress


def read(path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **options: Any) -> Table:
    """A file as the command line reads it, with the options of `data=file`, such as `labels` and `metadata`.

    `path` may also be a folder, a pattern or a list of shards. The values of a large table then stay on disk,
    as they do for any file with `on_disk=True`.

    The table has `values`, `ids`, `features`, `labels` and `metadata`, and goes wherever data does.
    """
    return read_table(Options(path, **options))


@showing_progress("Reading the data")
def read_table(options: Options) -> Table:
    reading = Reading(options)
    shards = shards_of(options)
    try:
        found = open_stored(shards, reading)
        found = open_file(reading) if found is None else found
        if isinstance(found, Table):
            table = found if reading.has_roles else selected(found, reading)
        else:
            table = table_of_sheet(found, reading)
        table = annotated(table, reading)
    except (OSError, EOFError, LookupError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {reading.path}: {error}") from error
    if options.on_disk is True and not table.is_on_disk:
        raise ValueError(
            "data.on_disk=true needs rows of numbers, not transposed, in Parquet, Arrow, .npy, safetensors, "
            "Zarr or .h5ad files. A sparse matrix must be stored by rows (CSR)."
        )
    if reading.hides_ids:
        table = dataclasses.replace(table, ids=None)
    if options.drop:
        reading.notes.append(f"Left out, as asked: {listing(options.drop)}.")
    notes = list(dict.fromkeys([*table.notes, *reading.notes]))
    return dataclasses.replace(table, notes=notes, dropped=options.drop, is_features=options.as_features)
