"""Folders of shards, and tables that stay on disk."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import scipy.sparse
import torch
import zarr

import torchreduce as tr
from tests.support import assert_near, blobs, quick
from torchreduce.io.stored import opening
from torchreduce.runtime import memory

N = 1500
X = (blobs(N, 6) + np.random.default_rng(1).random((N, 6))).astype(np.float32)
KINDS = np.array([f"k{row % 3}" for row in range(N)])
IDS = np.array([f"s{row}" for row in range(N)])
# Shard 10 would come before shard 2 in the alphabet, and shard 3 is empty.
ENDS = [0, 100, 250, 400, 400, 700, 800, 900, 1000, 1100, 1499, N]


def vectors(rows, x=X):
    cells = pa.FixedSizeListArray.from_arrays(x[rows].ravel(), x.shape[1])
    return pa.table({"id": IDS[rows], "kind": KINDS[rows], "vector": cells})


def stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 37)


WRITERS = {
    "parquet": lambda rows, path: pq.write_table(vectors(rows), path, 64),
    "plain.parquet": lambda rows, path: (
        pd.DataFrame(X[rows], IDS[rows]).add_prefix("x").assign(kind=KINDS[rows]).to_parquet(path)
    ),
    "arrow": lambda rows, path: stream(vectors(rows), path),
    "feather": lambda rows, path: pyarrow.feather.write_feather(vectors(rows), path, chunksize=50),
    "npy": lambda rows, path: np.save(path, np.asfortranarray(X[rows])),
    "safetensors": lambda rows, path: safetensors.numpy.save_file(
        {"x": X[rows], "labels": np.arange(N)[rows] % 3}, path
    ),
}


def shards(folder, form="parquet"):
    paths = [folder / f"part-{number}.{form}" for number in range(len(ENDS) - 1)]
    for path, rows in zip(paths, map(slice, ENDS, ENDS[1:]), strict=True):
        WRITERS[form](rows, path)
    return paths


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("torchreduce.runtime.tiles.CPU_TILE_CELLS", 6 * 170)
    monkeypatch.setattr("torchreduce.io.stored.arrow.PROBED_ROWS", 90)
    monkeypatch.setattr("torchreduce.inputs.in_parts.PART_CELLS", 6 * 400)


@pytest.mark.parametrize("on_disk", ["auto", True])
@pytest.mark.parametrize("form", WRITERS)
def test_shards_are_one_table_in_natural_order(form, on_disk, tmp_path):
    shards(tmp_path, form)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / f".part-0.{form}").touch()
    has_names = form not in ("npy", "safetensors")
    table = tr.read(tmp_path, on_disk=on_disk, labels="kind" if has_names else None)
    assert table.is_on_disk == (on_disk is True)
    np.testing.assert_array_equal(np.asarray(table.values), X)
    assert list(table.ids) == list(IDS if has_names else range(N))
    assert form == "npy" or [label[-1] for label in table.labels] == [kind[1] for kind in KINDS]
    if on_disk is True:
        for rows in (slice(95, 705), slice(20, 30), slice(400, 400), np.array([1499, 3, 3, 400, 399]), 7):
            np.testing.assert_array_equal(table.values[rows], X[rows])
        np.testing.assert_array_equal(table.values[:, [4, 1]][200:900], X[200:900, [4, 1]])


def test_a_pattern_chooses_and_a_list_orders(tmp_path):
    paths = shards(tmp_path, "npy")
    np.testing.assert_array_equal(tr.read(tmp_path / "part-1*.npy").values, np.r_[X[100:250], X[1499:]])
    np.testing.assert_array_equal(tr.read(paths[2::-1]).values, np.r_[X[250:400], X[100:250], X[:100]])
    with pytest.raises(ValueError, match=r"part-0\.npy twice"):
        tr.read([paths[0], tmp_path])
    with pytest.raises(FileNotFoundError, match="no file"):
        tr.read(tmp_path / "*.parquet")


def test_what_lies_beside_the_shards_is_not_taken_for_one(tmp_path):
    shards(tmp_path, "arrow")
    stream(vectors(slice(0, 50)), tmp_path / "cache-1a2b.arrow")
    np.save(tmp_path / "labels.npy", np.arange(N) % 4)
    assert list(tr.read(tmp_path, labels=tmp_path / "labels.npy").labels[:5]) == list("01230")
    with pytest.raises(ValueError, match="of one kind"):
        tr.read(tmp_path)


@pytest.mark.parametrize("on_disk", ["auto", True])
@pytest.mark.parametrize("form", WRITERS)
def test_a_truncated_shard_is_named(form, on_disk, tmp_path):
    path = shards(tmp_path, form)[4]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match=f"Cannot read .*part-4.{form}"):
        tr.read(tmp_path, on_disk=on_disk)


@pytest.mark.parametrize("on_disk", ["auto", True])
def test_a_shard_of_another_kind_is_named(on_disk, tmp_path):
    def refused(form, write, words):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        write(shards(folder, form)[5])
        with pytest.raises(ValueError, match=f"part-5.{form}.* {words}"):
            tr.read(folder, on_disk=on_disk)

    rows = slice(700, 800)
    refused("parquet", lambda path: pq.write_table(vectors(rows).drop(["kind"]), path), "lacks 'kind'")
    refused("parquet", lambda path: pq.write_table(vectors(rows, X[:, :5]), path), "has 5 numbers")
    refused("npy", lambda path: np.save(path, X[rows, :5]), "rows of 5 values")
    refused("npy", lambda path: np.save(path, X[rows].astype(np.float16)), "float16")


def test_a_missing_shard_is_noticed(tmp_path):
    for number in (0, 2):
        np.save(tmp_path / f"train-0000{number}-of-00003.npy", X)
    with pytest.raises(ValueError, match="2 of the 3 shards"):
        tr.read(tmp_path)
    assert len(tr.read(tmp_path / "train-*")) == 2 * N


def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X).add_prefix("x").assign(dose=np.where(np.arange(N) % 2, "1,5", "2,25"))
    frame[:800].to_parquet(tmp_path / "0.parquet")
    frame[800:].iloc[:, ::-1].to_parquet(tmp_path / "1.parquet")
    for on_disk in (False, True):
        table = tr.read(tmp_path, on_disk=on_disk, drop="x2", metadata="dose", decimal="comma")
        assert table.features == ["x0", "x1", "x3", "x4", "x5"]
        np.testing.assert_array_equal(np.asarray(table.values), X[:, [0, 1, 3, 4, 5]])
        assert list(table.metadata.dose[-2:]) == [2.25, 1.5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened_as_it_is_read(dtype, tmp_path):
    x = torch.tensor(X).to(dtype)
    safetensors.torch.save_file({"x": x}, tmp_path / "x.safetensors")
    values = tr.read(tmp_path / "x.safetensors", on_disk=True).values
    np.testing.assert_array_equal(values[:], x.float().numpy(), strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_store_of_anndata_stays_on_disk(suffix, form, tmp_path):
    counts = np.random.default_rng(0).poisson(1, (N, 6))
    data = anndata.AnnData(form(counts), pd.DataFrame({"kind": KINDS}, IDS), obsm={"X_pca": X[:, :3]})
    data.layers["doubled"] = 2 * data.X
    getattr(data, f"write_{suffix}")(path := tmp_path / f"cells.{suffix}")
    for key, wanted in ((None, counts), ("doubled", 2 * counts), ("X_pca", X[:, :3])):
        stored, loaded = (tr.read(path, key=key, labels="kind", on_disk=way) for way in (True, "auto"))
        assert (stored.is_on_disk, loaded.is_on_disk) == (True, False)
        np.testing.assert_array_equal(np.asarray(stored.values), wanted)
        assert (stored.features, list(stored.ids)) == (loaded.features, list(IDS))
        assert list(stored.labels) == list(KINDS)


def test_a_plain_zarr_array(tmp_path):
    zarr.save_array(tmp_path / "x.zarr", X)
    for on_disk in ("auto", True):
        np.testing.assert_array_equal(np.asarray(tr.read(tmp_path / "x.zarr", on_disk=on_disk).values), X)


def test_what_cannot_be_read_by_rows_is_refused(tmp_path):
    anndata.AnnData(scipy.sparse.csc_matrix(X)).write_h5ad(tmp_path / "columns.h5ad")
    pd.DataFrame(X).to_csv(tmp_path / "text.csv")
    for name in ("columns.h5ad", "text.csv"):
        with pytest.raises(ValueError, match="on_disk=true needs"):
            tr.read(tmp_path / name, on_disk=True)


def test_one_file_is_loaded_unless_it_would_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MOST_LOADED_ROWS", N - 1)
    monkeypatch.setattr(opening, "SMALL_FILE_BYTES", 0)
    WRITERS["parquet"](slice(None), tmp_path / "x.parquet")
    assert tr.read(tmp_path).is_on_disk
    assert not tr.read(tmp_path / "x.parquet").is_on_disk
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "free_memory", lambda device: 0)
    assert tr.read(tmp_path / "x.parquet").is_on_disk


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", ["pca", "ica", "nmf", "autoencoder", "umap", "tsne", "pacmap", "spectral", "classical_mds"]
)
def test_a_method_gives_what_it_gives_in_memory(name, device, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "_temporary"))
    scratch.mkdir()
    x = abs(X[:: 10 if device != "cpu" else 3])
    for number, part in enumerate(np.array_split(x, 3)):
        np.save(tmp_path / f"{number}.npy", part)
    table = tr.read(tmp_path, on_disk=True)
    stored, loaded = quick(name, device=device), quick(name, device=device)
    tolerance = 0 if name in ("umap", "tsne", "pacmap") else 2e-3
    assert_near(stored.fit_transform(table), loaded.fit_transform(x), tolerance)
    assert_near(stored.transform(table), loaded.transform(x), tolerance)
    assert not list(scratch.glob("torchreduce-*"))


def test_a_bad_cell_is_named_by_its_place_in_the_whole_table(tmp_path):
    spoiled = X.copy()
    spoiled[1234, 2] = np.nan
    for number, rows in enumerate((slice(0, 1000), slice(1000, N))):
        pq.write_table(vectors(rows, spoiled), tmp_path / f"{number}.parquet")
    table = tr.read(tmp_path, on_disk=True)
    for call in (tr.PCA().fit, quick("umap").fit, tr.PCA().fit(X).transform):
        with pytest.raises(ValueError, match=r"NaN at row 1234 \('s1234'\), column 2"):
            call(table)
