"""The base of the data modules, and reading anyone else's."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

from torchreduce.io.table import Table


class TableDataModule(LightningDataModule):
    """A subclass defines `read`. After `setup`, `table` holds the data."""

    table: Table

    def __init__(self, subset: int | None = None, seed: int = 0) -> None:
        super().__init__()
        self.subset, self.seed = subset, seed

    def read(self) -> Table:
        raise NotImplementedError

    def setup(self, stage: str | None = None) -> None:
        self.table = self.read().subset(self.subset, self.seed)


def table_of(module: Any) -> Table:
    """The data of a prepared module. One of a lab's own gives its training set, whole and in order."""
    module.setup("fit")
    if isinstance(module, TableDataModule):
        return module.table
    loader = module.train_dataloader()
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        batch_size = None if loader.batch_sampler is None else 256
        loader = DataLoader(
            loader.dataset, batch_size, collate_fn=loader.collate_fn, num_workers=loader.num_workers
        )
    batches = [_rows_and_labels(batch) for batch in loader]
    if not batches:
        raise ValueError(f"{type(module).__name__}.train_dataloader() gave no data.")
    rows = torch.cat([rows for rows, _ in batches])
    labels = [label for _, labels in batches for label in labels] or None
    image_shape = tuple(rows.shape[1:]) if rows.ndim > 2 else None
    return Table(rows.reshape(len(rows), -1).numpy(), labels=labels, image_shape=image_shape)


def _rows_and_labels(batch: Any) -> tuple[torch.Tensor, list[Any]]:
    if isinstance(batch, Mapping):
        batch = [batch.get("x"), batch.get("y", [])]
    parts: list[Any] = [batch] if isinstance(batch, torch.Tensor) else list(batch)
    rows, labels = parts[0], parts[1] if len(parts) > 1 else []
    if not isinstance(rows, torch.Tensor):
        raise ValueError("A batch must be a tensor x, a pair (x, labels), or a mapping with 'x' and 'y'.")
    if isinstance(labels, torch.Tensor):
        labels = labels.flatten().tolist() if labels.numel() == len(rows) else []
    return rows.detach().cpu(), list(labels)
