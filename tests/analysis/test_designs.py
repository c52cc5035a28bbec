"""Tests of variables that come in patches, are measurements, or belong to subjects."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import torchreduce as tr
from tests.training.support import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def tables_of(folder):
    """The page's two tables of tests."""
    return [
        pd.read_html(folder / "report.html", match=word)[-1].set_index("variable")
        for word in ("pattern", "groups")
    ]


def test_a_variable_in_patches_is_seen_and_free_text_is_not_tested(device):
    rng, corner = np.random.default_rng(0), np.arange(400) % 4
    z = 10 * np.c_[corner % 2, corner // 2] + rng.normal(size=(400, 2))
    batch = np.isin(corner, [0, 3])
    frame = {
        "batch": batch.astype(str),
        "depth": batch + rng.normal(0, 0.1, 400),
        "noise": rng.normal(size=400),
        "coin": rng.choice(["a", "b"], 400, p=[0.9, 0.1]),
        "remark": [f"note {max(row, 5)}" for row in range(400)],
    }
    found = tr.analysis.fit_variables(z, frame, device=device)
    assert found.r2[["batch", "depth"]].max() < 0.01
    assert found.local_r2[:4].tolist() == pytest.approx([1, 0.96, 0, 0], abs=0.04)
    assert (found.local_p[:4] <= 0.01).tolist() == [True, True, False, False]
    assert found.loc["remark", ["r2", "local_r2"]].isna().all()


def test_a_run_reports_the_chemistry_of_the_blood_cells(shared, tmp_path):
    path = shared / "data" / "pbmc_batches.h5ad"
    run("experiment=single_cell", f"data.path={path}", "data.metadata=[chemistry]", f"run_dir={tmp_path}/run")
    found = tables_of(tmp_path / "run")[0].loc["chemistry"]
    assert (found.r2 > 0.4, found.p, found.pattern) == (True, 0.002, "patches")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_permanova_of_a_measurement_is_a_regression(metric, device):
    dose = np.random.default_rng(0).random(40).round(1)
    response = dose + np.random.default_rng(1).normal(0, 0.7, 40)
    found = tr.analysis.permanova(response[:, None], dose, metric=metric, permutations=9999, device=device)
    line = scipy.stats.linregress(dose, response)
    assert (found.r2, found.f) == pytest.approx((line.rvalue**2, (line.slope / line.stderr) ** 2))
    assert (found.p, found.groups) == (pytest.approx(line.pvalue, abs=0.02), None)
    assert tr.analysis.permanova(response[:, None], dose, categorical=True).groups == len(set(dose))


def test_permanova_of_dunes_soil_equals_vegans(read):
    found = tr.analysis.permanova(read("dune"), read("dune_env").A1, metric="braycurtis")
    assert (found.f, found.r2) == pytest.approx((3.6389, 0.16817), rel=1e-4)  # adonis2(dune ~ A1)


def test_whole_numbers_that_hardly_repeat_are_ambiguous():
    x, ages = np.random.default_rng(0).normal(size=(20, 3)), np.r_[20, 20, np.arange(30, 48)]
    with pytest.raises(ValueError, match=r"categorical=False .* categorical=True"):
        tr.analysis.permanova(x, ages)
    assert tr.analysis.permanova(x, ages, categorical=False).groups is None


def repeated_measures(seed):
    """Twelve subjects that differ, each measured from 4 to 15 times, in two arms that do nothing."""
    rng, subject = np.random.default_rng(seed), np.arange(12).repeat(np.arange(4, 16))
    x = rng.normal(size=(12, 4))[subject] + rng.normal(0, 0.5, (len(subject), 4))
    return x, subject, rng.permutation(12)[subject] % 2, rng.random(12)[subject]


def test_sham_arms_are_not_significant_when_subjects_are_permuted_whole():
    free, whole = [], []
    for x, subject, arm, dose in map(repeated_measures, range(30)):
        for results, subjects in ((free, None), (whole, subject)):
            options = {"subjects": subjects, "permutations": 99}
            fits = tr.analysis.fit_variables(x[:, :2], {"arm": arm.astype(str), "dose": dose}, **options)
            tests = [
                tr.analysis.permanova(x, values, metric=metric, **options)
                for values in (arm, dose)
                for metric in ("euclidean", "manhattan")
            ]
            results.append(
                [*fits.p, *fits.local_p, *(test.p for test in tests), *fits.r2, *(test.r2 for test in tests)]
            )
    free, whole = np.array(free), np.array(whole)
    assert (free[:, :8] <= 0.05).mean(0).min() > 0.5
    assert (whole[:, :8] <= 0.05).mean(0).max() < 0.2
    np.testing.assert_allclose(whole[:, 8:], free[:, 8:])


def test_a_real_effect_survives_and_a_subject_in_two_groups_is_refused(device):
    x, subject, arm, _ = repeated_measures(0)
    assert tr.analysis.permanova(x + 4 * arm[:, None], arm, subjects=subject, device=device).p < 0.01
    with pytest.raises(ValueError, match="differs within the subject"):
        tr.analysis.permanova(x, np.arange(len(x)) % 2, subjects=subject)


def test_a_run_finds_the_subjects(tmp_path):
    x, subject, arm, dose = repeated_measures(0)
    described = {
        "subject": subject,
        "arm": np.array(["a", "b"])[arm],
        "dose": dose,
        "visit": np.arange(len(x)) % 2,
    }
    pd.DataFrame(x).add_prefix("x").assign(**described).to_csv(tmp_path / "t.csv", index=False)
    words = (
        "data=file",
        f"data.path={tmp_path}/t.csv",
        "data.labels=arm",
        "data.metadata=[subject,dose,visit]",
    )
    run(*words, "method=pca", f"run_dir={tmp_path}/run")
    variables, groups = tables_of(tmp_path / "run")
    assert variables.subjects.dropna().to_dict() == {"arm": "subject", "dose": "subject"}
    assert groups.p["arm"] == pytest.approx(tr.analysis.permanova(x, arm, subjects=subject).p, abs=1e-3)
    assert tr.analysis.permanova(x, arm).p < 0.01 < 0.05 < groups.p["arm"]
