"""The count matrices of 10x Genomics' Cell Ranger. They are read with the cells in rows."""

import io
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import torch

from torchreduce.io.limits import require_room, require_room_for_matrix_market, text_bytes
from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part, distinct_names
from torchreduce.io.table import Table

GENES = "Gene Expression"


def read_tenx_folder(folder: Path) -> Table:
    matrices = sorted(folder.glob("*matrix.mtx*"))
    if len(matrices) != 1 or (table := read_tenx_matrix(matrices[0])) is None:
        raise ValueError(
            f"data.path={folder} is a folder. Name a file in it, a folder of Parquet, Arrow, .npy or "
            "safetensors shards, or a folder of 10x Genomics' that has one matrix.mtx, its barcodes.tsv and "
            "its features.tsv."
        )
    return table


def read_tenx_matrix(path: Path) -> Table | None:
    """None unless the matrix has its barcodes and its features beside it."""
    prefix, is_matrix, _ = path.name.partition("matrix.mtx")

    def beside(*names: str) -> Path | None:
        paths = (path.with_name(f"{prefix}{name}.tsv{end}") for name in names for end in ("", ".gz"))
        return next((other for other in paths if other.is_file()), None)

    lists = [other for other in (beside("barcodes"), beside("features", "genes")) if other]
    if not is_matrix or len(lists) < 2:
        return None
    require_room_for_matrix_market(path)
    barcodes, features = (
        pd.read_csv(io.BytesIO(text_bytes(other)), sep="\t", header=None, dtype=str, na_filter=False)
        for other in lists
    )
    counts = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False).T, dtype=np.float32)
    if counts.shape != (len(barcodes), len(features)):
        raise ValueError(
            f"{path} is {counts.shape[1]:,} × {counts.shape[0]:,}, but there are {len(features):,} "
            f"features and {len(barcodes):,} barcodes beside it."
        )
    return _cells(counts, barcodes[0], features.get(1, features[0]), features.get(2))


def read_tenx_h5(reading: Reading) -> Table:
    path = reading.path
    with h5py.File(path) as file:
        genomes = {
            name: group
            for name, group in file.items()
            if {"barcodes", "indptr"} <= set(getattr(group, "keys", list)())
        }
        if not genomes:
            raise ValueError(
                f"{path} is not a count matrix of 10x Genomics, the only kind of .h5 file that is read."
            )
        group = choose_part(genomes, reading.options.key, ("matrix",), path)
        size = len(group["data"])
        require_room(path, 8 * size, "Use the filtered matrix.")
        index_type = np.int32 if size < 2**31 else np.int64
        parts = (
            _unpacked(group["data"], np.float32),
            _unpacked(group["indices"], index_type),
            group["indptr"][:].astype(index_type),
        )
        counts = scipy.sparse.csr_array(parts, shape=tuple(group["shape"][:])[::-1])
        counts.check_format()
        names, kinds = (
            (group["features/name"], group["features/feature_type"])
            if "features" in group
            else (group["gene_names"], None)
        )
        return _cells(counts, *(part and part[:].astype(str) for part in (group["barcodes"], names, kinds)))


def _unpacked(dataset: Any, dtype: Any) -> np.ndarray:
    """HDF5 unpacks on one thread, and that is most of the time from counts to a map."""
    result = np.empty(len(dataset), dtype)
    is_plain_gzip = dataset.compression == "gzip" and not (dataset.fletcher32 or dataset.scaleoffset)
    if not is_plain_gzip or dataset.id.get_num_chunks() * dataset.chunks[0] < len(dataset):
        dataset.read_direct(result) if len(result) else None
        return result
    size = dataset.dtype.itemsize
    shuffled = dataset.shuffle
    stored = dataset.dtype
    length = dataset.chunks[0]

    def unpack(start: int) -> None:
        skipped_filters, packed = dataset.id.read_direct_chunk((start,))
        target = result[start : start + length]
        if skipped_filters:
            target[:] = dataset[start : start + length]
            return
        raw = np.frombuffer(zlib.decompress(packed, bufsize=length * size), np.uint8)
        if shuffled:
            raw = np.stack(list(raw.reshape(size, -1)), axis=1)
        target[:] = raw.view(stored).ravel()[: len(target)]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(unpack, range(0, len(result), length)))
    return result


def _cells(counts: Any, barcodes: Any, names: Any, kinds: Any) -> Table:
    names = np.asarray(names)
    notes = ["This is a count matrix of 10x Genomics, so the barcodes are the samples."]
    if kinds is not None and 0 < (is_gene := np.asarray(kinds) == GENES).sum() < len(names):
        notes.append(f"Left out {(~is_gene).sum():,} features that are not genes, such as antibodies.")
        counts = counts[:, np.flatnonzero(is_gene)]
        names = names[is_gene]
    counts.sum_duplicates()
    features = distinct_names(names.tolist(), notes)
    return Table(counts, np.asarray(barcodes, object), features=features, notes=notes, is_oriented=True)
