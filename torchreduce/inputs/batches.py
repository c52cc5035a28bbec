"""The rows of a torch `Dataset` or `DataLoader`: all of them, and in the data set's order."""

import functools
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

BATCH_ROWS = 256
TILE_CELLS = 2**23
MOST_BYTES_IN_MEMORY = 2**26


class Batches:
    """A batch is a tensor, a pair (x, labels), or a mapping with `x` and `y`."""

    def __init__(self, source: Any) -> None:
        self.loader = _in_order(source)
        self.labels: list[Any] = []  # of the latest pass

    def tiles(self) -> Iterator[Tensor]:
        """One pass over the rows, some millions of cells at a time."""
        waiting = []
        cells = 0
        self.labels = []
        is_empty = True
        for batch in self.loader:
            rows, labels = rows_and_labels(batch)
            waiting.append(rows)
            self.labels += labels
            cells = cells + rows.numel()
            is_empty = False
            if cells >= TILE_CELLS:
                yield torch.cat(waiting)
                waiting = []
                cells = 0
        if is_empty:
            raise ValueError("The data set gave no rows.")
        if waiting:
            yield torch.cat(waiting)

    @property
    def is_large_and_indexed(self) -> bool:
        """Whether any row can be asked for by its number, and all are too many to be worth a copy."""
        loader = self.loader
        if (
            not isinstance(loader, DataLoader)
            or isinstance(loader.dataset, IterableDataset)
            or not loader.batch_size
        ):
            return False
        items = list(loader.sampler)
        first = rows_and_labels(loader.collate_fn([loader.dataset[items[0]]]))[0] if items else torch.empty(0)
        return len(items) * first.nbytes > MOST_BYTES_IN_MEMORY

    @functools.cached_property
    def rows(self) -> Tensor:
        """All the rows. Many are mapped from a temporary file, so that they need not fit in memory."""
        with tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as spool:
            count = 0
            for tile in self.tiles():
                array = (tile.float() if tile.dtype == torch.bfloat16 else tile).cpu().numpy()
                count += len(array)
                spool.write(array.data)
            if (size := spool.tell()) <= MOST_BYTES_IN_MEMORY:
                spool.seek(0)
                flat = np.frombuffer(bytearray(spool.read(size)), array.dtype)
            else:
                spool.flush()
                flat = np.memmap(spool, array.dtype, "r+")
        return torch.from_numpy(flat.reshape(count, *array.shape[1:]))


def refuse_unclear_axes(rows: Any) -> None:
    """A stack of matrices is taken for grey images only if its values are those of pixels."""
    if getattr(rows, "ndim", 2) != 3 or 1 in rows.shape[1:] or 0 in rows.shape:
        return
    some = rows[:: max(1, len(rows) // 64)]
    some = some.detach().cpu().double().numpy() if isinstance(some, Tensor) else np.asarray(some, float)
    some = np.nan_to_num(some)
    if some.min() >= 0 and (some.max() <= 1 or not (some % 1).any()):
        return
    raise ValueError(
        f"Each row has the shape {tuple(rows.shape[1:])}, and its values are not those of pixels, so its "
        "axes are unclear. For activations of shape (batch, tokens, width), take x.mean(1) for one row a "
        "sample, or x.reshape(-1, width) for one row a token. For images, add the axis of channels: "
        "x[:, None]. To use every value as a feature, take x.reshape(len(x), -1)."
    )


def _in_order(source: Any) -> Any:
    """Shuffling would part the rows from their positions, and `drop_last` would lose some."""
    own: dict[str, Any] = {"generator": torch.Generator()}  # or it would draw from the global one
    if not isinstance(source, DataLoader):
        return (
            DataLoader(source, BATCH_ROWS, **own) if isinstance(source, torch.utils.data.Dataset) else source
        )
    own |= {name: getattr(source, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    size = None if source.batch_sampler is None else source.batch_size or BATCH_ROWS
    if isinstance(source.dataset, IterableDataset):
        return DataLoader(source.dataset, size, **own)
    sampler = getattr(source.batch_sampler, "sampler", source.sampler)
    is_plain = isinstance(
        sampler, RandomSampler | SequentialSampler | WeightedRandomSampler | DistributedSampler
    )
    order = (
        None if is_plain else sorted(sampler.indices) if isinstance(sampler, SubsetRandomSampler) else sampler
    )
    return DataLoader(source.dataset, size, sampler=order, **own)


def rows_and_labels(batch: Any) -> tuple[torch.Tensor, list[Any]]:
    if isinstance(batch, Mapping):
        batch = [batch.get("x"), batch.get("y", [])]
    parts: list[Any] = [batch] if isinstance(batch, torch.Tensor) else list(batch)
    rows = parts[0]
    labels = parts[1] if len(parts) > 1 else []
    if not isinstance(rows, torch.Tensor):
        raise ValueError("A batch must be a tensor x, a pair (x, labels), or a mapping with 'x' and 'y'.")
    if isinstance(labels, torch.Tensor):
        labels = labels.flatten().tolist() if labels.numel() == len(rows) else []
    return rows.detach(), list(labels)
