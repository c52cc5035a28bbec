"""Statistics, sums, case numbers and axes never become features or samples."""

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr
from tests.data.test_embeddings import SAVED, save
from tests.data.test_formats import COUNTS, SAMPLES, assert_counts, beside, tabbed

RANDOM = np.random.default_rng(0)
STATISTICS = {
    "HTSeq": ["__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"],
    "old HTSeq": ["no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"],
    "STAR": ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"],
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("program", STATISTICS)
def test_unassigned_reads_are_not_genes(program, form, tmp_path):
    frame = pd.concat([COUNTS, pd.DataFrame(90_000, STATISTICS[program], SAMPLES)])
    for text in (
        frame.to_csv(),
        frame.T.to_csv(),
        frame.assign(gene=frame.index).to_csv(index=False),
        tabbed(beside(frame, symbol="x"), "gene"),
    ):
        assert_counts(tr.read(save(tmp_path / "t.txt", text, form)))


def test_one_ordinary_word_is_still_a_feature(tmp_path):
    frame = COUNTS.rename({"g2": "ambiguous"}).T
    assert tr.read(save(tmp_path / "t.csv", frame.to_csv())).features == list(frame.columns)


def clades(separator):
    lineages = [["k__B", f"p__{row // 4}", f"g__{row // 2}", f"s__{row}"] for row in range(8)]
    shares = RANDOM.dirichlet(np.ones(8), 3).T * 100
    ranks = [
        pd.DataFrame(shares, [separator.join(lineage[:depth]) for lineage in lineages], SAMPLES)
        .groupby(level=0)
        .sum()
        for depth in range(1, 5)
    ]
    return ranks, pd.concat(ranks).sort_index().round(5)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("corner", ["clade_name", "#clade_name"])
def test_metaphlan_gives_one_rank(corner, form, tmp_path):
    ranks, frame = clades("|")
    frame = beside(frame, NCBI_tax_id=[f"2|{row}" for row in range(len(frame))])
    frame.loc["UNCLASSIFIED"] = ["-1", 0, 0, 0]
    path = save(tmp_path / "t.txt", "#mpa_vJan21\n" + tabbed(frame, corner), form)
    for key, wanted in ((None, ranks[3]), ("genus", ranks[2]), ("p", ranks[1])):
        table = tr.read(path, key=key)
        assert (list(table.ids), table.features) == (SAMPLES, list(wanted.index))
        np.testing.assert_allclose(table.values, wanted.T, atol=1e-5)
    with pytest.raises(ValueError, match="'kingdom', 'phylum', 'genus', 'species'"):
        tr.read(path, key="order")


def test_short_lineages_are_left_out_only_if_they_are_sums(tmp_path):
    ranks, frame = clades(";")
    assert tr.read(save(tmp_path / "t.csv", frame.T.to_csv())).features == list(ranks[3].index)
    frame.iloc[0] = 1.5  # as in QIIME, the reads that were classified no further
    assert tr.read(save(tmp_path / "t.csv", frame.T.to_csv())).features == list(frame.index)


def test_humann_gives_the_totals(tmp_path):
    shares = COUNTS[:2].set_axis(["g0|g__Alistipes.s__Alistipes_shahii", "g1|unclassified"])
    frame = pd.concat([COUNTS[:1].set_axis(["UNMAPPED"]), COUNTS, shares])
    assert_counts(tr.read(save(tmp_path / "t.tsv", tabbed(frame, "# Gene Family")), transpose=True))


@pytest.mark.parametrize("repeats", [[1] * 50 + [2] * 5, [3] * 20])
def test_a_case_number_that_repeats_is_asked_about(repeats, tmp_path):
    cases = np.repeat(RANDOM.choice(10**6, len(repeats), replace=False), repeats)
    frame = pd.DataFrame(RANDOM.integers(1, 10, (60, 4)), cases)
    path = save(tmp_path / "t.data", frame.to_csv(header=False))
    with pytest.raises(ValueError, match=r"'V1'.*data\.ids=V1"):
        tr.read(path)
    np.testing.assert_array_equal(tr.read(path, ids="V1").values, frame)


WAVELENGTHS = np.linspace(950, 1650, 31).round(2)
SPECTRA = pd.DataFrame(
    RANDOM.uniform(0.3, 0.6, (12, 31)).round(4), [f"s{row}" for row in range(12)], WAVELENGTHS
)


@pytest.mark.parametrize("counter", [False, True])
@pytest.mark.parametrize("name", ["Wavelength (nm)", "time", "x"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_axis_names_the_features_and_is_not_a_sample(order, name, counter, tmp_path):
    frame = SPECTRA.T[::order].rename_axis(name).reset_index()
    table = tr.read(save(tmp_path / "t.csv", frame.to_csv(index=counter)), transpose=True)
    assert (list(table.ids), table.features) == (list(SPECTRA.index), list(map(str, WAVELENGTHS[::order])))


def test_a_sample_that_the_features_are_sorted_by_is_still_a_sample(tmp_path):
    frame = SPECTRA.T.sort_values("s0").add_prefix("day ")
    assert len(tr.read(save(tmp_path / "t.csv", frame.to_csv(index=False)), transpose=True)) == 12


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("header", ["auto", True])
def test_a_second_axis_is_not_a_sample(header, form, tmp_path):
    second = pd.DataFrame([(1e7 / WAVELENGTHS).round(1)], ["per cm"], WAVELENGTHS)
    frame = pd.concat([second, SPECTRA.rename({"s3": "s2"})]).rename_axis("nm")
    table = tr.read(save(tmp_path / "t.csv", frame.to_csv(sep=";"), form), header=header)
    np.testing.assert_array_equal(table.values, SPECTRA)


def test_an_axis_under_a_header_of_words_is_named(tmp_path):
    frame = pd.concat([pd.DataFrame([WAVELENGTHS], ["nm"], WAVELENGTHS), SPECTRA]).add_prefix("band ")
    with pytest.raises(ValueError, match="header has two rows, on lines 1 and 2"):
        tr.read(save(tmp_path / "t.csv", frame.to_csv()))


def test_a_large_first_row_that_only_grows_is_data(tmp_path):
    frame = pd.DataFrame(RANDOM.uniform(5, 90, (9, 12)).round(), list("abcdefghi"), range(2001, 2013))
    frame.iloc[0] = 1200 + RANDOM.integers(1, 20, 12).cumsum()
    assert len(tr.read(save(tmp_path / "t.csv", frame.to_csv()), header=True)) == 9


REFERENCES = {
    "list_column.parquet": ({"labels": "topic"}, (40, 24), -4.734, ["doc-0", "doc-1"]),
    "list_in_cell.csv": ({}, (40, 24), -26.94396, []),
    "word2vec.txt": ({}, (40, 24), 24.24170, [",", '"', "the", "lorp0"]),
    "projector_vecs.tsv": ({}, (40, 8), 0.22728, []),
    "htseq.csv": ({}, (8, 60), 22309, ["lib1", "lib2"]),
    "metaphlan.txt": ({}, (9, 12), 900, ["gut1_profile"]),
    "repeated_ids.data": ({"ids": "V1"}, (120, 9), 5859, []),
    "spectra_in_columns.csv": ({"transpose": True}, (20, 50), 479.4075, ["0", "1"]),
    "spectra_two_axes.csv": ({}, (20, 50), 479.4206, ["syrup 0 a"]),
    "qualtrics.csv": ({"columns": ["Q3_*"]}, (45, 6), 783, ["R_ab0000"]),
    "qualtrics_long_questions.csv": ({"columns": ["Q3_*"]}, (45, 6), 783, ["R_ab0000"]),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_reference_files(name, shared):
    options, shape, total, ids = REFERENCES[name]
    table = tr.read(shared / "files" / "more" / name, **options)
    assert (table.values.shape, list(table.ids[: len(ids)])) == (shape, ids)
    assert np.asarray(table.values, float).sum() == pytest.approx(total, abs=2e-4)


def test_the_reference_labels_and_case_numbers(shared):
    folder = shared / "files" / "more"
    labels = tr.read(folder / "projector_vecs.tsv", labels=folder / "projector_meta.tsv").labels
    assert list(labels[:4]) == [",", '"', "the", "lorp0"]
    with pytest.raises(ValueError, match="if they are ids"):
        tr.read(folder / "repeated_ids.data")
