"""The files that a folder, a pattern or a list stands for."""

import collections
import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from torchreduce.inputs.ids import natural_key
from torchreduce.inputs.tables import listing
from torchreduce.io.options import Options

ARROW_SUFFIXES = (".parquet", ".arrow", ".feather", ".ipc")
SHARD_SUFFIXES = (*ARROW_SUFFIXES, ".npy", ".safetensors")
# Writers leave hidden files and files of their own among the shards, and Hugging Face its cached results.
_NOT_A_SHARD = re.compile(r"[._].*|cache-.*\.arrow")
_COUNTED = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")


def shards_of(options: Options) -> list[Path] | None:
    """None for one file, or for a folder that is one table. A list keeps its order."""
    given = options.paths
    if len(given) == 1 and given[0].exists() and not _holds_shards(given[0]):
        return None
    others = {Path(name).expanduser().resolve() for name in (options.labels or "", *options.side_files)}
    shards = [found for path in given for found in _files_at(path) if found.resolve() not in others]
    if len(shards) == 1 and shards[0].suffix.lower() not in SHARD_SUFFIXES:
        options.path = shards[0]
        return None
    _check(shards, given)
    return shards


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


@contextlib.contextmanager
def naming_file(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged file can fail in any way, and the libraries' errors share no base
        raise ValueError(f"Cannot read {path}: {error}") from error


def _holds_shards(path: Path) -> bool:
    is_one_table = is_zarr_store(path) or any(path.glob("*matrix.mtx*"))
    return path.is_dir() and not is_one_table and bool(_files_at(path))


def _files_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in SHARD_SUFFIXES
            and not any(map(_NOT_A_SHARD.fullmatch, file.relative_to(path).parts))
        ]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))
        if not found:
            raise FileNotFoundError(f"data.path: there is no file {path}.")
    return sorted((file for file in found if not file.is_dir() or is_zarr_store(file)), key=natural_key)


def _check(shards: list[Path], given: list[Path]) -> None:
    suffixes = sorted({path.suffix.lower() for path in shards})
    if len(suffixes) != 1 or suffixes[0] not in SHARD_SUFFIXES:
        raise ValueError(
            f"data.path={given[0]} gives {listing(suffixes) or 'no'} files, and shards must all be Parquet, "
            "Arrow, .npy or safetensors files of one kind. Choose them with a pattern such as *.parquet."
        )
    uses = collections.Counter(path.resolve() for path in shards)
    if repeated := [path for path, count in uses.items() if count > 1]:
        raise ValueError(f"data.path names {repeated[0]} twice.")
    if len(given) == 1 and given[0].is_dir():
        _refuse_gaps(shards)


def _refuse_gaps(shards: list[Path]) -> None:
    """Names such as train-00003-of-00008 say how many there are, and a download may have been cut short."""
    series = collections.Counter(
        (path.parent, found[1], int(found[3])) for path in shards if (found := _COUNTED.fullmatch(path.name))
    )
    for (folder, stem, total), count in series.items():
        if count < total:
            raise ValueError(
                f"{folder} has {count} of the {total} shards whose names start with {stem!r}. Fetch the "
                "others, or choose these with a pattern."
            )
