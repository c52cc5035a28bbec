"""A torch data set as `Rows`, so that it can be trained on without being copied."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from torchreduce.inputs.batches import Batches, rows_and_labels
from torchreduce.ops.rows import Rows, Selection
from torchreduce.runtime.naming import naming_some


class DatasetRows(Rows):
    """For `batches` that are `is_large_and_indexed`. `check` turns a batch of items into checked rows."""

    def __init__(self, batches: Batches, check: Callable[[Tensor], Tensor]) -> None:
        self.loader = batches.loader
        self.check = check
        self.items = torch.tensor(list(self.loader.sampler), device="cpu")
        self.shape = len(self.items), self.take(slice(0, 1)).shape[1]

    def take(self, rows: Selection) -> Tensor:
        return next(self._load([rows], workers=0))

    def read(self, selections: Iterable[Selection]) -> Iterator[Tensor]:
        return self._load(selections, self.loader.num_workers)

    def _load(self, selections: Iterable[Selection], workers: int) -> Iterator[Tensor]:
        asked, loaded = itertools.tee(rows if isinstance(rows, slice) else rows.cpu() for rows in selections)
        loader = DataLoader(
            self.loader.dataset,
            batch_sampler=(self.items[rows].tolist() for rows in asked),
            num_workers=workers,
            collate_fn=self.loader.collate_fn,
            worker_init_fn=self.loader.worker_init_fn,
            generator=torch.Generator(),
        )
        for rows, batch in zip(loaded, loader, strict=True):
            with naming_some(range(rows.start, rows.stop) if isinstance(rows, slice) else rows):
                checked = self.check(rows_and_labels(batch)[0])
            yield checked
