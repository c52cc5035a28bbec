"""The verdict on maps whose truth is known."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris, make_blobs

import torchreduce as tr
from benchmarks import known_shapes
from tests.training.support import run
from torchreduce.data.images import MNISTSample
from torchreduce.report.verdict import IN_PART, NOT, TRUSTED, verdict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLAIMS = {"labels": "its label", "islands": "are apart", "gaps": "lengths of the gaps", "sizes": "sizes of"}


def trust_in(x, z, labels=None, **options):
    findings = verdict(tr.analysis.quality(x, z, labels, **options))
    return {claim: trust for trust, words in findings for claim, sign in CLAIMS.items() if sign in words}


def claims_on(page):
    return re.findall(r"<strong>([^<]*)</strong> ([^<]*)</li>", page)


def noise_is_trusted(kind, n, p, share, seed):
    rng = np.random.default_rng(seed)
    x, labels = rng.normal(size=(n, p)), (rng.random(n) < share).astype(int)
    model = kind(random_state=seed)
    found = trust_in(x, model.fit_transform(x, labels), labels, model=model)
    return {found.get("labels", NOT), found.get("islands", NOT)} != {NOT}


def supervised(**params):
    return tr.UMAP(supervised=True, **params)


@pytest.mark.slow
def test_noise_is_hardly_ever_trusted_even_in_part():
    kinds, sizes = (
        [tr.PCA, tr.TSNE, tr.UMAP, tr.PaCMAP, supervised],
        [(40, 5), (100, 3), (150, 50), (300, 10), (500, 20)],
    )
    runs = itertools.product(kinds, sizes, [0.5, 0.3, 0.15, 0.06], range(2))
    trusted = [noise_is_trusted(kind, *size, share, seed) for seed, (kind, size, share, _) in enumerate(runs)]
    assert len(trusted) == 200
    assert sum(trusted) <= 10


@pytest.mark.parametrize(("kind", "share"), [(tr.PCA, 0.06), (supervised, 0.5)])
def test_neither_a_common_label_nor_a_taught_one_earns_trust(kind, share):
    assert not noise_is_trusted(kind, 400, 10, share, 0)


@pytest.mark.parametrize("kind", [tr.TSNE, tr.UMAP, tr.PaCMAP, supervised])
def test_the_digits_and_separate_blobs_are_trusted(kind):
    for x, labels in (load_digits(return_X_y=True), make_blobs([300, 60, 20], 10, random_state=0)):
        model = kind()
        found = trust_in(x, model.fit_transform(x, labels), labels, model=model)
        assert found["labels"] == TRUSTED
        # A supervised map also parts the digits that touch.
        assert found["islands"] in (TRUSTED, IN_PART)[: 1 + (kind is supervised)]


@pytest.mark.parametrize("kind", [tr.TSNE, tr.UMAP])
def test_the_digits_of_the_default_run_are_trusted(kind):
    table = MNISTSample().read()
    found = trust_in(table.values, kind().fit_transform(tr.PCA(50).fit_transform(table.values)), table.labels)
    assert found["labels"] == found["islands"] == TRUSTED


def test_new_rows_of_a_supervised_map_are_scored_as_they_stand():
    x, labels = load_digits(return_X_y=True)
    model = supervised().fit(x[:300], labels[:300])
    assert "rows_held_out" in tr.analysis.quality(x[:300], model.embedding_, labels[:300], model=model)
    assert "rows_voted_on" in tr.analysis.quality(
        x[300:500], model.transform(x[300:500]), labels[300:500], model=model
    )


@pytest.mark.parametrize("cluster", ["kmeans", "hdbscan"])
def test_a_supervised_run_on_noise_claims_nothing(cluster, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x").assign(kind=rng.choice(["a", "b"], 400))
    frame.assign(site=frame.kind.where(rng.random(400) < 0.9, "c")).to_csv(tmp_path / "t.csv", index=False)
    words = "data=file", f"data.path={tmp_path}/t.csv", "data.labels=kind", "data.metadata=[site]"
    scores = run(
        *words,
        "method=umap",
        "method.supervised=true",
        f"cluster.method={cluster}",
        f"run_dir={tmp_path}/run",
    )
    assert scores["knn_accuracy"] < 0.6
    assert scores["ari"] < 0.1
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert TRUSTED not in dict(claims_on(page))
    assert pd.read_html(tmp_path / "run" / "report.html", match="pattern")[0].p.min() > 0.01


@pytest.mark.parametrize("shape", ["loop", "roll"])
def test_islands_cut_from_one_piece_are_not_trusted(shape):
    x, along = known_shapes.SHAPES[shape](2000, 0)
    piece, place = np.divmod(8 * along.argsort().argsort() / 2000, 1)
    z = np.c_[place + 3 * (piece % 3), 3 * (piece // 3) + (x[:, 1] / 21 if shape == "roll" else 0)]
    scores = tr.analysis.quality(x, z)
    assert (scores["islands"], scores["separate_groups"], trust_in(x, z)["islands"]) == (8, 1, NOT)


def test_gaps_and_sizes_are_judged_by_their_proportions_and_not_their_ranks():
    cluster, noise = np.arange(600) % 3, np.random.default_rng(0).normal(size=(600, 2))

    def drawn(centres, sizes):
        return np.array(centres)[cluster, None] * [1, 0] + np.array(sizes)[cluster, None] * noise

    x = drawn([0, 100, 300], [0.3, 3, 10])
    for z, gaps, sizes in [
        (5 * x[:, ::-1], TRUSTED, TRUSTED),
        (drawn([0, 100, 300], [3, 3.1, 3.2]), TRUSTED, NOT),
        (drawn([0, 140, 290], [0.3, 3, 10]), IN_PART, TRUSTED),
        (drawn([0, 150, 290], [3, 3, 3]), NOT, NOT),
    ]:
        assert tr.analysis.quality(x, z)["distance_correlation"] > 0.8
        assert trust_in(x, z) == {"islands": TRUSTED, "gaps": gaps, "sizes": sizes}


def test_long_distances_are_judged_where_there_are_no_islands():
    x = np.random.default_rng(0).random((500, 2))
    assert [trust_in(x, z)["gaps"] for z in (x, x * [1, 0.2])] == [TRUSTED, NOT]


def survey(items=25):
    rng = np.random.default_rng(0)
    return (
        pd.DataFrame(rng.integers(1, 7, (300, items))).add_prefix("q").assign(age=rng.integers(18, 70, 300))
    )


@pytest.mark.parametrize(
    ("model", "x", "is_named"),
    [
        (tr.PCA(), survey(), True),
        (tr.PCA(), survey(200), True),
        (tr.UMAP(metric="manhattan"), survey(), True),
        (tr.PCA(standardize=True), survey(), False),
        (tr.PCA(whiten=True), survey().drop(columns="age"), False),
        (tr.UMAP(metric="gower"), survey(), False),
        (tr.PCA(), load_iris(as_frame=True).data, False),
    ],
)
def test_a_column_that_makes_the_whole_map_is_named(model, x, is_named):
    claims = claims_on(tr.explore(model.fit_transform(x), data=x, model=model).html)
    assert ("anything but" in claims[0][1]) == is_named
    if is_named:
        assert re.search("age.*standardize", claims[0][1])
        assert TRUSTED not in dict(claims)


def test_a_run_names_age_in_the_questionnaire(shared, tmp_path, capsys):
    words = "method=pca", "data=file", f"data.path={shared}/data/bfi.csv", "preprocess.impute=mean"
    run(*words, f"run_dir={tmp_path}/raw")
    assert "anything but 'age'" in capsys.readouterr().out
    assert "age" in claims_on((tmp_path / "raw" / "report.html").read_text(encoding="utf-8"))[0][1]
    run(*words, "preprocess.standardize=true", f"run_dir={tmp_path}/scaled")
    assert "anything but" not in capsys.readouterr().out


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", "braycurtis"])
@pytest.mark.parametrize("width", [3, 20])
def test_a_table_is_a_perfect_map_of_itself(metric, width):
    x = np.random.default_rng(0).lognormal(size=(200, width))
    scores = tr.analysis.quality(x, x.copy(), metric=metric)
    assert [scores[name] for name in ("neighbour_recall", "distance_correlation")] == pytest.approx([1, 1])
    assert tr.analysis.point_recall(x, x.copy(), metric=metric).min() == 1


def test_a_wide_map_that_was_drawn_by_plain_distance_is_read_so():
    x = np.random.default_rng(0).lognormal(size=(200, 20))
    model = tr.MetricMDS(6, "cosine", n_init=1).fit(x)
    found, wanted = (
        tr.analysis.quality(x, model.embedding_, **how) for how in ({"metric": "cosine"}, {"model": model})
    )
    assert found == pytest.approx(wanted)
