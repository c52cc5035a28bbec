"""A layout gives the same table at every size: on both sides of the sample, the chunks and the blocks."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as some

from tests.data.test_files import assert_same, load
from torchreduce.io.sheets import delimited, sheet

LABELS = ["1.1", "1.10", "01", "a, b", 'say "x"', "two\nlines", "é"]


def example(n, p, gaps):
    rng = np.random.default_rng([n, p])
    ids = [f"{9007199254740993000 + row}" if row % 2 else f"0{1067 + row}" for row in range(n)]
    frame = pd.DataFrame(rng.gamma(1, 900, (n, p)).round(2), ids, [f"x{column}" for column in range(p)])
    frame.iloc[-1, :2] = [1100, np.nan if gaps else -0.5]
    return frame.rename_axis("SampleID"), [LABELS[row % len(LABELS)] for row in range(n)]


def written(frame, labels, delimiter, decimal, quoting=csv.QUOTE_MINIMAL, ending="\n", missing="NA"):
    group = "." if decimal == "," else ","
    text = frame.assign(kind=labels).to_csv(
        sep=delimiter, decimal=decimal, quoting=quoting, lineterminator=ending, na_rep=missing
    )
    thousands = f"1{group}100" if group != delimiter or quoting == csv.QUOTE_ALL else f'"1{group}100"'
    return thousands.join(text.rsplit(f"1100{decimal}0", 1)) if decimal != delimiter else text


@settings(
    max_examples=150, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    n=some.sampled_from([3, 5, 7, 98, 99, 100, 101, 260]),
    p=some.sampled_from([2, 9, 199, 201]),
    marks=some.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", " .", ",,"]),
    quoting=some.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=some.sampled_from(["\n", "\r\n"]),
    missing=some.sampled_from([None, "NA", "?", "#N/A"]),
    title=some.sampled_from(["", "# made by a script\n", "Results\n\n"]),
    chunk=some.sampled_from([1, 300, 2**18]),
    sample=some.sampled_from([1, 2**17]),
)
def test_layouts(n, p, marks, quoting, ending, missing, title, chunk, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "CHUNK_CELLS", chunk)
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", sample)
    frame, labels = example(n, p, gaps=missing)
    table = load(
        tmp_path / "t.txt",
        title + written(frame, labels, *marks, quoting, ending, missing or ""),
        labels="kind",
    )
    assert_same(table, frame)
    assert list(table.labels) == labels


@pytest.mark.parametrize("decimal", ["auto", "comma"])
def test_a_file_of_several_blocks(decimal, tmp_path):
    frame, labels = example(27_000, 100, gaps=True)
    table = load(tmp_path / "t.csv", written(frame, labels, ";", ","), labels="kind", decimal=decimal)
    assert (tmp_path / "t.csv").stat().st_size > 2**24
    assert (list(table.ids), list(table.labels)) == (list(frame.index), labels)
    np.testing.assert_array_equal(table.values, frame)


def test_a_long_cell(tmp_path):
    note = "ACGT\n" * 100_000 + "."
    assert load(tmp_path / "t.csv", f'a,b,note\n1.5,2,"{note}"\n3,4,x\n', labels="note").labels[0] == note
