"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import gzip
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch

import torchreduce as tr
from torchreduce.data.file import File
from torchreduce.data.modules import table_of
from torchreduce.io.reader import read

IDS = ["New York", "s2", "Zürich", "NA", "007", "s;6", "s,7"]
NUMBERS = pd.DataFrame(
    np.random.default_rng(0).gamma(2, 400, (7, 3)).round(2), IDS, ["mass", "dry mass", "pH"]
)
MIXED = NUMBERS.assign(
    soil=["None", "clay", "sand", "clay", None, "sand", "clay"],
    pH=[7.1, np.nan, 6, 5.5, 8, 7, 6.5],
    wet=[0, 1, 1, 0, 0, 1, 0],
)
MATRIX = pd.DataFrame(tr.dissimilarity(NUMBERS).round(2), IDS, IDS)
QUOTED = {"quoting": csv.QUOTE_NONNUMERIC}


def r_style(frame, **options):
    return frame.to_csv(na_rep="NA", **QUOTED, **options)


def with_comma(frame):
    return frame.rename_axis("site").to_csv(sep=";", decimal=",")


FORMS = {
    "named ids": lambda frame: frame.rename_axis("site").to_csv(),
    "pandas' unnamed index": lambda frame: frame.to_csv(),
    "a counter as well": lambda frame: frame.rename_axis("site").reset_index().to_csv(),
    "write.csv": r_style,
    "write.csv2": lambda frame: r_style(frame, sep=";", decimal=","),
    "write.table": lambda frame: r_style(frame, sep=" ", index_label=False),
    "write.table with tabs": lambda frame: frame.to_csv(sep="\t", index_label=False),
    "decimal commas": with_comma,
    "tabs and decimal commas": lambda frame: frame.to_csv(sep="\t", decimal=","),
    "pipes": lambda frame: frame.to_csv(sep="|"),
    "a byte-order mark and CRLF": lambda frame: "\ufeff" + frame.to_csv(lineterminator="\r\n"),
    "empty rows": lambda frame: "\n" + frame.to_csv().replace("\n", "\n\n,,,\n"),
    "a title": lambda frame: "Survey of 2024\n\n" + frame.to_csv(),
    "a padded title": lambda frame: "Survey, 2024;;;\n" + with_comma(frame),
    "comments": lambda frame: "# units: g\n# made by a script\n" + frame.to_csv() + "# end\n",
    "Excel's hint": lambda frame: "sep=;\n" + with_comma(frame),
    "trailing delimiters": lambda frame: frame.to_csv().replace("\n", ",\n"),
    "a row of units": lambda frame: frame.to_csv().replace("\n", "\n" + ",[g]" * frame.shape[1] + "\n", 1),
    "units of a dash": lambda frame: frame.to_csv().replace("\n", "\n" + ",-" * frame.shape[1] + "\n", 1),
    "no header": lambda frame: frame.to_csv(header=False),
}


def load(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode())
    return table_of(File(str(path), **options))


def assert_same(table, frame, names=True):
    assert list(table.ids) == list(frame.index)
    assert not names or table.features == list(frame.columns)
    assert (
        table.values.astype(object).where(table.values.notna(), None).to_numpy().tolist()
        == frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frame", [NUMBERS, MIXED, MATRIX], ids=["numbers", "mixed", "matrix"])
def test_forms_of_text(frame, form, tmp_path):
    table = load(tmp_path / "table.csv", FORMS[form](frame), is_pair_matrix=frame is MATRIX)
    assert_same(table, frame, form != "no header")


@pytest.mark.parametrize("frame", [NUMBERS, MIXED, MATRIX], ids=["numbers", "mixed", "matrix"])
def test_gzip_excel_and_parquet(frame, tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(frame.to_csv(sep="\t").encode()))
    frame.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "A title"
        book.book.create_sheet("Read me")["A1"] = "Measured in May"
    for name in ("t.tsv.gz", "t.parquet", "t.xlsx"):
        assert_same(load(tmp_path / name, is_pair_matrix=frame is MATRIX), frame)


def test_an_old_excel_workbook():
    assert_same(load(Path(__file__).with_name("mixed.xls")), MIXED)


def test_arrays(tmp_path):
    x, kinds = NUMBERS.to_numpy(), np.arange(7) % 2
    np.save(tmp_path / "t.npy", x)
    np.savez(tmp_path / "t.npz", x=x, y=kinds)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.coo_array(x))
    torch.save((torch.tensor(x), torch.tensor(kinds)), tmp_path / "t.pt")
    scipy.io.mmwrite(tmp_path / "t.mtx", scipy.sparse.coo_array(x.T))
    anndata.AnnData(
        scipy.sparse.csr_matrix(x), pd.DataFrame({"kind": kinds}, IDS), pd.DataFrame(index=NUMBERS.columns)
    ).write_h5ad(tmp_path / "t.h5ad")
    options = {"t.mtx": {"transpose": True}, "t.h5ad": {"labels": "kind"}}
    for name in ("t.npy", "t.npz", "sparse.npz", "t.pt", "t.mtx", "t.h5ad"):
        table = load(tmp_path / name, **options.get(name, {}))
        np.testing.assert_array_equal(scipy.sparse.csr_array(table.values).toarray(), x)
        assert (
            list(table.labels) == list("0101010")
            if name in ("t.npz", "t.pt", "t.h5ad")
            else table.labels is None
        )
    assert (list(table.ids), table.features) == (IDS, list(NUMBERS.columns))
    assert isinstance(load(tmp_path / "t.npy").values, np.memmap)
    np.savez(tmp_path / "two.npz", a=x, b=x)
    with pytest.raises(ValueError, match=r"data\.key"):
        load(tmp_path / "two.npz")


def test_labels_drop_and_transpose(tmp_path):
    table = load(tmp_path / "t.csv", MIXED.T.to_csv(), transpose=True, labels="soil", drop=["wet"])
    assert_same(table, MIXED.drop(columns=["soil", "wet"]))
    assert list(table.labels) == ["None", "clay", "sand", "clay", None, "sand", "clay"]
    assert "Left out, as asked: 'wet'." in table.notes
    assert table.summary() == "Read 7 rows and 3 columns, with 1 missing cells and 3 classes."


@pytest.mark.parametrize("header", [True, False])
def test_labels_from_a_second_file_are_matched_by_id(header, tmp_path):
    labels = pd.Series(["01", "2", "-/-", "+", "01", "2", "x"], IDS, name="kind")
    labels[::-1].to_csv(tmp_path / "labels.csv", header=header)
    assert list(load(tmp_path / "t.csv", NUMBERS.to_csv(), labels=tmp_path / "labels.csv").labels) == list(
        labels
    )
    labels[1:].to_csv(tmp_path / "labels.csv", header=header)
    with pytest.raises(ValueError, match="no row for these ids of the data: 'New York'"):
        load(tmp_path / "t.csv", labels=tmp_path / "labels.csv")


@pytest.mark.parametrize("name", ["", "X", "row", "Unnamed: 0", "SampleID"])
@pytest.mark.parametrize("place", [0, 3])
def test_a_row_counter_is_never_a_feature(name, place, tmp_path):
    frame = NUMBERS.copy()
    frame.insert(place, name, range(1, 8))
    table = load(tmp_path / "t.csv", frame.to_csv(index=False))
    assert table.features == list(NUMBERS.columns)
    assert f"Column {place + 1} ({name or 'unnamed'}) gives the row ids." in table.notes


def test_numbers_that_only_look_like_ids_are_kept(tmp_path):
    line = np.abs(np.arange(5.0)[:, None] - np.arange(5))
    assert load(
        tmp_path / "t.csv", pd.DataFrame(line, columns=list("abcde")).to_csv(index=False), is_pair_matrix=True
    ).values.shape == (5, 5)
    assert load(tmp_path / "t.csv", "rank,mass index\n3,21\n1,25\n4,19\n2,30\n").features == [
        "rank",
        "mass index",
    ]
    assert load(tmp_path / "t.csv", pd.DataFrame(NUMBERS.to_numpy()).to_csv()).values.shape == (7, 3)
    assert load(tmp_path / "t.csv", pd.DataFrame(NUMBERS.to_numpy()).to_csv(index=False)).values.shape == (
        7,
        3,
    )


def test_names_are_found_in_any_column_of_a_longer_table(tmp_path):
    frame = pd.concat([NUMBERS] * 2).set_axis([f"plot {row}" for row in range(14)])
    assert_same(load(tmp_path / "t.csv", frame.assign(plot=frame.index).to_csv(index=False)), frame)


def test_thousands_follow_the_columns_other_numbers(tmp_path):
    assert load(tmp_path / "t.csv", "a;b\n1.250;3\n2,5;4\n").values.a.tolist() == [1250, 2.5]
    assert load(tmp_path / "t.csv", 'a,b\n"1,250",3\n2.5,4\n').values.a.tolist() == [1250, 2.5]
    assert load(tmp_path / "t.csv", "a;b\n1.250;3\n17;4\n", decimal="comma").values.a.tolist() == [1250, 17]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no data"),
        ("a,b\n", "no data"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "Line 3 has 2 cells"),
        ('a,b\n1,"2\n3,4\n', "quotation mark"),
        ("a;b\n1.250;3\n17;4\n", "data.decimal"),
        ("a;b\n1.5;3\n2,5;4\n", "decimal mark"),
        ("a,b\n1,<0.01\n5,2\n3,4\n", "'<0.01' in column 'b', data row 1"),
        ("a,b\n1,5%\n5,7%\n3,4%\n", "'5%' in column 'b'"),
        ("a,b\n1,01/02/2024\n5,03/04/2024\n", "is a date"),
        ("land,2001,2002,2003\na,5,3,8\nb,2,9,4\nc,7,1,1\n", "data.header"),
        ("n,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "summary"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_named(content, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(tmp_path / "t.csv", content)


def test_text_that_a_method_cannot_use_names_the_ways_out(tmp_path):
    with pytest.raises(ValueError, match=r"'soil'.*data\.labels.*data\.drop.*gower"):
        tr.PCA().fit(load(tmp_path / "t.csv", MIXED.to_csv()).values)


def test_another_encoding_is_named_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_bytes(NUMBERS.to_csv().encode("cp1252"))
    with pytest.raises(ValueError, match=r"data\.encoding"):
        load(tmp_path / "t.csv")
    assert_same(load(tmp_path / "t.csv", encoding="cp1252"), NUMBERS)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize(
    "index", [pd.Index([*"abcdef"]), pd.Index([9, 4, 7, 1, 8, 2], name="id"), pd.RangeIndex(6)]
)
def test_parquet_keeps_its_index_and_types(index, dtype, tmp_path):
    saved = pd.DataFrame(np.arange(18).reshape(6, 3) % 5, index, [*"xyz"]).astype(dtype)
    saved.to_parquet(tmp_path / "t.parquet")
    table = read(tmp_path / "t.parquet")
    assert list(map(str, table.ids)) == list(map(str, index))
    pd.testing.assert_frame_equal(
        table.values.reset_index(drop=True), saved.reset_index(drop=True), check_column_type=False
    )
