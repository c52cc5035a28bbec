"""Features, variables, groups and alignment, against vegan and against their definitions."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.spatial
import scipy.stats
import torch

import torchreduce as tr
from tests.support import blobs

RNG = np.random.default_rng(0)
FACTORS = ["Moisture", "Management", "Use", "Manure"]


@pytest.fixture
def dune(read, shared):
    wanted, cover = json.loads((shared / "data" / "dune_expected.json").read_text()), read("dune")
    return cover, read("dune_env").iloc[::-1], pd.DataFrame(wanted["pcoa"], cover.index), wanted


def test_feature_scores_equal_vegans(dune):
    cover, _, z, wanted = dune
    answer = pd.DataFrame(wanted["weighted_averages"], ["z1", "z2"]).T
    for found in (
        tr.analysis.feature_scores(cover, z.iloc[::-1]),
        tr.analysis.feature_scores(scipy.sparse.csr_array(cover), z, features=cover.columns),
    ):
        pd.testing.assert_frame_equal(found, answer, check_names=False, rtol=0, atol=1e-8)
    with pytest.raises(ValueError, match="Negative values"):
        tr.analysis.feature_scores(-cover, z)


def test_fit_variables_equals_vegans(dune, device):
    _, sites, z, wanted = dune
    found = tr.analysis.fit_variables(z, sites, categorical=FACTORS, permutations=19_999, device=device)
    np.testing.assert_allclose(
        found.loc["A1", ["z1", "z2", "r2"]], wanted["vectors"]["A1"], rtol=0, atol=1e-8
    )
    assert found.r2[FACTORS].to_dict() == pytest.approx(wanted["factors"], abs=1e-8)
    # From vegan 2.7 with 99,999 permutations.
    np.testing.assert_allclose(
        found.p[["A1", *FACTORS]], [0.01183, 0.00027, 0.00307, 0.15855, 0.01084], rtol=0.06, atol=0.002
    )


@pytest.mark.parametrize("is_ready", [False, True])
def test_permanova_equals_vegans(is_ready, dune, read, device):
    cover, sites, _, wanted = dune
    x, metric = (read("dune_bray"), "precomputed") if is_ready else (cover, "braycurtis")
    found = tr.analysis.permanova(x, sites.Management, metric=metric, permutations=9999, device=device)
    assert (found.f, found.r2) == pytest.approx(
        (wanted["permanova"]["f"], wanted["permanova"]["r2"]), abs=1e-8
    )
    assert found.p == pytest.approx(wanted["permanova"]["p_9999"], abs=0.0025)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_permanova_of_one_column_is_anova_with_the_exact_p(metric, device):
    x, groups = np.array([[1.0], [2], [4], [3], [5], [6], [9], [99]]), [*"aaabbbb", None]
    found = tr.analysis.permanova(1e9 + x, groups, metric=metric, permutations=19_999, device=device)
    assert (found.f, found.rows) == pytest.approx((scipy.stats.f_oneway(x[:3, 0], x[3:7, 0])[0], 7))
    gaps = [abs(np.mean(some) - x[:7].mean()) for some in itertools.combinations(x[:7, 0], 3)]
    assert found.p == pytest.approx(np.mean(np.array(gaps) >= gaps[0] - 1e-9), abs=0.01)


def test_variables_with_gaps_or_nothing_to_test():
    z = RNG.normal(size=(40, 2))
    frame = pd.DataFrame({"up": z[:, 1], "same": 1.0, "id": [f"r{i}" for i in range(40)], "none": np.nan})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(z[:, 0], "D")
    frame.loc[:4, ["up", "day"]] = None
    found = tr.analysis.fit_variables(z, frame)
    np.testing.assert_allclose(
        found.loc[["up", "day"], :"rows"], [[1, 0.001, 0, 1, 35], [1, 0.001, 1, 0, 35]], atol=1e-6
    )
    assert found.loc[["same", "id", "none"], ["r2", "p"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tr.analysis.permanova(x, ["a"] * 60), "two or more groups"),
        (lambda x: tr.analysis.permanova(0 * x, np.arange(60) % 2), "rows are equal"),
        (lambda x: tr.analysis.permanova(x, np.arange(59) % 2), "59 labels for 60"),
        (lambda x: tr.analysis.fit_variables(x, {"a": x[1:, 0]}), "59 rows"),
        (lambda x: tr.analysis.fit_variables(x, {"a": x[:, 0]}, categorical=["b"]), "names 'b'"),
        (lambda x: tr.analysis.markers(x, ["a"] * 60), "two groups"),
        (lambda x: tr.analysis.align(x[:, :2], x), "no more columns"),
        (lambda x: tr.analysis.align(0 * x, x), "one point"),
    ],
)
def test_what_cannot_be_analysed_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(blobs())


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_markers(form):
    groups, x = np.array(["k10", "k2", None] * 20), RNG.poisson(1, (60, 5)).astype(float)
    x[:, 3] += 5 * (groups == "k2")
    x[:, 4] = 0
    table = tr.analysis.markers(form(x), groups, features=list("abcde"))
    inside, outside = x[1::3, 3], x[::3, 3]
    score = (inside.mean() - outside.mean()) / np.r_[inside, outside].std()
    assert table.iloc[0].tolist()[:2] == ["k2", "d"]
    assert table.iloc[0].tolist()[2:] == pytest.approx(
        [score, inside.mean(), outside.mean(), 1, (outside > 0).mean()]
    )
    assert table.score[table.feature == "e"].tolist() == [0, 0]


def test_align_undoes_a_turn_a_mirror_a_shift_and_a_scale():
    reference, turn = (
        pd.DataFrame(blobs(60, 2), [f"s{i}" for i in range(60)]),
        np.array([[0.6, 0.8], [0.8, -0.6]]),
    )
    z = (3 * reference @ turn + 7).iloc[::-1]
    pd.testing.assert_frame_equal(tr.analysis.align(z, reference), reference.iloc[::-1])
    kept = tr.analysis.align(torch.tensor(z.to_numpy()[::-1].copy()), reference, scale=False)
    np.testing.assert_allclose(kept - kept.mean(0), 3 * (reference - reference.mean()), atol=1e-9)
    noisy = reference + RNG.normal(size=(60, 2))
    assert tr.analysis.disparity(noisy, reference) == pytest.approx(
        scipy.spatial.procrustes(reference, noisy)[2]
    )


def test_point_recall_finds_the_misplaced_row(device):
    x = RNG.normal(size=(200, 2))
    z = x.copy()
    z[x[:, 0].argmax()] = x[x[:, 0].argmin()] - 1
    kept = tr.analysis.point_recall(x, z, device=device)
    assert (kept.argmin(), kept.min()) == (x[:, 0].argmax(), 0)
    assert kept.mean() == pytest.approx(tr.analysis.quality(x, z, device=device)["neighbour_recall"])
