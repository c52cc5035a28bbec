import gzip
import http.server
import struct
import threading

import numpy as np
import pytest
from torchvision import datasets

from torchreduce.data.images import MNIST, FashionMNIST, MNISTSample
from torchreduce.data.modules import table_of


def prepared(module):
    module.prepare_data()
    return table_of(module)


@pytest.mark.parametrize(("kind", "first_class"), [(MNIST, "0"), (FashionMNIST, "T-shirt/top")])
def test_splits_and_balanced_subsets_from_archives_put_in_place(kind, first_class, tmp_path):
    raw = tmp_path / kind.dataset_name / "raw"
    raw.mkdir(parents=True)
    for name, n, shade in (("train", 200, 255), ("t10k", 50, 51)):
        labels = (np.arange(n) % 13).clip(max=9).astype(np.uint8)
        (raw / f"{name}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4i", 2051, n, 28, 28) + bytes([shade]) * n * 784)
        )
        (raw / f"{name}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2i", 2049, n) + labels.tobytes())
        )
    tables = {split: prepared(kind(tmp_path, split, download=False)) for split in ("train", "test", "all")}
    assert [table.values.shape for table in tables.values()] == [(200, 784), (50, 784), (250, 784)]
    assert tables["all"].values[[0, -1], 0].tolist() == pytest.approx([1, 0.2])
    assert tables["all"].labels[0] == first_class
    first, again, other = (
        prepared(kind(tmp_path, download=False, subset=50, seed=seed)) for seed in (1, 1, 2)
    )
    assert set(np.unique(first.labels, return_counts=True)[1]) == {5}
    assert list(first.ids) == list(again.ids) == sorted(first.ids) != list(other.ids)
    with pytest.raises(ValueError, match="more than the 250 rows"):
        prepared(kind(tmp_path, download=False, subset=251))


def test_a_failed_download_says_what_to_put_where(tmp_path, monkeypatch):
    with http.server.HTTPServer(
        ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
    ) as server:  # refuses every request
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        with pytest.raises(
            FileNotFoundError, match=rf"Put train-images-idx3-ubyte\.gz.* in {tmp_path}/MNIST/raw"
        ):
            MNIST(tmp_path).prepare_data()
        server.shutdown()


def test_the_sample_is_the_real_digits_that_its_ids_name(shared, tmp_path):
    (tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for archive in (shared / "mnist").glob("*.gz"):
        (tmp_path / "MNIST" / "raw" / archive.name).write_bytes(archive.read_bytes())
    sample, everything = table_of(MNISTSample()), prepared(MNIST(tmp_path, download=False))
    assert len(everything) == 70_000
    np.testing.assert_array_equal(sample.values, everything.values[sample.ids])
    np.testing.assert_array_equal(sample.labels, everything.labels[sample.ids])
