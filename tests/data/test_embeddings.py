"""Embeddings as people store them give the matrix that was stored."""

import decimal
import json
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

import torchreduce as tr
from tests.support import assert_near
from tests.training.support import embedding, run
from torchreduce.io.formats import arrow

X = np.random.default_rng(0).normal(size=(30, 12)).round(3)
IDS, TOPICS = [f"doc-{row}" for row in range(30)], ["tea", "rail", "moss"] * 10
FRAME = pd.DataFrame({"id": IDS, "topic": TOPICS, "tokens": range(70, 100), "vector": list(X)})
TABLE = pa.Table.from_pandas(FRAME)
WORDS = [",", '"', "#", "NA", "1999", ". . .", "été", "a\u00a0b", *(f"w{row}" for row in range(22))]


def with_vectors(kind):
    return TABLE.set_column(3, "vector", TABLE["vector"].cast(kind))


def as_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE, 7)


def in_cells(spell, **options):
    return FRAME.assign(vector=[spell(row) for row in X]).to_csv(index=False, **options)


def vector_lines(words, end=""):
    return "".join(f"{word} {' '.join(map(str, row))}{end}\n" for word, row in zip(words, X, strict=True))


BINARY = {
    "lists.parquet": lambda path: pq.write_table(TABLE, path),
    "groups.parquet": lambda path: pq.write_table(TABLE, path, row_group_size=4),
    "fixed.parquet": lambda path: pq.write_table(with_vectors(pa.list_(pa.float64(), 12)), path),
    "large.parquet": lambda path: polars.from_arrow(TABLE).write_parquet(path),
    "stream.arrow": as_stream,
    "file.feather": lambda path: pyarrow.feather.write_feather(TABLE, path, chunksize=8),
}
TEXTS = {
    "python.csv": in_cells(lambda row: row.tolist()),
    "numpy scalars.csv": in_cells(list),
    "numpy.csv": in_cells(lambda row: np.array2string(row, max_line_width=30)),
    "one line.csv": in_cells(lambda row: np.array2string(row, max_line_width=999)),
    "tensor.csv": in_cells(lambda row: repr(torch.tensor(row))),
    "postgres.csv": in_cells(lambda row: "{" + ",".join(map(str, row)) + "}", sep=";"),
    "json.tsv": in_cells(lambda row: json.dumps(row.tolist()), sep="\t"),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "records.json": FRAME.to_json(orient="records", indent=1),
}
SAVED = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "a byte-order mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
}


def save(path, text, form="clean"):
    path.write_bytes(SAVED[form](text).encode())
    return path


def assert_documents(path):
    table = tr.read(path, labels="topic")
    np.testing.assert_array_equal(table.values, X)
    assert (list(table.ids), list(table.labels), list(table.metadata)) == (IDS, TOPICS, [])
    assert list(tr.read(path, metadata=["tokens"]).metadata.tokens) == list(range(70, 100))


@pytest.mark.parametrize("name", BINARY)
def test_a_column_of_lists(name, tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "BATCH_CELLS", 30)
    BINARY[name](tmp_path / name)
    assert_documents(tmp_path / name)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", TEXTS)
def test_a_list_written_as_text(name, form, tmp_path):
    assert_documents(save(tmp_path / name, TEXTS[name], form))


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("sizes", "end"), [("30 12\n", ""), ("30 12\n", " "), ("", "")])
def test_word_vectors(sizes, end, form, tmp_path):
    table = tr.read(save(tmp_path / "words.txt", sizes + vector_lines(WORDS, end), form))
    np.testing.assert_array_equal(table.values, X)
    assert list(table.ids) == WORDS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("31 12\n" + vector_lines(IDS), "has 31 words, but it has 30"),
        ("30 12\n" + vector_lines(IDS).replace("doc-4 ", "doc-4 0.5 "), "Word 5 "),
        ("30 12\n" + vector_lines(IDS)[:-9], "Word 30 "),
    ],
)
def test_damaged_word_vectors(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        tr.read(save(tmp_path / "words.vec", text))


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("columns", [1, 2])
def test_the_projectors_pair(columns, form, tmp_path):
    words = [word if word != "NA" else "T cell" for word in WORDS]
    rows = ["word\tcount", *(f"{word}\t{900 - row}" for row, word in enumerate(words))]
    vectors = save(tmp_path / "v.tsv", pd.DataFrame(X).to_csv(sep="\t", header=False, index=False), form)
    table = tr.read(
        vectors, labels=save(tmp_path / "m.tsv", "\n".join([words, rows][columns - 1]) + "\n", form)
    )
    np.testing.assert_array_equal(table.values, X)
    assert list(table.labels) == words


def test_rows_without_ids_take_a_second_file_in_its_order_unless_they_lost_their_ids(tmp_path):
    np.save(tmp_path / "x.npy", X)
    FRAME[["id", "topic"]].to_csv(tmp_path / "about.csv", index=False)
    assert list(tr.read(tmp_path / "x.npy", labels=tmp_path / "about.csv").labels) == TOPICS
    FRAME[::-1].to_parquet(tmp_path / "x.parquet", index=False)
    with pytest.raises(ValueError, match="has no row for these ids"):
        tr.read(tmp_path / "x.parquet", labels=tmp_path / "about.csv", drop=["id"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_safetensors(dtype, tmp_path):
    x, path = torch.tensor(X).to(dtype), tmp_path / "x.safetensors"
    safetensors.torch.save_file({"tokens": x, "labels": torch.arange(30) % 3, "head": x.T.contiguous()}, path)
    with pytest.raises(ValueError, match=r"'head', 'tokens'.*data\.key"):
        tr.read(path)
    table = tr.read(path, key="tokens")
    np.testing.assert_array_equal(table.values, x.float())
    assert list(table.labels) == list("012" * 10)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="is damaged"):
        tr.read(path, key="tokens")


def test_which_column_is_the_data(tmp_path):
    path = tmp_path / "x.parquet"
    others = {
        "input_ids": [list(range(row + 1)) for row in range(30)],
        "tags": [["a", "b"]] * 30,
        "about": [{"source": "web", "image": b"\xff"}] * 30,
    }
    FRAME.assign(**others).to_parquet(path)
    table = tr.read(path, metadata=["tags", "about.source"])
    np.testing.assert_array_equal(table.values, X)
    assert table.metadata.iloc[0].to_dict() == {"tags": "a, b", "about.source": "web"}
    FRAME.assign(second=list(-X)).to_parquet(path)
    with pytest.raises(ValueError, match=r"'vector', 'second' hold vectors.*data\.columns=\[vector\]"):
        tr.read(path)
    for options in ({"columns": ["second"]}, {"key": "second"}, {"drop": ["vector"]}):
        np.testing.assert_array_equal(tr.read(path, **options).values, -X)
    np.testing.assert_array_equal(tr.read(path, columns=["vector", "tokens"]).values, np.c_[X, FRAME.tokens])
    pd.DataFrame(X).add_prefix("x").assign(box=list(X[:, :4])).to_parquet(path)
    with pytest.raises(ValueError, match="or the 12 columns of plain numbers"):
        tr.read(path)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize(("cell", "cause"), [([1.5] * 11, "has 11 numbers"), (None, "is empty")])
def test_a_faulty_vector_is_named(cell, cause, suffix, tmp_path):
    frame = FRAME.assign(vector=[cell if row == 17 else X[row].tolist() for row in range(30)])
    path = tmp_path / f"x.{suffix}"
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {}
    getattr(frame, f"to_{suffix.removesuffix('l')}")(path, **options)
    with pytest.raises(ValueError, match=f"column 'vector', data row 18, {cause}"):
        tr.read(path)


def test_a_missing_number_keeps_its_place(tmp_path):
    table = tr.read(save(tmp_path / "x.jsonl", '{"v": [null, 1.5, 2]}\n{"v": [3, null, 5]}\n'))
    np.testing.assert_array_equal(table.values, [[np.nan, 1.5, 2], [3, np.nan, 5]])


def test_a_vector_that_numpy_cut_short_is_named(tmp_path):
    with pytest.raises(ValueError, match="row 1, was cut short"):
        tr.read(save(tmp_path / "x.csv", in_cells(lambda row: np.array2string(row, threshold=5))))


def test_decimals_are_numbers(tmp_path):
    cells = {name: [decimal.Decimal(str(x)) for x in X[:, place]] for place, name in enumerate("ab")}
    pq.write_table(pa.table(cells), tmp_path / "x.parquet")
    pd.testing.assert_frame_equal(
        tr.read(tmp_path / "x.parquet").values,
        pd.DataFrame(X[:, :2], columns=pd.Index(["a", "b"], dtype=object)),
    )


def dataset():
    """Its rows are reversed twice, by an index that lies over its table."""
    return datasets.Dataset(pa.Table.from_pandas(FRAME[::-1], preserve_index=False)).select(range(29, -1, -1))


OBJECTS = {
    "arrays": lambda: FRAME.vector,
    "lists": lambda: FRAME.vector.map(np.ndarray.tolist),
    "tensors": lambda: FRAME.vector.map(torch.tensor),
    "a frame": lambda: FRAME[["topic", "vector"]],
    "an Arrow dtype": lambda: FRAME.vector.astype(pd.ArrowDtype(pa.list_(pa.float64()))),
    "pyarrow": lambda: pa.chunked_array([TABLE["vector"][:9].chunk(0), TABLE["vector"][9:].chunk(0)]),
    "pyarrow's tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "pyarrow's table": lambda: TABLE.select(["id", "vector"]),
    "polars": lambda: polars.from_arrow(TABLE)["vector"],
    "polars' arrays": lambda: polars.DataFrame({"vector": X}),
    "a Dataset": dataset,
    "a Dataset for torch": lambda: dataset().with_format("torch"),
    "a Dataset's column": lambda: dataset()["vector"],
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_a_column_of_vectors_in_the_library(kind):
    x, model = OBJECTS[kind](), tr.PCA().fit(X)
    assert_near(tr.PCA().fit_transform(x), model.transform(X), 1e-9)
    assert_near(model.transform(x), model.transform(X), 1e-9)
    assert_near(tr.dissimilarity(x, metric="cosine"), tr.dissimilarity(X, metric="cosine"), 1e-9)


def test_a_series_keeps_its_ids_and_a_doubtful_frame_is_refused():
    z = tr.PCA().set_output(transform="pandas").fit_transform(FRAME.set_index("id").vector)
    assert list(z.index) == IDS
    with pytest.raises(ValueError, match=r"'tokens' holds numbers too.*x\['vector'\]"):
        tr.PCA().fit(FRAME)


def test_from_a_file_of_embeddings_to_new_rows(tmp_path):
    FRAME.to_parquet(tmp_path / "old.parquet")
    FRAME[5:].to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    run("data=file", f"data.path={tmp_path}/old.parquet", "method=pca", f"run_dir={tmp_path}/fit")
    words = ["task=apply", f"model={tmp_path}/fit/model.pt", "data=file", f"data.path={tmp_path}/new.jsonl"]
    run(*words, f"run_dir={tmp_path}/new")
    assert_near(embedding(tmp_path / "new"), tr.PCA().fit_transform(X)[5:], 1e-9)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_large_column_is_never_held_twice(suffix, tmp_path):
    x = np.random.default_rng(0).random((250_000, 384), np.float32)
    table = pa.table(
        {"vector": pa.FixedSizeListArray.from_arrays(x.ravel(), 384).cast(pa.list_(pa.float32()))}
    )
    write = pq.write_table if suffix == "parquet" else pyarrow.feather.write_feather
    write(table, tmp_path / f"x.{suffix}", **({"chunksize": 10_000} if suffix == "feather" else {}))
    script = f"""
import torchreduce as tr
def peak(): return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
tr.read
before = peak()
print(tr.read("x.{suffix}").values[-1, -1], peak() - before)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    last, growth = map(float, done.stdout.split())
    assert last == pytest.approx(x[-1, -1])
    assert growth < 1.4 * x.nbytes
