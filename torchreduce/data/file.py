"""A user's own file as a data module."""

from typing import Any

from torchreduce.data.modules import TableDataModule
from torchreduce.io.options import Options
from torchreduce.io.reader import read_table
from torchreduce.io.table import Table


class File(TableDataModule):
    """`configs/data/file.yaml` describes the options."""

    def __init__(self, path: Any, subset: int | None = None, seed: int = 0, **options: Any) -> None:
        super().__init__(subset, seed)
        self.options = Options(path, **options)

    @property
    def title(self) -> str:
        first = self.options.paths[0]
        is_several = len(self.options.paths) > 1 or not first.exists()
        return (first.absolute().parent if is_several else first).name

    def read(self) -> Table:
        return read_table(self.options)
