"""Reading a user's own file, as the options of `data=file` ask."""

import contextlib
import copy
import dataclasses
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torchreduce.inputs.tables import listing
from torchreduce.io.annotations import annotated
from torchreduce.io.formats import open_file
from torchreduce.io.joining import joined
from torchreduce.io.options import Options, Reading
from torchreduce.io.sample_names import sample_names
from torchreduce.io.selection import selected
from torchreduce.io.sheets.roles import table_of_sheet
from torchreduce.io.stored.opening import may_stay_on_disk, open_stored, stays_on_disk
from torchreduce.io.stored.paths import samples_of, shards_of
from torchreduce.io.table import Table
from torchreduce.runtime.progress import showing_progress


def read(path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **options: Any) -> Table:
    """A file as the command line reads it, with the options of `data=file`, such as `labels` and `metadata`.

    `path` may also be a folder, a pattern or a list, of shards or of a study's samples. The values of a large
    table then stay on disk, as they do for any file with `on_disk=True`. Samples are joined by the names of
    their features, and `metadata["batch"]` names each row's file.

    The table has `values`, `ids`, `features`, `labels` and `metadata`, and goes wherever data does.
    """
    return read_table(Options(path, **options))


@showing_progress("Reading the data")
def read_table(options: Options) -> Table:
    reading = Reading(options)
    samples = samples_of(options)
    with _naming_damage(reading):
        table = annotated(_study(samples, reading) if samples else _own_table(reading), reading)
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


@contextlib.contextmanager
def _naming_damage(reading: Reading) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, LookupError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {reading.path}: {error}") from error


def _own_table(reading: Reading) -> Table:
    """Of one file or its shards, before any second file adds to it."""
    found = open_stored(shards_of(reading.options), reading)
    found = open_file(reading) if found is None else found
    if not isinstance(found, Table):
        return table_of_sheet(found, reading)
    return found if reading.has_roles else selected(found, reading)


def _study(paths: list[Path], reading: Reading) -> Table:
    """The samples all stay on disk, or are all loaded."""
    options = reading.options
    tables = None
    if options.on_disk is not False and (options.on_disk is True or may_stay_on_disk(paths)):
        tables = _samples(paths, reading, on_disk=True)
        stored = [table.values for table in tables if table.is_on_disk]
        is_alike = len(stored) == len(paths) and len({(rows.dtype, rows.is_sparse) for rows in stored}) == 1
        if options.on_disk is True and stored and not is_alike:
            raise ValueError(
                "data.on_disk=true needs files that all store their rows in one way and one type."
            )
        if options.on_disk == "auto" and not (is_alike and stays_on_disk(stored, reading, len(paths) > 1)):
            tables = None
    tables = tables or _samples(paths, reading, on_disk=False)
    return joined(dict(zip(sample_names(paths), tables, strict=True)), reading)


def _samples(paths: list[Path], reading: Reading, on_disk: bool) -> list[Table]:
    tables = []
    for path in paths:
        own = Reading(copy.copy(reading.options))
        own.options.path, own.options.on_disk = path, on_disk
        with _naming_damage(own):
            try:
                tables.append(_own_table(own))
            except ValueError as error:
                raise ValueError(str(error) if str(path) in str(error) else f"In {path}: {error}") from error
        reading.notes += own.notes
        reading.seen += own.seen
        reading.hides_ids |= own.hides_ids
        reading.usual_labels = reading.usual_labels or own.usual_labels
    return tables
