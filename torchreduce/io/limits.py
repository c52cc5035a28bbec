"""Refusing a file that would not fit in memory, from what it says of its size, before it is unpacked."""

import gzip
import re
import zipfile
from pathlib import Path

import h5py
import scipy.io

from torchreduce.runtime.devices import CPU
from torchreduce.runtime.memory import UNCHECKED_BYTES, require_memory, room

MEMORY_PER_BYTE = 3  # of text: itself, its cells and their numbers
MEMORY_PER_CELL = 64  # of a worksheet, whether it is empty or not
USUAL_BLOCK, LONGEST_LINE = 2**24, 2**26  # in bytes
_FILLED_CELL = rb' r="([A-Z]{1,3})%b"[^>/]*>(?!</)'


def require_room(path: Path, needed: float, advice: str = "Read a part of it, or use more memory.") -> None:
    require_memory(needed, CPU, f"Reading {path.name}", advice)


def read_text(path: Path, encoding: str) -> bytes:
    """The file as UTF-8."""
    data = text_bytes(path)
    try:
        data = data if encoding == "utf-8-sig" and data.isascii() else data.decode(encoding).encode()
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name its encoding, "
            "as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from error
    if _has_line_over(LONGEST_LINE, data):
        raise ValueError(
            f"A line is longer than the limit of {LONGEST_LINE >> 20} MiB. Save the table as .npy."
        )
    return data


def block_for(data: bytes) -> int:
    """Arrow parses text in blocks, and each must hold a line."""
    return LONGEST_LINE if _has_line_over(USUAL_BLOCK, data) else USUAL_BLOCK


def _has_line_over(length: int, data: bytes) -> bool:
    start = 0
    while len(data) - start > length:
        end = start + length + 1
        if not (start := data.rfind(b"\n", start, end) + 1 or data.rfind(b"\r", start, end) + 1):
            return True
    return False


def text_bytes(path: Path) -> bytes:
    """A gzip file does not state its size reliably, so it is unpacked only as far as would fit."""
    advice = "Save it as .npy or .h5ad."
    require_room(path, MEMORY_PER_BYTE * path.stat().st_size, advice)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    most = int(max(room(CPU), UNCHECKED_BYTES) // MEMORY_PER_BYTE)
    with gzip.open(path) as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise ValueError(
            f"{path.name} unpacks to over {most / 1e9:.2f} GB, the most that would fit. {advice}"
        )
    return data


def require_room_for_archive(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_room(path, sum(part.file_size for part in archive.infolist()))


def require_room_for_workbook(path: Path) -> None:
    """A sheet is read as one rectangle, so a stray cell in a far corner can ask for a terabyte."""
    require_room_for_archive(path)
    if not zipfile.is_zipfile(path):  # an .xls sheet has at most 17 million cells
        return
    with zipfile.ZipFile(path) as archive:
        for xml in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
            if last := re.match(rb"(?s).*" + _FILLED_CELL % rb"(\d+)", xml):
                letters = max(
                    set(re.findall(_FILLED_CELL % rb"\d+", xml)), key=lambda c: (len(c), c)
                ).decode()
                width = sum((ord(c) - ord("A") + 1) * 26**place for place, c in enumerate(letters[::-1]))
                advice = f"A sheet reaches column {letters} and row {int(last[2]):,}. Delete any stray cells."
                require_room(path, MEMORY_PER_CELL * width * int(last[2]), advice)


def require_room_for_matrix_market(path: Path) -> None:
    rows, columns, entries, *_ = scipy.io.mminfo(path)
    require_room(path, 28 * entries + 8 * max(rows, columns))


def require_room_for_hdf5(path: Path) -> None:
    sizes: list[int] = []
    with h5py.File(path) as file:
        file.visititems(lambda _, part: sizes.append(getattr(part, "nbytes", 0)))
    require_room(path, sum(sizes))
