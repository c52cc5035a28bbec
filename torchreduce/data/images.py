"""MNIST and Fashion-MNIST, as rows of 784 pixels between 0 and 1."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchreduce.data.modules import TableDataModule
from torchreduce.inputs.rules import one_of
from torchreduce.io.table import Table

SAMPLE_FILE = Path(__file__).with_name("mnist_sample.npz")


def image_table(images: np.ndarray, labels: Any, ids: Any = None) -> Table:
    pixels = images.reshape(len(images), -1).astype(np.float32)
    pixels /= 255
    return Table(pixels, ids, labels, image_shape=images.shape[1:])


class MNISTSample(TableDataModule):
    """5,000 digits, 500 a class, that come with the package. An id is the digit's row in all of MNIST."""

    title = "MNIST digits"

    def read(self) -> Table:
        with np.load(SAMPLE_FILE) as sample:
            return image_table(sample["images"], sample["labels"], sample["rows"])


class MNIST(TableDataModule):
    """Read through torchvision from `root`, and downloaded if it is not there. `all` is train, then test."""

    dataset_name, title = "MNIST", "MNIST digits"

    def __init__(
        self,
        root: str = "datasets",
        split: str = "all",
        download: bool = True,
        subset: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(subset, seed)
        one_of("train", "test", "all").check("data.split", split)
        self.root = Path(root).expanduser()
        self.split = split
        self.download = download

    def prepare_data(self) -> None:
        from torchvision.datasets.utils import extract_archive  # noqa: PLC0415  # slow to import

        raw = self.root / self.dataset_name / "raw"
        archives = [name for name, _ in self._dataset().resources]
        try:
            for archive in (raw / name for name in archives):
                if archive.exists() and not archive.with_suffix("").exists():
                    with _removed_on_failure(archive.with_suffix("")):
                        extract_archive(archive)
            if not all((raw / name).with_suffix("").exists() for name in archives):
                self._dataset()(self.root, download=self.download)
        except (RuntimeError, OSError, EOFError) as error:
            cause = "could not be downloaded or unpacked" if self.download else "was not found"
            raise FileNotFoundError(
                f"{self.dataset_name} {cause}. Put {', '.join(archives)} in {raw.resolve()}, "
                f"or set data.root to a folder that holds {self.dataset_name}/raw."
            ) from error

    def read(self) -> Table:
        splits = {"train": [True], "test": [False], "all": [True, False]}[self.split]
        try:
            parts = [self._dataset()(self.root, train=train) for train in splits]
        except (RuntimeError, AssertionError, ValueError, KeyError) as error:
            raise ValueError(
                f"The files in {self.root / self.dataset_name} are damaged. Delete them."
            ) from error
        targets = np.concatenate([part.targets.numpy() for part in parts])
        names = np.array([name.split(" - ")[0] for name in parts[0].classes])
        return image_table(np.concatenate([part.data.numpy() for part in parts]), names[targets])

    def _dataset(self) -> Any:
        from torchvision import datasets  # noqa: PLC0415  # slow to import

        return getattr(datasets, self.dataset_name)


class FashionMNIST(MNIST):
    dataset_name, title = "FashionMNIST", "Fashion-MNIST"


@contextlib.contextmanager
def _removed_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        path.unlink(missing_ok=True)
        raise
