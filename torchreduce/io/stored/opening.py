"""Opening shards and stores, and deciding whether their values stay on disk."""

import dataclasses
from pathlib import Path

import numpy as np

from torchreduce.io.formats.h5ad import read_h5ad
from torchreduce.io.options import Reading
from torchreduce.io.sheets.sheet import Sheet
from torchreduce.io.stored import arrow
from torchreduce.io.stored.arrays import open_arrays
from torchreduce.io.stored.paths import ARROW_SUFFIXES, SHARD_SUFFIXES, is_zarr_store
from torchreduce.io.stored.rows import StoredRows
from torchreduce.io.stored.stores import open_store
from torchreduce.io.table import Table
from torchreduce.runtime.devices import CPU
from torchreduce.runtime.memory import fits

MOST_LOADED_ROWS, MOST_LOADED_BYTES = 500_000, 2**31
SMALL_FILE_BYTES = 2**25  # a smaller file is loaded without a look at what it holds


def open_stored(shards: list[Path] | None, reading: Reading) -> Sheet | Table | None:
    """None for one file that its format's own reader is to load."""
    options = reading.options
    path = reading.path
    if shards:
        names = f"{shards[0].name} to {shards[-1].name}" if len(shards) > 1 else shards[0].name
        reading.notes.append(f"The rows come from {len(shards):,} file{'s' * (len(shards) > 1)}: {names}.")
    elif not is_zarr_store(path):
        is_small = options.on_disk == "auto" and path.stat().st_size < SMALL_FILE_BYTES
        if is_small or options.on_disk is False or path.suffix.lower() not in (*SHARD_SUFFIXES, ".h5ad"):
            return None
    if (shards or [path])[0].suffix.lower() in ARROW_SUFFIXES:
        return _from_arrow(shards or [path], reading, bool(shards))
    is_store = not shards and (path.is_dir() or path.suffix.lower() == ".h5ad")
    table = open_store(path, reading) if is_store else open_arrays(shards or [path], reading)
    if table is not None and stays_on_disk([table.values], reading, bool(shards) or path.is_dir()):
        return table
    if path.is_dir() and is_store and (path / "obs").is_dir():
        return read_h5ad(reading)
    if table is None or not (shards or path.is_dir()):
        return None
    return dataclasses.replace(table, values=table.values[:])


def _from_arrow(paths: list[Path], reading: Reading, is_sharded: bool) -> Sheet | Table | None:
    files = arrow.open_files(paths)
    may_stay = reading.options.on_disk is not False and not reading.options.transpose
    if may_stay and (found := arrow.open_numbers(files, reading)):
        values, roles = found
        if stays_on_disk([values], reading, is_sharded):
            reading.has_roles = True
            return roles.table(values, files, reading)
    return arrow.as_one_sheet(files, reading) if is_sharded else None


def may_stay_on_disk(paths: list[Path]) -> bool:
    """Whether these samples are of a kind and a size that make it worth a look."""
    are_stored = all(
        is_zarr_store(path) or path.suffix.lower() in (*SHARD_SUFFIXES, ".h5ad") for path in paths
    )
    return (
        are_stored
        and sum(SMALL_FILE_BYTES if p.is_dir() else p.stat().st_size for p in paths) >= SMALL_FILE_BYTES
    )


def stays_on_disk(parts: list[StoredRows], reading: Reading, is_sharded: bool) -> bool:
    options, loaded_bytes = reading.options, sum(part.loaded_bytes for part in parts)
    if options.transpose or options.is_pair_matrix:
        return False
    if options.on_disk != "auto":
        return bool(options.on_disk)
    is_large = sum(map(len, parts)) > MOST_LOADED_ROWS or loaded_bytes > MOST_LOADED_BYTES
    if is_large and (is_sharded if options.prefers_disk is None else options.prefers_disk):
        return True
    is_mapped = not is_sharded and reading.suffix == ".npy" and np.load(reading.path, "r").dtype.char in "fd"
    return not is_mapped and not fits(loaded_bytes * 1.5, CPU)
