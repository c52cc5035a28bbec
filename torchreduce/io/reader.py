"""Reading a user's own file, as the options of `data=file` ask."""

import dataclasses
import os
import zipfile
import zlib
from typing import Any

from torchreduce.inputs.tables import listing
from torchreduce.io.annotations import annotated
from torchreduce.io.formats import open_file
from torchreduce.io.options import Options, Reading
from torchreduce.io.selection import selected
from torchreduce.io.sheets.roles import table_of_sheet
from torchreduce.io.table import Table
from torchreduce.runtime.progress import showing_progress


def read(path: str | os.PathLike[str], **options: Any) -> Table:
    """A file as the command line reads it, with the options of `data=file`, such as `labels` and `metadata`.

    The table has `values`, `ids`, `features`, `labels` and `metadata`, and goes wherever data does.
    """
    return read_table(Options(path, **options))


@showing_progress("Reading the data")
def read_table(options: Options) -> Table:
    reading = Reading(options)
    if not reading.path.exists():
        raise FileNotFoundError(f"data.path: there is no file {reading.path}.")
    try:
        found = open_file(reading)
        table = selected(found, reading) if isinstance(found, Table) else table_of_sheet(found, reading)
        table = annotated(table, reading)
    except (OSError, EOFError, LookupError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {reading.path}: {error}") from error
    if reading.hides_ids:
        table = dataclasses.replace(table, ids=None)
    if options.drop:
        reading.notes.append(f"Left out, as asked: {listing(options.drop)}.")
    notes = list(dict.fromkeys([*table.notes, *reading.notes]))
    return dataclasses.replace(table, notes=notes, dropped=options.drop, is_features=options.as_features)
