import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.datasets import load_digits, load_iris

import torchreduce as tr
from tests.support import assert_near, blobs, metric_stress, nonmetric_stress, numpy, quick, sammon_stress
from torchreduce.exceptions import CollapseWarning
from torchreduce.methods import METHODS
from torchreduce.ops.pairs import rough_isotonic

DIGITS = load_digits().data
STRESSES = {"metric_mds": metric_stress, "sammon": sammon_stress, "nonmetric_mds": nonmetric_stress}
FAMILY = ["classical_mds", *STRESSES]


@pytest.fixture
def problems(read, expected):
    return {
        "eurodist": (read("eurodist"), "precomputed", expected["eurodist"]),
        "swiss": (read("swiss"), "euclidean", expected["swiss"]["all_columns"]),
        "swiss5": (
            read("swiss").drop(columns="Fertility"),
            "euclidean",
            expected["swiss"]["without_fertility"],
        ),
        "dune": (read("dune"), "braycurtis", expected["dune"]),
        "iris": (read("iris").drop(142), "euclidean", expected["iris"]["without_duplicate"]),
    }


@pytest.mark.parametrize("name", ["eurodist", "dune"])
def test_classical_equals_cmdscale(name, problems, read, device):
    x, metric, answers = problems[name]
    answer, model = answers["classical"], tr.ClassicalMDS(metric=metric, device=device).fit(x)
    assert_near(model.eigenvalues_, answer["eigenvalues"], 1e-9)
    assert_near(model.goodness_of_fit_, [answer["gof_abs"], answer["gof_positive"]], 1e-9)
    assert (model.is_euclidean_, model.exact_dimensions_, (model.eigenvalues_ < 0).sum()) == (
        False,
        None,
        answer["n_negative"],
    )
    d = numpy(x if metric == "precomputed" else read("dune_bray"))
    centring = np.eye(len(d)) - 1 / len(d)
    values, vectors = np.linalg.eigh(centring @ d**2 @ centring / -2)
    wanted = (vectors * np.sqrt(np.abs(values)))[:, :-3:-1]
    wanted *= np.sign(wanted[np.abs(wanted).argmax(0), [0, 1]])
    assert_near(model.embedding_, wanted, 1e-9)
    assert name == "dune" or np.allclose(wanted, answer["coordinates"])
    model.set_params(add_constant=True).fit(x)
    assert model.is_euclidean_
    assert model.additive_constant_ == pytest.approx(answer["additive_constant"], rel=1e-9)
    assert_near(model.eigenvalues_[:2], answer["eigenvalues_top2_after_constant"], 1e-9)


@pytest.mark.parametrize("name", ["eurodist", "swiss", "swiss5", "dune", "iris"])
def test_defaults_reach_the_best_known_stress(name, problems, device):
    x, metric, answers = problems[name]
    d = squareform(x.to_numpy() if metric == "precomputed" else tr.dissimilarity(x, metric=metric))
    cases = (
        [(tr.MetricMDS(), metric_stress, answers["metric"]["stress1_best_known_pct"] / 100)]
        if "metric" in answers
        else []
    )
    cases += [(tr.Sammon(), sammon_stress, answers["sammon"]["best_known"])] if "sammon" in answers else []
    for ties in ("primary", "secondary") if "nonmetric" in answers else ():
        best = answers["nonmetric"][f"best_known_{ties}_pct"] / 100
        cases.append((tr.NonmetricMDS(ties=ties), lambda d, z, ties=ties: nonmetric_stress(d, z, ties), best))
    for model, stress, best in cases:
        recomputed = stress(d, model.set_params(metric=metric, device=device).fit_transform(x))
        assert recomputed == pytest.approx(best, rel=2e-3)
        assert float(model.stress_) == pytest.approx(recomputed, rel=1e-6)


def test_classical_equals_pca_by_either_route(device):
    x, new = blobs(), blobs(70)[60:]
    by_rows, by_matrix = (
        tr.ClassicalMDS(3, device=device).fit(x),
        tr.ClassicalMDS(3, "precomputed", device=device).fit(pdist(x)),
    )
    assert_near(np.abs(numpy(by_rows.embedding_)), np.abs(tr.PCA(3).fit_transform(x)), 1e-10)
    assert_near(by_matrix.eigenvalues_, by_rows.eigenvalues_, 1e-10)
    assert_near(by_matrix.transform(cdist(new, x)), by_rows.transform(new), 1e-10)
    assert by_rows.exact_dimensions_ == by_matrix.exact_dimensions_ == 5


def test_classical_from_landmarks_is_near_the_exact_map(device):
    exact, rough = (
        tr.ClassicalMDS(metric="manhattan", landmarks=m, device=device).fit_transform(DIGITS[:900])
        for m in ("auto", 400)
    )
    assert np.corrcoef(pdist(exact), pdist(rough))[0, 1] > 0.995


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize(
    "d", [np.array([3, 4, 5]) * 1e-6, np.array([30, 40, 50], np.uint8), np.array([30, 40, 50], np.int8)]
)
def test_a_triangle_is_drawn_exactly(name, d, device):
    assert_near(pdist(quick(name, metric="precomputed", device=device).fit_transform(squareform(d))), d, 1e-6)


@pytest.mark.parametrize("name", [*FAMILY, "tsne"])
def test_matrices_that_are_not_dissimilarities(name):
    d, model = squareform(pdist(blobs(12))), quick(name, metric="precomputed")
    faults = {
        "Negative": d - 9 * (d > 0),
        "symmetric": d + np.tri(12, k=-1),
        "correlations": np.corrcoef(blobs(12)),
        "square": d[:5],
    }
    for cause, matrix in faults.items():
        with pytest.raises(ValueError, match=cause):
            model.fit(matrix)
    assert np.isfinite(model.fit_transform(d * (1 + 1e-7 * np.tri(12)))).all()


def test_sammon_puts_twins_on_one_point_and_keeps_their_weight(device):
    x, model = load_iris().data, tr.Sammon(n_init=2, device=device)
    z = model.fit_transform(x)
    assert (z[101] == z[142]).all()
    assert float(model.stress_) == pytest.approx(sammon_stress(pdist(x), z))
    assert float(model.stress_) < 0.0041
    scaled = np.concatenate([x, 3.3 * x[:20]])  # twins to the cosine, but for rounding
    z = tr.Sammon(metric="cosine", n_init=1, device=device).fit_transform(scaled)
    np.testing.assert_array_equal(z[:20], z[150:])


def test_sammon_keeps_apart_rows_that_a_chain_of_zeros_links(read, device):
    d = read("animals_hamming")
    model = tr.Sammon(metric="precomputed", device=device)
    z = dict(zip(d.index, model.fit_transform(d), strict=True))
    assert np.linalg.norm(z["cow"] - z["chi"]) > 0.3 * d.loc["cow", "chi"]
    np.testing.assert_array_equal(model.transform(d), list(z.values()))


@pytest.mark.parametrize("ties", ["primary", "secondary"])
def test_nonmetric_improves_on_its_start_with_many_ties(ties, device):
    x, model = DIGITS[:1100], tr.NonmetricMDS(ties=ties, tol=1e-4, device=device)
    stress = nonmetric_stress(pdist(x), model.fit_transform(x), ties)
    assert stress < 0.85 * nonmetric_stress(pdist(x), tr.PCA().fit_transform(x), ties)
    assert float(model.stress_) == pytest.approx(stress, rel=1e-5)


def test_nonmetric_undoes_an_increasing_function_and_places_new_rows(device):
    points = np.random.default_rng(0).random((70, 2))
    d, model = (
        cdist(points, points[:60]) ** 3,
        tr.NonmetricMDS(metric="precomputed", n_init=1, device=device).fit(
            cdist(points[:60], points[:60]) ** 3
        ),
    )
    assert np.corrcoef(pdist(model.transform(d)), pdist(points))[0, 1] > 0.999


def test_a_collapse_is_reported(device):
    x = np.random.default_rng(0).normal(size=(40, 6)) + 100 * (np.arange(40) % 2)[:, None]
    with pytest.warns(CollapseWarning, match="groups"):
        assert tr.NonmetricMDS(device=device).fit(x).stress_ < 0.01


@pytest.mark.parametrize("name", STRESSES)
def test_missing_pairs_and_zero_weights_are_left_out(name, device):
    rng = np.random.default_rng(0)
    d = pdist(rng.random((40, 2)))
    lost, model = rng.random(len(d)) < 0.3, quick(name, metric="precomputed", device=device)
    for z in (
        model.fit_transform(np.where(lost, np.nan, d)),
        model.fit_transform(np.where(lost, 7, d), weights=~lost),
    ):
        assert np.corrcoef(pdist(z), d)[0, 1] > 0.999
    apart = squareform(d) + np.where(np.arange(40)[:, None] // 20 == np.arange(40) // 20, 0, np.nan)
    with pytest.raises(ValueError, match="links row 0 to row 20"):
        model.fit(apart)


@pytest.mark.parametrize("name", ["metric_mds", "nonmetric_mds"])
def test_weights_enter_the_stress(name, device):
    x, w = blobs(), np.random.default_rng(0).exponential(size=1770) ** 2
    model = quick(name, device=device)
    weighted = STRESSES[name](pdist(x), model.fit_transform(x, weights=w), w=w)
    assert float(model.stress_) == pytest.approx(weighted, rel=1e-6)
    assert weighted < 0.99 * STRESSES[name](pdist(x), model.fit_transform(x), w=w)


@pytest.mark.parametrize(("name", "power"), [("metric_mds", 0), ("sammon", 1)])
def test_a_new_row_goes_where_its_stress_is_least(name, power, device):
    model = quick(name, device=device)
    z = model.fit_transform(DIGITS[:100])
    for d, placed in zip(cdist(DIGITS[100:110], DIGITS[:100]), model.transform(DIGITS[100:110]), strict=True):

        def stress(y, d=d):
            return ((np.linalg.norm(z - y, axis=1) - d) ** 2 / d**power).sum()

        assert stress(placed) <= 1.001 * min(minimize(stress, start).fun for start in z[:8])


@pytest.mark.parametrize("name", STRESSES)
def test_a_sample_of_the_pairs_is_nearly_as_good_and_says_so(name, device):
    x = DIGITS + np.random.default_rng(0).random(DIGITS.shape)
    whole, sampled = (
        quick(name, n_init=1, tol=1e-5, max_pairs=pairs, device=device).fit(x) for pairs in ("auto", 900_000)
    )
    stress = STRESSES[name](pdist(x), numpy(sampled.embedding_))
    assert (whole.stress_is_estimate_, sampled.stress_is_estimate_) == (False, True)
    assert stress < 1.02 * float(whole.stress_)
    assert float(sampled.stress_) == pytest.approx(stress, rel=0.015)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("case", ["equal rows", "far blobs", "outlier"])
def test_hard_geometry_in_float32_gives_the_float64_result(name, case, device):
    x = DIGITS[:1040, 18:30]
    hard = {
        "equal rows": np.tile(x[:1], (300, 1)),
        "far blobs": x[:80] + 1e6 * np.eye(8, 12)[np.arange(80) % 8],
        "outlier": x[:1] + 1e6,
    }
    x = np.concatenate([x, hard[case]])
    settings = {} if name == "classical_mds" else {"n_init": 1, "tol": 1e-4}
    narrow, wide = (
        quick(name, device=device, **settings).fit_transform(x.astype(dtype))
        for dtype in (np.float32, np.float64)
    )
    assert np.isfinite(narrow).all()
    assert np.corrcoef(pdist(narrow[:1040]), pdist(wide[:1040]))[0, 1] > 0.98
    assert np.corrcoef(pdist(narrow[:1040]), pdist(x[:1040]))[0, 1] > (0.7 if case == "equal rows" else 0.15)


@pytest.mark.parametrize("ties", ["primary", "secondary"])
@pytest.mark.parametrize("levels", [2, 5, 1000])
def test_the_rough_nonmetric_stress_ends_where_the_exact_one_does(ties, levels, device, monkeypatch):
    x = np.floor(levels * np.random.default_rng(0).random((560, 4)) ** [1, 1, 3, 5])
    quickly = tr.NonmetricMDS(ties=ties, n_init=1, device=device).fit(x)
    monkeypatch.setattr(rough_isotonic, "KERNEL_PAIRS", 2**60)
    exactly = tr.NonmetricMDS(ties=ties, n_init=1, device=device).fit(x)
    assert quickly.stress_ == pytest.approx(
        nonmetric_stress(pdist(x), quickly.embedding_, ties), rel=1e-6, abs=1e-7
    )
    assert quickly.stress_ <= 1.001 * exactly.stress_ + 1e-4


@pytest.mark.parametrize("name", STRESSES)
def test_scouts_find_a_better_map_than_the_classical_start(name, device):
    x = DIGITS[:50]
    single, scouted = (METHODS[name](n_init=starts, device=device).fit(x).stress_ for starts in (1, "auto"))
    assert scouted < 0.975 * single
