"""Any object is understood, or refused at once by its type's name."""

import anndata
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import scipy.sparse
import skbio
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import cosine_similarity
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import torchreduce as tr
from tests.support import assert_near, blobs, quick

FRAME = pd.DataFrame(blobs(), [f"s{row}" for row in range(60)], list("abcde"))
OBJECTS = {
    "AnnData": anndata.AnnData,
    "sparse AnnData": lambda frame: anndata.AnnData(
        scipy.sparse.csr_matrix(frame), frame[[]], pd.DataFrame(index=frame.columns)
    ),
    "a view of an AnnData": lambda frame: anndata.AnnData(frame)[:60],
    "pyarrow": lambda frame: pyarrow.table(frame.reset_index(drop=True)),
    "polars": lambda frame: polars.from_pandas(frame),
    "records": lambda frame: np.asarray(frame.to_records(index=False)),
}


@pytest.mark.parametrize("kind", OBJECTS)
@pytest.mark.parametrize("name", ["pca", "nmf", "sammon"])
def test_an_object_gives_its_frames_result_and_keeps_its_names(kind, name):
    model = quick(name).set_output(transform="pandas")
    z = model.fit_transform(OBJECTS[kind](FRAME))
    assert_near(z, quick(name).fit_transform(FRAME), 1e-5)
    assert list(z.index) == list(FRAME.index if "AnnData" in kind else range(60))
    with pytest.raises(ValueError, match="in another order"):
        model.transform(OBJECTS[kind](FRAME.iloc[:, ::-1]))


class Endless:
    def __len__(self):
        return 10

    def __getitem__(self, _):
        raise AssertionError("it was taken for rows")


@pytest.mark.parametrize("thing", [Endless(), [Endless()], {"a": [1, 2]}, "table.csv", iter([[1, 2]]), None])
def test_anything_else_is_refused_by_name(thing):
    name = "Endless" if isinstance(thing, list) else type(thing).__name__
    for call in (
        tr.PCA().fit,
        tr.TSNE(metric="gower").fit,
        tr.ClassicalMDS(metric="precomputed").fit,
        tr.PCA().fit(FRAME).transform,
        tr.dissimilarity,
        tr.analysis.cluster,
        tr.analysis.choose_k,
    ):
        with pytest.raises(TypeError, match=f"Cannot use a .*{name} as data"):
            call(thing)


@pytest.mark.parametrize("form", [lambda d: d, np.ma.array, list], ids=["condensed", "square", "rows"])
def test_a_mask_marks_missing_pairs(form):
    d = pdist(blobs(20, 2))
    hidden = np.arange(len(d)) % 7 == 0
    masked = np.ma.array(np.where(hidden, 99, d), mask=hidden)
    if form in (np.ma.array, list):
        masked = form(np.ma.array(squareform(masked.data), mask=squareform(hidden)))
    assert_near(pdist(tr.MetricMDS(metric="precomputed").fit_transform(masked)), d, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [1, 1e-2, 1e-6])
def test_one_minus_a_similarity_is_accepted_with_its_rounding(dtype, spread):
    spread = max(spread, 1e-2) if dtype is np.float32 else spread
    rows = (1 + spread * np.random.default_rng(0).normal(size=(40, 300))).astype(dtype)
    d = 1 - cosine_similarity(np.tile(rows, (2, 1)))
    assert d.min() < 0
    z = tr.ClassicalMDS(metric="precomputed").fit_transform(d)
    assert_near(z[:40], z[40:], 0.05)


@pytest.mark.parametrize("unit", [1e-20, 1e-7, 1])
def test_a_true_negative_is_refused_in_any_unit(unit):
    with pytest.raises(ValueError, match="Negative values"):
        tr.ClassicalMDS(metric="precomputed").fit(np.array([3, -0.01, 5]) * unit)


def test_a_distance_matrix_is_taken_as_one():
    d = skbio.DistanceMatrix(squareform(pdist(FRAME)), FRAME.index)
    for metric in ("euclidean", "precomputed"):
        z = tr.ClassicalMDS(metric=metric).set_output(transform="pandas").fit_transform(d)
        assert_near(z, tr.ClassicalMDS().fit_transform(FRAME), 1e-9)
        assert list(z.index) == list(FRAME.index)
    with pytest.raises(ValueError, match="matrix of dissimilarities"):
        tr.PCA().fit(d)


class Stream(IterableDataset):
    def __iter__(self):
        return ({"x": row} for row in ROWS)


ROWS = torch.from_numpy(blobs(61)).float()
SOURCES = {
    "a data set": lambda: TensorDataset(ROWS, torch.arange(61)),
    "a shuffled loader": lambda: DataLoader(TensorDataset(ROWS), 20, shuffle=True, drop_last=True),
    "a stream": lambda: DataLoader(Stream(), 7),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", ["pca", "nmf", "tsne", "autoencoder"])
@pytest.mark.parametrize("is_large", [False, True])
def test_torch_data_gives_its_tensors_result(source, name, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("torchreduce.inputs.batches.TILE_CELLS", 50)
        monkeypatch.setattr("torchreduce.inputs.batches.MOST_BYTES_IN_MEMORY", 100)
    model, wanted, state = (
        quick(name, device="cpu"),
        quick(name, device="cpu").fit_transform(ROWS),
        torch.get_rng_state(),
    )
    for z in (model.fit_transform(SOURCES[source]()), model.transform(SOURCES[source]())):
        assert isinstance(z, torch.Tensor)
        assert_near(z, wanted, 1e-5)
    assert torch.equal(torch.get_rng_state(), state)


def test_pca_never_collects_a_data_set(monkeypatch):
    monkeypatch.delattr("torchreduce.inputs.batches.Batches.rows")
    images = TensorDataset(ROWS[:, :4].reshape(61, 1, 2, 2))
    assert_near(tr.PCA().fit_transform(images), tr.PCA().fit_transform(ROWS[:, :4]), 1e-5)


@pytest.mark.parametrize(
    ("model", "cell", "cause"),
    [
        (tr.TSNE(perplexity=3, metric="cosine"), 0, r"Row 7 \('s7'\) is all zeros"),
        (tr.ClassicalMDS(metric="hellinger"), 0, r"Row 7 \('s7'\) is all zeros"),
        (tr.NMF(), np.nan, r"row 7 \('s7'\) is missing"),
        (tr.PCA(), np.inf, r"row 7 \('s7'\), column 0 \('a'\)"),
    ],
)
@pytest.mark.parametrize("kind", ["AnnData", "sparse AnnData"])
def test_an_error_gives_the_rows_name(model, cell, cause, kind):
    frame = FRAME.copy()
    frame.iloc[7] = cell
    with pytest.raises(ValueError, match=cause):
        model.fit(OBJECTS[kind](frame))
