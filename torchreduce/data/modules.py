"""The base of the data modules, and reading anyone else's."""

from typing import Any

from torchreduce.inputs.batches import Batches, refuse_unclear_axes
from torchreduce.io.table import Table


class TableDataModule:
    """A subclass defines `read`. After `setup`, `table` holds the data.

    It has the hooks of a `LightningDataModule`, but is not one: Lightning takes seconds to import.
    """

    table: Table

    def __init__(self, subset: int | None = None, seed: int = 0) -> None:
        self.subset = subset
        self.seed = seed

    def prepare_data(self) -> None:
        """Download, if there is need. One process on each machine calls it."""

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
    refuse_unclear_axes(rows := batches.rows)
    image_shape = tuple(rows.shape[1:]) if rows.ndim > 2 else None
    return Table(rows.flatten(1).numpy(), labels=batches.labels or None, image_shape=image_shape)
