"""`Rows`: every source gives the same rows, and none is copied unless a method needs them all at once."""

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset

import torchreduce as tr
from tests.support import assert_near, blobs, quick
from torchreduce.inputs import batches
from torchreduce.ops.rows import MappedRows, Rows, TensorRows


class Watched(Rows):
    """A source that is not a tensor, and notes the most rows that it was asked for at once."""

    def __init__(self, x):
        self.x = x
        self.shape = tuple(x.shape)
        self.most = 0

    def take(self, rows):
        tile = TensorRows(self.x).take(rows)
        self.most = max(self.most, tile.shape[0])
        return tile


@pytest.fixture(scope="module")
def tall():
    draws = np.random.default_rng(0)
    return torch.tensor(
        draws.gamma(1, size=(120_000, 3)) @ draws.random((3, 40)) + draws.random((120_000, 40))
    )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_every_source_gives_the_same_rows(is_sparse):
    x = torch.tensor(blobs()).relu()
    stored = x.to_sparse_csr() if is_sparse else x
    chosen = torch.tensor([7, 3, 3, 59])
    for rows in (
        TensorRows(stored),
        Watched(stored),
        MappedRows(Watched(stored), lambda tile: tile, x.shape[1]),
    ):
        assert (rows.shape, rows.dtype, rows.is_sparse) == (x.shape, x.dtype, is_sparse)
        assert torch.equal(rows.whole().to_dense(), x)
        assert torch.equal(rows.take(chosen).to_dense(), x[chosen])
        assert torch.equal(rows.subset(slice(5, 20)).take(chosen[:2]).to_dense(), x[5:20][chosen[:2]])
        assert torch.equal(torch.cat([tile.to_dense() for tile in rows.tiles(10**6)]), x)


def test_rows_in_memory_are_not_copied():
    x = torch.tensor(blobs())
    assert tr.PCA(device="cpu").check_input(x).rows.whole().data_ptr() == x.data_ptr()


@pytest.mark.parametrize(
    "method",
    [
        tr.PCA(3, standardize=True),
        tr.Preprocess(log1p=True, standardize=True),
        tr.NMF(3, max_iter=5, tol=0.5),
    ],
    ids=lambda method: type(method).__name__,
)
def test_a_method_that_streams_never_asks_for_all_the_rows(method, tall):
    source = Watched(tall)
    wanted = method.fit(tall).transform(tall[:50])
    assert_near(method.fit(source).transform(tall[:50]), wanted, 1e-7)
    assert source.most < len(tall)


def test_a_step_gives_rows_that_the_next_can_fit(tall):
    step, source = tr.Preprocess(log1p=True, standardize=True).fit(tall), Watched(tall)
    streamed = tr.PCA(3, device="cpu").fit(step.rows_after(source))
    assert_near(streamed.components_, tr.PCA(3, device="cpu").fit(step.transform(tall)).components_, 1e-8)
    assert source.most < len(tall)


def test_a_method_that_needs_all_the_rows_takes_any_source():
    x = torch.tensor(blobs())
    assert_near(quick("isomap").fit(Watched(x)).embedding_, quick("isomap").fit(x).embedding_, 1e-12)


def test_a_bad_cell_of_a_stream_is_refused(tall):
    spoiled = tall.clone()
    spoiled[50_000, 7] = torch.nan
    with pytest.raises(ValueError, match="row 50000"):
        tr.PCA(device="cpu").fit(Watched(spoiled))


class Counted(Dataset):
    def __init__(self, x):
        self.x = x
        self.reads = 0

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        self.reads += 1
        return self.x[row]


def test_a_network_trains_from_a_large_data_set_without_copying_it(monkeypatch):
    x = torch.tensor(blobs(200), dtype=torch.float32)
    wanted = quick("autoencoder", max_epochs=4, device="cpu").fit(x).transform(x)
    monkeypatch.setattr(batches.Batches, "is_large_and_indexed", True)
    monkeypatch.setattr(
        "torchreduce.inputs.dataset_rows.DatasetRows.whole",
        lambda self: pytest.fail("the data set was copied"),
    )
    dataset = Counted(x)
    model = quick("autoencoder", max_epochs=4, device="cpu").fit(dataset)
    assert dataset.reads > 4 * len(x)
    assert_near(model.transform(x), wanted, 1e-4)
