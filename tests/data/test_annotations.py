"""Ids, labels and metadata reach the right rows with the right values, and stay out of the features."""

import anndata
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import torchreduce as tr
from tests.data.test_embeddings import SAVED, save
from tests.data.test_formats import COUNTS, GENES, KNOWN, beside, tabbed
from tests.training.support import embedding, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(40, 3)).round(2), columns=list("abc"))
KINDS = pd.Series([f"k{row}" for row in range(40)], name="kind")
INDICES = {
    "a slice": lambda frame: frame.iloc[15:],
    "every other row": lambda frame: frame.iloc[::2],
    "reversed": lambda frame: frame.iloc[::-1],
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "a named range": lambda frame: frame.rename_axis("plot"),
    "named numbers": lambda frame: frame.set_axis(pd.Index(np.arange(40) ** 2, name="dose")),
    "two levels": lambda frame: frame.set_axis(
        pd.MultiIndex.from_product([range(8), range(5)], names=["cage", "day"])
    ),
}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("second", ["csv", "parquet"])
@pytest.mark.parametrize("index", INDICES)
def test_a_saved_frames_index_gives_the_ids(index, second, suffix, tmp_path):
    frame = INDICES[index](FRAME.join(KINDS))
    getattr(frame[list("abc")], f"to_{suffix}")(tmp_path / f"t.{suffix}")
    labels = frame[["kind"]][::-1] if frame.index.names[0] else KINDS.to_frame()
    getattr(labels, f"to_{second}")(tmp_path / f"labels.{second}")
    table = tr.read(tmp_path / f"t.{suffix}", labels=tmp_path / f"labels.{second}")
    assert (table.features, list(table.labels)) == (list("abc"), list(frame.kind))
    assert list(table.ids) == ["_".join(map(str, np.ravel(key))) for key in frame.index]


def test_a_level_of_the_index_can_give_the_labels(tmp_path):
    INDICES["two levels"](FRAME).to_parquet(tmp_path / "t.parquet")
    table = tr.read(tmp_path / "t.parquet", labels="cage", metadata="all")
    assert (table.features, table.ids[7], table.labels[7], table.metadata.day.iloc[7]) == (
        list("abc"),
        "1_2",
        "1",
        "2",
    )


ABOUT = pd.DataFrame(
    {
        "pH": np.r_[np.nan, RANDOM.uniform(5, 8, 39).round(2)],
        "mass": np.linspace(1001, 9000, 40).round(),
        "stage": [1, 2, 3, 4] * 10,
        "code": [f"{row:03}" for row in range(40)],
    },
    [f"s{row}" for row in range(40)],
)


@pytest.mark.parametrize("place", ["own file", "transposed", "second file", "label file"])
@pytest.mark.parametrize(
    ("delimiter", "decimal", "thousands"), [(",", ".", ","), (";", ",", "."), ("\t", ",", " ")]
)
def test_metadata_is_read_as_features_are(delimiter, decimal, thousands, place, tmp_path):
    def spelt(frame):
        marks = str.maketrans(".,", decimal + thousands)
        return frame.map(
            lambda x: "-" if pd.isna(x) else x if isinstance(x, str) else f"{x:,g}".translate(marks)
        )

    features, about, path = spelt(FRAME.set_axis(ABOUT.index)), spelt(ABOUT), tmp_path / "about.csv"
    options = {"metadata": list(ABOUT), "transpose": place == "transposed"}
    if place in ("own file", "transposed"):
        features = features.join(about)
    else:
        beside(about, kind="x")[::-1].to_csv(path, sep=delimiter)
        options |= {"labels": path} if place == "label file" else {"metadata": str(path), "drop": ["kind"]}
    (features.T if place == "transposed" else features).to_csv(tmp_path / "t.csv", sep=delimiter)
    table = tr.read(tmp_path / "t.csv", **options)
    assert table.features == list("abc")
    np.testing.assert_array_equal(table.metadata[["pH", "mass"]], ABOUT[["pH", "mass"]])
    assert table.metadata[["stage", "code"]].to_dict() == ABOUT[["stage", "code"]].astype(str).to_dict()


def test_a_word_among_measurements_stops_the_reading_of_metadata_too(tmp_path):
    FRAME.assign(age=[*range(40, 79), ">89"], stage=["1", "2", "3", "3a"] * 10).to_csv(
        path := tmp_path / "t.csv"
    )
    with pytest.raises(ValueError, match=r"'>89' in column 'age'.*data\.categorical=\[age\]"):
        tr.read(path, metadata=["age", "stage"])
    assert tr.read(path, metadata=["age", "stage"], categorical=["age"]).metadata.nunique().tolist() == [
        40,
        4,
    ]


def test_geos_channels_and_repeated_lines_are_all_kept(tmp_path):
    lines = [
        'characteristics_ch2\t"diet: pool"\t"diet: pool"\t"dye: Cy3"',
        'description\t"p"\t"q"\t"r"',
        'description\t"s"\t"t"\t"u"',
        'characteristics_ch1\t"drug: A"\t"drug: A"\t"drug:"',
        'characteristics_ch1\t"drug: B"\t""\t"description: old"',
    ]
    text = KNOWN["GEO"].replace("!series_m", "".join(f"!Sample_{line}\n" for line in lines) + "!series_m", 1)
    found = tr.read(save(tmp_path / "t.txt", text), metadata="all").metadata
    assert found.fillna("").to_dict("list") == {
        "diet": ["lean", "lean", "rich"],
        "age": ["2", "3", ""],
        "diet_ch2": ["pool", "pool", ""],
        "dye": ["", "", "Cy3"],
        "description": list("pqr"),
        "description.1": list("stu"),
        "drug": ["A", "A", ""],
        "drug.1": ["B", "", ""],
        "description.2": ["", "", "old"],
    }


@pytest.mark.parametrize(
    ("phenotypes", "wanted"), [([1, -9, 0], ["1", None, None]), ([2.5, -9, 0], ["2.5", None, "0.0"])]
)
def test_plinks_missing_codes_and_families(phenotypes, wanted, tmp_path):
    frame = beside(
        COUNTS.T, FID=["f", "f", "g"], IID=[1, 2, 1], PAT=0, MAT=0, SEX=[1, 0, 2], PHENOTYPE=phenotypes
    )
    path = save(tmp_path / "t.raw", frame.to_csv(sep=" ", index=False))
    table = tr.read(path, labels="PHENOTYPE", metadata=["SEX"])
    assert (list(table.ids), table.features, list(table.labels)) == (["f_1", "f_2", "g_1"], GENES, wanted)
    assert list(table.metadata.SEX) == ["1", None, "2"]
    labels = save(tmp_path / "t.pheno", "FID IID group\ng 1 z\nf 1 x\nf 2 y\n")
    assert list(tr.read(path, labels=labels).labels) == list("xyz")


def test_gcts_missing_code(tmp_path):
    first = f"\t{COUNTS.iloc[0, 0]}\t"
    text = KNOWN["GCT 1.3"].replace("lean\tlean\trich", "0.5\t-666\t2").replace(first, "\t-666\t", 1)
    table = tr.read(save(tmp_path / "t.gct", text), metadata=["diet"])
    np.testing.assert_array_equal(table.metadata.diet, [0.5, np.nan, 2])
    assert np.argwhere(table.values.isna()).tolist() == [[0, 0]]


def test_a_coordinate_is_not_taken_for_the_labels(tmp_path):
    places = {"x": np.arange(40) % 8, "y": np.arange(40) // 8}
    anndata.AnnData(FRAME.to_numpy(), pd.DataFrame(places, ABOUT.index)).write_h5ad(tmp_path / "t.h5ad")
    np.savez(tmp_path / "t.npz", counts=FRAME.to_numpy(), **places)
    for name in ("t.h5ad", "t.npz"):
        assert tr.read(tmp_path / name).labels is None
        assert tr.read(tmp_path / name, labels="y").labels[-1] == "4"


@pytest.mark.parametrize("form", ["clean", "CRLF", "a byte-order mark"])
@pytest.mark.parametrize(
    "command", ['# Program:featureCounts; Command:"--extraAttributes" "name,level"\n', ""]
)
def test_feature_counts_extra_attributes(command, form, tmp_path):
    counts = COUNTS if command else COUNTS.add_suffix(".bam")
    frame = beside(counts, Chr=1, Start=5, End=9, Strand="+", Length=7, name=[*"ABCD", "NA"], level=2)
    table = tr.read(save(tmp_path / "t.txt", command + tabbed(frame, "Geneid"), form))
    assert table.values.T.to_dict() == counts.to_dict()


SURVEY = pd.DataFrame(
    {"StartDate": "2025-03-01 10:00:00", "Progress": 100, "ResponseId": [f"R_{row}" for row in range(8)]}
    | {f"Q{item}": RANDOM.integers(1, 6, 8) for item in range(3)}
)


def survey(question, rows):
    questions = ["Start Date", "Progress", "Response ID", *[question] * 3]
    header = pd.DataFrame(
        [questions, [f'{{"ImportId":"{name}"}}' for name in SURVEY]], columns=SURVEY.columns
    )
    return pd.concat([header[:rows], SURVEY])


@pytest.mark.parametrize("form", [*SAVED, "workbook"])
@pytest.mark.parametrize("question", ["How, and why?", 'Say "yes";\n' * 60 + "or not"])
def test_qualtrics(question, form, tmp_path):
    if form == "workbook":
        survey(question, 1).to_excel(path := tmp_path / "t.xlsx", index=False)
    else:
        path = save(tmp_path / "t.csv", survey(question, 2).to_csv(index=False), form)
    table = tr.read(path, metadata=["Progress"])
    assert table.values.to_dict() == SURVEY.set_index("ResponseId").filter(like="Q").to_dict()
    assert set(table.metadata.Progress) == {"100"}
    assert tr.read(path, columns=["Progress", "Q0"]).features == ["Progress", "Q0"]


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_spss_and_stata_keep_their_value_labels(suffix, tmp_path):
    frame = pd.DataFrame(
        {
            "id": range(101, 109),
            "arm": [1, 2] * 4,
            "region": [3, 1, 2, 1] * 2,
            "mood": [1, 2, 3, 4, 5, 5, 2, np.nan],
            "age": [30, 41, 52, 999, 25, 61, 47, 38],
        }
    )
    labels = {
        "arm": {1: "placebo", 2: "drug"},
        "region": {1: "west", 2: "north", 3: "east"},
        "mood": {1: "low", 5: "high"},
        "age": {999: "refused"},
    }
    getattr(pyreadstat, f"write_{suffix}")(
        frame, path := tmp_path / f"t.{suffix}", variable_value_labels=labels
    )
    table = tr.read(path, labels="arm")
    assert (list(table.ids[:2]), list(table.labels[:2])) == (["101", "102"], ["placebo", "drug"])
    assert list(table.values.region[:2]) == ["east", "west"]
    assert list(table.values.region.cat.categories) == ["west", "north", "east"]
    np.testing.assert_array_equal(table.values[["mood", "age"]], frame[["mood", "age"]].replace(999, np.nan))
    np.testing.assert_array_equal(tr.read(path, value_labels=False).values, frame.iloc[:, 1:])
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="is damaged"):
        tr.read(path)


def test_repeated_gene_symbols_under_apply(tmp_path):
    x, genes = RANDOM.random((20, 5)), np.array(["a", "b", "a", "c", "other"])

    def words(name, places):
        anndata.AnnData(x[:, places], var=pd.DataFrame(index=genes[places])).write_h5ad(
            tmp_path / f"{name}.h5ad"
        )
        return ["data=file", f"data.path={tmp_path}/{name}.h5ad", f"run_dir={tmp_path}/{name}"]

    run(*words("fit", [0, 1, 2, 3]), "method=pca")
    apply = ["task=apply", f"model={tmp_path}/fit/model.pt"]
    run(*words("more", [4, 0, 1, 2, 3]), *apply)
    np.testing.assert_allclose(embedding(tmp_path / "more"), embedding(tmp_path / "fit"), atol=1e-12)
    with pytest.raises(ValueError, match="several columns called 'a'"):
        run(*words("reversed", [3, 2, 1, 0]), *apply)
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'a'"):
        run(*words("fewer", [0, 1, 3]), *apply)
