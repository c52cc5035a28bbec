"""Small files that ask for more memory than there is."""

import gzip

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import torchreduce as tr
from torchreduce.io import limits
from torchreduce.runtime import memory


def workbook(path, far_value=None):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1.5, 2], [3.5, 1], [2.5, 7]):
        book.active.append(row)
    book.active["XFD1048576"] = far_value
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    return path


ZEROS = np.zeros((1_000_000, 10))
WRITERS = {
    "x.csv.gz": lambda path: path.write_bytes(gzip.compress(b"0,0\n" * 10**7, 1)),
    "x.xlsx": lambda path: workbook(path, "stray"),
    "x.npz": lambda path: np.savez_compressed(path, x=ZEROS),
    "x.pt": lambda path: torch.save(torch.from_numpy(ZEROS), path),
    "x.parquet": lambda path: pd.DataFrame(ZEROS).rename(columns=str).to_parquet(path),
    "x.h5ad": lambda path: anndata.AnnData(ZEROS.reshape(2000, -1)).write_h5ad(path, compression="gzip"),
    "x.mtx": lambda path: path.write_text(
        f"%%MatrixMarket matrix coordinate real general\n{10**10} 2 1\n1 1 1\n"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_would_not_fit_is_refused(name, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(memory, "free_memory", lambda device: 200_000_000)
    with pytest.raises(ValueError, match=f"{name} .* would fit"):
        tr.read(tmp_path / name)


def test_formatting_in_a_far_corner_is_not_a_cell(tmp_path):
    assert tr.read(workbook(tmp_path / "x.xlsx")).values.shape == (3, 2)


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_a_line_may_reach_the_limit_but_not_pass_it(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 399)
    monkeypatch.setattr(limits, "USUAL_BLOCK", 50)
    lines, path = [",".join(["1.5"] * 100)] * 200, tmp_path / "x.csv"
    path.write_text(ending.join(lines), newline="")
    assert tr.read(path).values.shape == (200, 100)
    lines[150] += "5"
    path.write_text(ending.join(lines), newline="")
    with pytest.raises(ValueError, match="longer than the limit"):
        tr.read(path)
