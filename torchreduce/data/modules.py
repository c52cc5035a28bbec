"""The base of the data modules, and reading anyone else's."""

from typing import Any

from lightning.pytorch import LightningDataModule

from torchreduce.inputs.batches import Batches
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
    batches = Batches(module.train_dataloader())
    rows = batches.rows
    image_shape = tuple(rows.shape[1:]) if rows.ndim > 2 else None
    return Table(rows.flatten(1).numpy(), labels=batches.labels or None, image_shape=image_shape)
