"""Several files as one table, and quality control."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import torchreduce as tr
from benchmarks.synthetic import write_tenx_folder

COUNTS = np.random.default_rng(0).poisson(2, (12, 5)).astype(np.float32)
GENES, BARCODES = ["CD3E", "MS4A1", "mt-Co1", "LYZ", "NKG7"], ["AAA-1", "AAC-1", "AAG-1", "AAT-1"]
COLUMNS = [0, 1, 2, 3, 4], [4, 2, 0, 3, 1], [3, 2, 1, 0]  # of each sample's own file


def write(kind, path, sample):
    counts, genes = COUNTS[4 * sample :][:4, COLUMNS[sample]], [GENES[place] for place in COLUMNS[sample]]
    if kind == "10x":
        write_tenx_folder(path := path / "outs" / "filtered_feature_bc_matrix", counts, BARCODES, genes)
        return path
    frame = pd.DataFrame(counts, BARCODES, genes)
    if kind == "h5ad":
        obs = pd.DataFrame({"donor": pd.Categorical([f"d{sample}"] * 4)}, BARCODES)
        anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, pd.DataFrame(index=genes)).write_h5ad(
            path.with_suffix(".h5ad")
        )
    else:
        frame.to_csv(path.with_suffix(".csv")) if kind == "csv" else frame.to_parquet(
            path.with_suffix(".parquet")
        )
    return path.with_suffix(f".{kind}")


def study(folder, *kinds):
    return [write(kind, folder / f"s{sample}", sample) for sample, kind in enumerate(kinds)]


def dense(table):
    values = table.values[:] if table.is_on_disk else table.values
    return values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)


@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (["10x"] * 3, {}),
        (["csv"] * 3, {}),
        (["10x", "h5ad", "csv"], {}),
        (["parquet"] * 3, {"batch": "file"}),
        (["h5ad"] * 3, {"on_disk": True}),
    ],
    ids=str,
)
def test_samples_are_joined_by_their_features_names(kinds, options, tmp_path):
    table = tr.read(paths := study(tmp_path, *kinds), **options)
    assert (table.features, table.is_on_disk) == (GENES[:4], "on_disk" in options)
    np.testing.assert_array_equal(dense(table), COUNTS[:, :4])
    assert list(table.ids) == [f"{barcode}-s{sample}" for sample in range(3) for barcode in BARCODES]
    assert list(table.metadata["batch"]) == [f"s{row // 4}" for row in range(12)]
    assert any("(s2 lacks 1): 'NKG7'. They are left out" in note for note in table.notes)
    filled = tr.read(paths, absent_features="zero", **options)
    np.testing.assert_array_equal(dense(filled)[:, 4], np.r_[COUNTS[:8, 4], 0, 0, 0, 0])
    assert any("are 0, as asked" in note for note in filled.notes)


def test_absent_features_can_be_missing_in_a_dense_table(tmp_path):
    assert tr.read(study(tmp_path, *["csv"] * 3), absent_features="missing").missing_cells() == 4
    with pytest.raises(ValueError, match="sparse table cannot"):
        tr.read(study(tmp_path, *["h5ad"] * 3), absent_features="missing")


def test_a_folder_or_a_pattern_and_a_sheet_of_samples(tmp_path):
    study(tmp_path, *["h5ad"] * 3)
    (sheet := tmp_path / "samples.csv").write_text("sample,arm\ns2,treated\ns0,control\ns1,control\n")
    for path in (tmp_path, tmp_path / "s*"):
        table = tr.read(path, labels="arm", metadata=[str(sheet), "donor"])
        assert list(table.labels) == ["control"] * 8 + ["treated"] * 4
        assert list(table.metadata["donor"]) == [f"d{row // 4}" for row in range(12)]


def test_files_of_one_name_are_told_apart_and_distinct_ids_are_kept(tmp_path):
    for week in (1, 2):
        (tmp_path / f"week{week}").mkdir()
        (tmp_path / f"week{week}" / "t.csv").write_text(f"id,a,b\np{week},1,2\nq{week},3,5\n")
    table = tr.read(tmp_path / "*" / "t.csv")
    assert table.metadata["batch"].to_dict() == {
        "p1": "week1/t",
        "q1": "week1/t",
        "p2": "week2/t",
        "q2": "week2/t",
    }


@pytest.mark.parametrize(
    ("second", "words"),
    [("id,c,d\nr,1,2\ns,2,1\n", "No feature is in all"), ("", r"two\.csv"), (None, "twice")],
)
def test_files_that_cannot_be_joined_are_refused(second, words, tmp_path):
    (one := tmp_path / "one.csv").write_text("id,a,b\np,1,2\nq,3,5\n")
    (two := tmp_path / "two.csv").write_text(second or "")
    with pytest.raises(ValueError, match=words):
        tr.read([one, one if second is None else two])


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])
def test_quality_control_names_every_limit_that_a_row_breaks(layout):
    counts = np.array([[5, 4, 1, 0, 0], [1, 0, 3, 0, 0], [0, 0, 0, 0, 0], [9, 9, 0, 9, 9]], np.float32)
    cells = anndata.AnnData(layout(counts), pd.DataFrame(index=BARCODES), pd.DataFrame(index=GENES))
    found = tr.analysis.quality_control(cells, min_total=10, max_features=3, max_mitochondrial=0.1)
    assert found.mitochondrial.tolist() == [0.1, 0.75, 0, 0]
    assert found.fault.to_dict() == dict(
        zip(
            BARCODES,
            ["", "total below 10; mitochondrial above 0.1", "total below 10", "features above 3"],
            strict=True,
        )
    )
    with pytest.raises(ValueError, match="names start with 'ATM', and there are none"):
        tr.analysis.quality_control(cells, max_mitochondrial=0.1, mitochondrial="ATM")
