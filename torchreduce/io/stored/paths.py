"""The files that a folder, a pattern or a list stands for."""

import collections
import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from torchreduce.inputs.ids import natural_key
from torchreduce.inputs.tables import listing
from torchreduce.io.options import BY_FILE, Options

ARROW_SUFFIXES = (".parquet", ".arrow", ".feather", ".ipc")
SHARD_SUFFIXES = (*ARROW_SUFFIXES, ".npy", ".safetensors")
# Writers leave hidden files and files of their own among the shards, and Hugging Face its cached results.
_NOT_A_SHARD = re.compile(r"[._].*|cache-.*\.arrow")
_COUNTED = re.compile(r"(.*?)(\d+)-of-(\d+)(.*)")


def samples_of(options: Options) -> list[Path] | None:
    """Files that each hold a sample of a study. None for one table or its shards."""
    given, by_file = options.paths, options.batch == BY_FILE
    found = _without_side_files([sample for path in given for sample in _samples_at(path)], options)
    are_shards = all(path.is_file() and path.suffix.lower() in SHARD_SUFFIXES for path in found)
    if not found or not (by_file or (len(found) > 1 and not are_shards)):
        return None
    _refuse_repeats(found)
    return found


def shards_of(options: Options) -> list[Path] | None:
    """None for one file, or for a folder that is one table. A list keeps its order."""
    given = options.paths
    if len(given) == 1 and given[0].exists() and not _holds_shards(given[0]):
        return None
    shards = _without_side_files([found for path in given for found in _files_at(path)], options)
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


def _without_side_files(paths: list[Path], options: Options) -> list[Path]:
    others = {Path(name).expanduser().resolve() for name in (options.labels or "", *options.side_files)}
    return [path for path in paths if path.resolve() not in others]


def _is_one_table(folder: Path) -> bool:
    return is_zarr_store(folder) or any(folder.glob("*matrix.mtx*"))


def _holds_shards(path: Path) -> bool:
    return path.is_dir() and not _is_one_table(path) and bool(_files_at(path))


def _samples_at(path: Path) -> list[Path]:
    """Of a folder, only those that cannot be anything else, such as a sheet that describes the samples."""
    if not path.exists():
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=natural_key)
        if not matches:
            raise FileNotFoundError(f"data.path: there is no file {path}.")
        return [match for match in matches if match.is_file() or _is_one_table(match)]
    if path.is_file() or is_zarr_store(path):
        return [path]
    if _is_one_table(path):  # GEO puts every sample's matrix in one folder
        matrices = sorted(path.glob("*matrix.mtx*"), key=natural_key)
        return matrices if len(matrices) > 1 else [path]
    if shards := _files_at(path):
        return shards
    inside = sorted((own for own in path.iterdir() if not _NOT_A_SHARD.fullmatch(own.name)), key=natural_key)
    return [own for own in inside if own.suffix.lower() in (".h5", ".h5ad") or _is_one_table(own)] or [path]


def _refuse_repeats(paths: list[Path]) -> None:
    uses = collections.Counter(path.resolve() for path in paths)
    if repeated := [path for path, count in uses.items() if count > 1]:
        raise ValueError(f"data.path names {repeated[0]} twice.")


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
    return sorted((file for file in found if not file.is_dir() or _is_one_table(file)), key=natural_key)


def _check(shards: list[Path], given: list[Path]) -> None:
    suffixes = sorted({path.suffix.lower() for path in shards})
    if len(suffixes) != 1 or suffixes[0] not in SHARD_SUFFIXES:
        raise ValueError(
            f"data.path={given[0]} gives {listing(suffixes) or 'no'} files, and shards must all be Parquet, "
            "Arrow, .npy or safetensors files of one kind. Choose them with a pattern such as *.parquet."
        )
    _refuse_repeats(shards)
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
