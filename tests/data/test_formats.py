"""The files of particular programs, and the ids and annotations in them."""

import gzip
import re
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import torchreduce as tr
from tests.data.test_files import load
from tests.training.support import embedding, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLES, GENES = ["a1", "a2", "b1"], [f"g{row}" for row in range(5)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(40, (5, 3)), GENES, SAMPLES)


def tabbed(frame, corner, **options):
    return frame.rename_axis(corner).to_csv(sep="\t", **options)


def beside(frame, **columns):
    return pd.concat([pd.DataFrame(columns, frame.index), frame], axis=1)


KNOWN = {
    "featureCounts": "# Program:featureCounts\n"
    + tabbed(beside(COUNTS, Chr=1, Start=5, End="9;12", Strand="+", Length=7), "Geneid"),
    "GCT 1.2": "#1.2\n5\t3\n" + tabbed(beside(COUNTS, Description="na"), "Name"),
    "GCT 1.3": "#1.3\n5\t3\t2\t1\n"
    + tabbed(beside(COUNTS, pr=3, symbol="x"), "id").replace("\n", "\ndiet\tna\tna\tlean\tlean\trich\n", 1),
    "GEO": '!Series_title\t"A"\n\n!Sample_characteristics_ch1\t"diet: lean"\t"age: 3"\t"diet: rich"\n'
    '!Sample_characteristics_ch1\t"age: 2"\t"diet: lean"\t""\n'
    f"!series_matrix_table_begin\n{tabbed(COUNTS, 'ID_REF', quoting=2)}!series_matrix_table_end\n",
    "mothur": beside(COUNTS.T, label=0.03, Group=SAMPLES, numOtus=5).to_csv(sep="\t", index=False),
    "PLINK": beside(COUNTS.T, FID=7, IID=SAMPLES, PAT=0, MAT=0, SEX=1, PHENOTYPE=[1, 1, 2]).to_csv(
        sep=" ", index=False
    ),
}


def assert_counts(table):
    assert (list(table.ids), table.features) == (SAMPLES, GENES)
    np.testing.assert_array_equal(scipy.sparse.csr_array(table.values).toarray(), COUNTS.T)


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_known_format_needs_no_option(name, transpose, ending, tmp_path):
    (tmp_path / "t.txt.gz").write_bytes(gzip.compress(KNOWN[name].replace("\n", ending).encode()))
    table = load(tmp_path / "t.txt.gz", transpose=transpose)
    assert_counts(table)
    assert table.extras.empty


@pytest.mark.parametrize(("name", "column"), [("GCT 1.3", "diet"), ("GEO", "diet"), ("PLINK", "PHENOTYPE")])
def test_its_annotations_give_labels_and_metadata(name, column, tmp_path):
    labels = load(tmp_path / "t.txt", KNOWN[name], labels=column).labels
    assert labels[0] == labels[1] != labels[2]
    assert list(load(tmp_path / "t.txt", metadata=[column]).extras[column]) == list(labels)


def test_mothurs_cutoffs_are_not_mixed(tmp_path):
    both = KNOWN["mothur"] + KNOWN["mothur"].split("\n", 1)[1].replace("0.03", "0.05")
    with pytest.raises(ValueError, match=r"'0.03', '0.05'.*data\.key"):
        load(tmp_path / "t.shared", both)
    assert_counts(load(tmp_path / "t.shared", key=0.05))


@pytest.mark.parametrize(
    "text",
    [
        "3\na\nb 3\nc 4 5\n",
        "  3\na 0 3 4\nb 3 0\n 5\nc 4 5 0\n",
        "3\na 0\nb 3 0\nc 4 5 0\n",
        "3\na 3 4\nb 5\nc\n",
    ],
)
def test_phylip(text, tmp_path):
    table = load(tmp_path / "t.dist", text)
    assert (list(table.ids), table.values.tolist()) == (list("abc"), [[0, 3, 4], [3, 0, 5], [4, 5, 0]])
    words = ["data=file", f"data.path={tmp_path}/t.dist"]
    run(*words, "method=classical_mds", f"run_dir={tmp_path}/run")
    np.testing.assert_allclose(tr.dissimilarity(embedding(tmp_path / "run")), table.values, atol=1e-9)
    with pytest.raises(ValueError, match="matrix of dissimilarities"):
        run(*words, "method=pca", f"run_dir={tmp_path}/pca")


def test_tenx_folder(tmp_path):
    with gzip.open(tmp_path / "GSM1_matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(np.r_[COUNTS, [[9, 9, 9]]]))
    with pytest.raises(ValueError, match="is a folder"):
        load(tmp_path)
    kinds = ["Gene Expression"] * 5 + ["Antibody Capture"]
    pd.DataFrame({"name": [*GENES, "CD3"], "kind": kinds}).to_csv(
        tmp_path / "GSM1_features.tsv.gz", sep="\t", header=False
    )
    (tmp_path / "GSM1_barcodes.tsv").write_text("\n".join(SAMPLES))
    assert_counts(load(tmp_path))
    assert_counts(load(tmp_path / "GSM1_matrix.mtx.gz", transpose=True))


@pytest.mark.parametrize(("group", "names"), [("matrix", "features/name"), ("GRCh38", "gene_names")])
@pytest.mark.parametrize(
    "packing",
    [{}, {"compression": "gzip", "chunks": (4,)}, {"compression": "gzip", "shuffle": True, "chunks": (4,)}],
)
def test_tenx_h5(group, names, packing, tmp_path):
    counts = scipy.sparse.csc_array(COUNTS)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        for name in ("data", "indices"):  # each cell's genes in falling order, as Cell Ranger writes them
            file.create_dataset(
                f"{group}/{name}", data=getattr(counts, name).reshape(3, 5)[:, ::-1].ravel(), **packing
            )
        small = {
            "indptr": counts.indptr,
            "shape": counts.shape,
            "barcodes": np.bytes_(SAMPLES),
            names: np.bytes_(GENES),
        }
        file[group].update(
            small
            | ({"features/feature_type": np.bytes_(["Gene Expression"] * 5)} if group == "matrix" else {})
        )
    assert_counts(load(tmp_path / "t.h5"))


@pytest.mark.parametrize("name", ["GeneID", "PatientID", "ID_REF", "IID", "Geneid", "#OTU ID"])
def test_whole_numbers_under_an_ids_name_are_ids(name, tmp_path):
    ids = ["9007199254740993123", "01067", "5", "77", "1003"]
    table = load(tmp_path / "t.tsv", tabbed(COUNTS.set_axis(ids), name))
    assert (list(table.ids), table.features) == (ids, SAMPLES)


@pytest.mark.parametrize("name", ["dose", "lipid", "humid", "HUMID", "trial"])
@pytest.mark.parametrize("place", [0, 2])
def test_a_measurement_that_counts_up_is_a_feature(name, place, tmp_path):
    frame = COUNTS.copy()
    frame.insert(place, name, range(1, 6))
    assert load(tmp_path / "t.csv", frame.to_csv(index=False)).features == list(frame.columns)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_doubtful_first_column_is_asked_about(transpose, tmp_path):
    text = tabbed(COUNTS.set_axis([80211, 7, 3504, 991, 42]), "code")
    with pytest.raises(ValueError, match=r"'code'.*data\.ids=code.*data\.ids=false"):
        load(tmp_path / "t.tsv", text, transpose=transpose)
    shapes = [
        load(tmp_path / "t.tsv", transpose=transpose, ids=ids).values.shape[:: 1 - 2 * transpose]
        for ids in ("code", False)
    ]
    assert shapes == [(5, 3), (5, 4)]


def test_annotations_are_not_samples(tmp_path):
    frame = beside(COUNTS, Start=range(9, 14), gene_length=700).assign(taxonomy="k__Bacteria; p__A")
    table = load(tmp_path / "t.tsv", "# From a biom file\n" + tabbed(frame, "#OTU ID"), transpose=True)
    assert_counts(table)
    assert "Left out 'Start', 'gene_length', 'taxonomy'" in " ".join(table.notes)


def test_a_repeated_name_of_a_feature_gets_a_suffix(tmp_path):
    table = load(tmp_path / "t.tsv", tabbed(COUNTS.rename({"g3": "g1"}), "gene"), transpose=True)
    assert (list(table.ids), table.features) == (SAMPLES, ["g0", "g1", "g2", "g1.1", "g4"])


def test_columns_are_chosen_by_name_or_pattern(tmp_path):
    frame = beside(COUNTS, Score=3, how="By <1>")
    assert_counts(
        load(tmp_path / "t.tsv", tabbed(frame, "Protein IDs"), transpose=True, columns=["a*", "b1"])
    )
    table = load(tmp_path / "t.tsv", columns="a*", labels="how", metadata="all")
    assert (table.features, list(table.extras), table.labels[0]) == (["a1", "a2"], ["Score", "b1"], "By <1>")
    with pytest.raises(ValueError, match=r"no column 'c\*'"):
        load(tmp_path / "t.tsv", columns=["c*"])


def test_metadata_from_a_second_file_is_matched_by_id(tmp_path):
    (tmp_path / "meta.csv").write_text("sample,diet,owner\nb1,rich,x\nz9,none,y\na2,lean,z\na1,lean,w\n")
    table = load(tmp_path / "t.txt", KNOWN["GCT 1.2"], metadata=str(tmp_path / "meta.csv"), drop=["owner"])
    assert table.extras.to_dict("list") == {"diet": ["lean", "lean", "rich"]}


@pytest.mark.parametrize("transpose", [False, True])
def test_an_errors_advice_works_when_it_is_followed(transpose, tmp_path):
    frame = COUNTS.astype(object).rename(index={"g1": "g 1"}, columns={"a2": "a (2)"})
    frame.iloc[1, 1] = "<5"
    (tmp_path / "t.tsv").write_text(tabbed(frame, "gene"))
    words = [
        "data=file",
        f"data.path={tmp_path}/t.tsv",
        f"data.transpose={transpose}",
        "method=pca",
        f"run_dir={tmp_path}/run",
    ]
    with pytest.raises(ValueError, match=re.escape("'<5' in column 'a (2)', data row 2 ('g 1')")) as error:
        run(*words)
    assert run(*words, *shlex.split(re.search(r"data\.drop=.*\]", str(error.value))[0]))["components"] == 2


@pytest.mark.parametrize(
    "form",
    ["{day} Jan 2023", "2023/01/{day:02}", '"January {day}, 2023"', "{day:02}.01.2023", "1/{day}/2023"],
)
def test_dates_that_can_be_read_one_way(form, tmp_path):
    text = "id,when,size\n" + "".join(f"s{day},{form.format(day=day)},1.5\n" for day in (5, 27))
    assert list(load(tmp_path / "t.csv", text).values.when.dt.strftime("%F")) == ["2023-01-05", "2023-01-27"]


def test_other_faults_are_named_as_such(tmp_path):
    columns = pd.MultiIndex.from_product([["wt", "ko"], ["day 1", "day 2"]])
    two_rows = pd.DataFrame(np.eye(4), list("abcd"), columns).to_csv()
    for text in (
        two_rows,
        two_rows.replace("wt,wt,ko,ko", "wt,,ko,"),
        "site,mass,pH\nunit,g,log\na,1,2\nb,3,4\n",
    ):
        with pytest.raises(ValueError, match="header has two rows, on lines 1 and 2"):
            load(tmp_path / "t.csv", text)
    pd.DataFrame().to_excel(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match=r"workbook .* is empty"):
        load(tmp_path / "t.xlsx")


REAL = {
    "numeric_ids.tsv": (["data.transpose=true"], (6, 12), [0.9932, 0.0030]),
    "otus.shared": (["method=classical_mds", "method.metric=braycurtis"], (10, 40), [0.56109, 0.38322]),
    "plink.raw": ([], (12, 10), [0.6225, 0.1512]),
    "gene_annotation.txt": ([], (6, 12), [0.9901, 0.0045]),
    "tenx": ([], (6, 12), [0.9692, 0.0176]),
    "tenx/matrix.mtx": ([], (6, 12), [0.9692, 0.0176]),
    "matrix.gct": ([], (6, 12), [0.9859, 0.0100]),
    "series_matrix.txt": ([], (6, 14), [0.9558, 0.0216]),
    "phylip.dist": (["method=classical_mds"], (6, 6), [0.56520, 0.31759]),
    "otu_taxonomy.tsv": (["data.transpose=true"], (6, 10), [0.9930, 0.0046]),
    "repeated_names.csv": (["data.transpose=true"], (6, 12), [0.9928, 0.0034]),
    "proteins.txt": (["data.transpose=true", "data.columns=[LFQ*]"], (4, None), [0.7079, 0.1729]),
    "unicode_text.txt": (["data.encoding=utf-16"], None, None),
}


@pytest.mark.parametrize("name", REAL)
def test_the_reference_files(name, shared, tmp_path):
    words, shape, wanted = REAL[name]
    run("data=file", f"data.path={shared / 'files' / name}", "method=pca", *words, f"run_dir={tmp_path}")
    model = tr.load(tmp_path / "model.pt")
    if wanted is None:
        frame = pd.read_csv(shared / "files" / name, sep="\t", encoding="utf-16", index_col=0)
        shape, wanted = frame.shape, tr.PCA().fit(frame).explained_variance_ratio_
    assert (len(embedding(tmp_path)), shape[1] and model.n_features_in_) == shape
    found = model.explained_variance_ratio_ if isinstance(model, tr.PCA) else model.eigenvalues_[:2]
    np.testing.assert_allclose(found, wanted, atol=6e-5)


def test_the_reference_codes_keep_their_places(shared, tmp_path):
    fit = [
        "method=classical_mds",
        "method.metric=gower",
        "data.categorical=[stage]",
        f"run_dir={tmp_path}/fit",
    ]
    run("data=file", f"data.path={shared}/files/codes_fit.csv", *fit)
    run(
        "data=file",
        f"data.path={shared}/files/codes_new.csv",
        "task=apply",
        f"model={tmp_path}/fit/model.pt",
        f"run_dir={tmp_path}/new",
    )
    old, new = (pd.read_csv(tmp_path / name / "embedding.csv", index_col="id") for name in ("fit", "new"))
    pd.testing.assert_frame_equal(new, old.loc[new.index])
