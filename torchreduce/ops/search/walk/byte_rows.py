"""Rows at a byte to a cell: close enough to choose candidates, and a quarter of the memory to read."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchreduce.ops.rows import Rows
from torchreduce.ops.search.scan_cpu import holds_pairs
from torchreduce.runtime.compiling import array, inline, kernel
from torchreduce.runtime.threads import in_parallel
from torchreduce.runtime.vectors import (
    WIDE,
    absolute,
    add_products,
    cell,
    lane,
    load_bytes,
    maximum,
    prefetch,
    total,
    wide_load,
    wide_zeros,
)

LINE = 64  # bytes of a cache line


class ByteRows(NamedTuple):
    """Each row fills whole cache lines: its offset from an origin, then its unit and its squared length."""

    codes: np.ndarray  # int8
    facts: np.ndarray  # the same memory, as float32
    width: int

    @classmethod
    def empty(cls, n: int, width: int) -> "ByteRows":
        stride = -(-(width + 8) // LINE) * LINE
        memory = np.empty(n * stride + LINE, np.int8)
        codes = memory[-memory.ctypes.data % LINE :][: n * stride].reshape(n, stride)
        return cls(codes, codes.view(np.float32), width)

    @classmethod
    def over(cls, codes: torch.Tensor, width: int) -> "ByteRows":
        return cls(codes.numpy(), codes.numpy().view(np.float32), width)

    @classmethod
    def of(cls, rows: Rows, origin: torch.Tensor) -> "ByteRows":
        result, first = cls.empty(*rows.shape), 0
        for block in rows.blocks():
            in_parallel(_encode, len(block), block.numel(), array(block), array(origin), first, result)
            first += len(block)
        return result

    def take(self, rows: np.ndarray) -> "ByteRows":
        result = self.empty(len(rows), self.width)
        self.codes.take(rows, 0, result.codes, "clip")
        return result

    def errors(self) -> np.ndarray:
        """About how far each row's code is from the row."""
        return self.facts[:, -2] * np.float32((self.width / 12) ** 0.5)

    def decoded(self) -> np.ndarray:
        return self.codes[:, : self.width] * self.facts[:, -2:-1]

    def blank_query(self) -> np.ndarray:
        return np.zeros(self.codes.shape[1] // 2, np.int32)

    def set_query(self, query: np.ndarray, own: int, last: int) -> None:
        widen(self, own, query)

    def measure(self, query: np.ndarray, own: int, others: np.ndarray, gaps: np.ndarray) -> None:
        """Squared distances between codes."""
        stride = self.codes.shape[1]
        own_unit, own_square = facts_of(self, own)
        for place in range(len(others)):
            fetch(self, cell(others, place))
        for place in range(len(others)):
            row, sums = cell(others, place), wide_zeros(query)
            for line in range(0, stride, LINE):
                for at in (line, line + 2 * WIDE):
                    sums = add_products(
                        sums, load_bytes(self.codes, row * stride + at), wide_load(query, at // 2)
                    )
            unit, square = facts_of(self, row)
            gaps[place] = square + own_square - (own_unit + own_unit) * unit * np.float32(total(sums))


@kernel
def _encode(start: int, stop: int, x: np.ndarray, origin: np.ndarray, first: int, rows: ByteRows) -> None:
    offset = np.zeros(rows.width + WIDE, np.float32)
    for row in range(start, stop):
        values, code = x[row], rows.codes[first + row]
        for axis in range(rows.width):
            offset[axis] = values[axis] - origin[axis]
        sizes, largest = wide_zeros(offset), np.float32(1e-18)
        for axis in range(0, rows.width, WIDE):
            sizes = maximum(sizes, absolute(wide_load(offset, axis)))
        for place in range(WIDE):
            largest = max(largest, lane(sizes, place))
        unit, scale, square = largest / 127, np.float32(127) / largest, 0
        for axis in range(rows.width):
            code[axis] = whole = int(offset[axis] * scale + np.float32(128.5)) - 128
            square += whole * whole
        code[rows.width :] = 0
        rows.facts[first + row, -2], rows.facts[first + row, -1] = unit, square * unit * unit


@inline
def facts_of(rows: ByteRows, row: int) -> Any:
    end = (row + 1) * rows.facts.shape[1]
    return cell(rows.facts, end - 2), cell(rows.facts, end - 1)


@inline
def widen(rows: ByteRows, row: int, code: np.ndarray) -> None:
    """Into the form that `add_products` takes."""
    given = rows.codes[row]
    if holds_pairs(code):
        halves = code.view(np.int16)
        for axis in range(rows.width):
            halves[axis] = given[axis]
    else:
        for axis in range(rows.width):
            code[axis] = given[axis]


@inline
def fetch(rows: ByteRows, row: int) -> None:
    stride = rows.codes.shape[1]
    for at in range(row * stride, (row + 1) * stride, LINE):
        prefetch(rows.codes, at)
