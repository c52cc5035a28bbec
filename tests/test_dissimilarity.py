import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist, pdist, squareform

import torchreduce as tr
from tests.support import assert_near, blobs, numpy, quick
from tests.training.support import embedding, run
from torchreduce.dissimilarities import numeric_blocks
from torchreduce.dissimilarities.coding import EUCLIDEAN, METRICS

R_CASES = [
    ("usarrests", "weighted_euclidean_sd", "euclidean_sd"),
    ("usarrests", "weighted_euclidean_range", "euclidean_range"),
    *(
        ("flower", f"gower_{kind}", "gower")
        for kind in ("symmetric", "tubers_asymmetric", "all_asymmetric", "missing")
    ),
    ("flower", "simple_matching", "matching"),
    *(("animals", metric, metric) for metric in ("hamming", "jaccard", "czekanowski")),
    ("dune", "bray", "braycurtis"),
    ("dune", "presence_jaccard", "jaccard"),
    ("dune", "presence_czekanowski", "czekanowski"),
]


def gower(columns, **options):
    return tr.dissimilarity(pd.DataFrame(columns), metric="gower", **options)


def counts(seed=0, n=45):
    return np.random.default_rng(seed).poisson(1.2, (n, 12)).astype(float)


@pytest.mark.parametrize(("name", "key", "metric"), R_CASES)
def test_rs_answers(name, key, metric, read, expected, device):
    answer = expected[name][key]
    table = read(answer.get("input", name).removesuffix(".csv"))
    d = numpy(
        tr.dissimilarity(
            table[answer.get("columns", table.columns)],
            metric=metric,
            types=answer.get("types"),
            device=device,
        )
    )
    i, j = np.triu_indices(len(d), 1)
    summary = [
        d[i, j].sum(),
        (d[i, j] ** 2).sum(),
        d.max(),
        (d[i, j] == 0).sum(),
        d[i, j] @ ((i + 2 * j) % 7 + 1),
    ]
    np.testing.assert_allclose(
        summary, [answer[figure] for figure in ("sum", "sum_sq", "max", "n_zero", "checksum")], rtol=1e-9
    )
    if "matrix" in answer:
        np.testing.assert_allclose(d, read(answer["matrix"].removesuffix(".csv")), atol=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("manhattan", "cityblock"),
        ("matching", "hamming"),
        ("czekanowski", "dice"),
        ("euclidean_sd", "seuclidean"),
    ]
    + [(name, name) for name in ("euclidean", "cosine", "correlation", "braycurtis", "hamming", "jaccard")],
)
def test_scipys_answers_between_two_tables(ours, theirs, device):
    x, y = counts(0), counts(1, 7)
    given = (x > 0, y > 0) if ours in ("jaccard", "czekanowski") else (x, y)
    assert_near(tr.dissimilarity(x, y, ours, device=device), cdist(*given, theirs), 1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(3))
def test_symmetry_and_range(metric, seed, device):
    x = torch.from_numpy(counts(seed)).float().to(device)
    d = tr.dissimilarity(x, metric=metric)
    assert (d.dtype, d.device) == (x.dtype, x.device)
    assert torch.equal(d, d.T)
    assert not d.diagonal().any()
    assert d.min() >= 0
    assert d.max() <= (np.inf if metric in (*EUCLIDEAN, "manhattan") else 2 if metric[0:2] == "co" else 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", ["classical_mds", "metric_mds", "sammon", "nonmetric_mds", "tsne"])
def test_every_metric_serves_every_method_as_its_matrix_does(name, metric, device):
    x = counts()
    d, new = tr.dissimilarity(x, metric=metric), np.minimum(x[:5], x[5:10])  # within the ranges
    start = np.random.default_rng(0).normal(size=(45, 2))
    settings = {"tsne": {"perplexity": 15, "early_iter": 0, "max_iter": 3, "init": start}}.get(name, {})
    direct, ready = (quick(name, metric=m, device=device, **settings) for m in (metric, "precomputed"))
    z = direct.fit_transform(x)
    assert_near(ready.fit_transform(d[np.triu_indices(45, 1)]), z, 2e-3)
    assert_near(ready.transform(d[7:9]), z[7:9], 2e-3)
    if metric not in ("euclidean_sd", "chisquare") and name != "tsne":  # their scales change; t-SNE ties
        assert_near(ready.transform(tr.dissimilarity(new, x, metric)), direct.transform(new), 5e-3)
    assert np.isfinite(direct.transform(new)).all()


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_rows_far_from_the_origin(precision, device):
    x = (10_000 + torch.arange(30.0, device=device))[[*range(30), 0], None]
    torch.set_float32_matmul_precision(precision)
    try:
        plain, traced = tr.dissimilarity(x), tr.dissimilarity(x.requires_grad_())
    finally:
        torch.set_float32_matmul_precision("highest")
    traced.sum().backward()
    assert torch.equal(plain, (x - x.T).abs())
    assert torch.equal(traced, plain)
    assert x.grad.isfinite().all()


def test_gower_by_hand():
    assert_near(gower({"x": [-4, -2, 0]})[0], [0, 0.5, 1], 1e-12)
    assert_near(gower({"x": 1.7e9 + np.array([0, 10, 60])})[0], [0, 1 / 6, 1], 1e-12)
    assert_near(gower({"x": [1, np.nan, 4], "c": ["a", "a", "b"]})[1], [0, 0, 1], 1e-12)
    assert_near(tr.dissimilarity([[0], [1]], [[2], [10]], "gower"), [[0.2, 1], [0.1, 0.9]], 1e-12)
    assert_near(gower({"c": ["None", "a", "None", None], "x": [5, 5, 5, 5]})[0], [0, 0.5, 0, 0], 1e-12)
    assert_near(
        gower({"day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05"])})[0], [0, 0.25, 1], 1e-12
    )


def test_gower_infers_types_from_pandas():
    columns = {
        "size": pd.Categorical(["s", "l", "m"], ["xs", "s", "m", "l"], ordered=True),
        "kind": pd.Categorical([3, 1, 2]),
        "count": pd.array([1, None, 5], dtype="Int64"),
        "flag": pd.array([False, True, False], dtype="boolean"),
        "plain": [0, 10, 5],
    }
    assert_near(gower(columns)[0], [0, 1, (0.5 + 1 + 1 + 0.5) / 4], 1e-12)
    assert_near(gower(columns, types={"flag": "symmetric_binary"})[0, 2], 3 / 5, 1e-12)
    assert_near(gower({"size": ["s", "l", "m"]}, types={"size": ["s", "m", "l"]})[0], [0, 1, 0.5], 1e-12)


def test_a_pair_with_no_column_in_common():
    frame = pd.DataFrame({"a": [1, np.nan, 3, 4, 9], "b": [np.nan, 2, 5, 7, 3]})
    assert np.isnan(tr.dissimilarity(frame, metric="gower")).sum() == 2
    with pytest.raises(ValueError, match="rows 0 and 1"):
        tr.ClassicalMDS(metric="gower").fit(frame)
    for name in ("metric_mds", "tsne"):
        assert np.isfinite(quick(name, metric="gower").fit_transform(frame)).all()


def test_ranges_and_levels_are_learned_once(tmp_path):
    frame = pd.DataFrame({"x": blobs()[:, 0], "y": blobs()[:, 1], "site": list("abc") * 20})
    tr.ClassicalMDS(metric="gower").fit(frame).save(tmp_path / "model.pt")
    model, new = (
        tr.load(tmp_path / "model.pt"),
        pd.DataFrame({"x": [3.0, 900], "y": [4.0, 1], "site": ["c", "new"]}),
    )
    assert_near(model.transform(new)[:1], model.transform(new[:1]), 1e-12)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        ([[1, 2], [0, 0]], {"metric": "cosine"}, "Row 1 is all zeros"),
        ([[1, 2], [3, 3]], {"metric": "correlation"}, "Row 1 is constant"),
        ([[1, -2], [3, 3]], {"metric": "braycurtis"}, "-2 at row 0, column 1"),
        ([[1, 2], [3, np.inf]], {"metric": "gower"}, "inf at row 1, column 1"),
        ([[1], [2]], {"metric": "gower", "types": {"age": "numeric"}}, "'age'"),
        ([[1], [2]], {"metric": "gower", "types": {0: "asymmetric_binary"}}, "2 at row 1"),
        ([["a"], ["b"]], {"metric": "gower", "types": {0: "ordinal"}}, "order"),
        ([[1], [2]], {"types": {0: "numeric"}}, "gower"),
        ([[1], [2]], {"metric": "euclidian"}, "one of 'euclidean'"),
    ],
)
def test_bad_input(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        tr.dissimilarity(x, **options)


CODES = pd.DataFrame({"stage": ["1", "2", "4+", "01x"] * 3, "size": np.arange(12.0) ** 2})


@pytest.mark.parametrize("types", [None, {"stage": ["1", "2", "01x", "4+"]}])
def test_codes_match_their_levels_whatever_type_they_are_read_as(types):
    model, digits = tr.ClassicalMDS(metric="gower", types=types).fit(CODES), CODES.iloc[[0, 1, 4]]
    for kind in (int, float):
        numbers = digits.astype({"stage": kind})
        np.testing.assert_array_equal(model.transform(numbers), model.transform(digits))
        assert numpy(tr.dissimilarity(CODES, numbers, "gower", types))[4, 2] == 0


def test_a_new_file_is_read_by_the_fitted_types(tmp_path):
    frame = CODES.assign(seen=["true", "false", "maybe"] * 4, grade=["01", "1", "-", "x"] * 3)
    frame.to_csv(tmp_path / "old.csv")
    frame.iloc[[0, 1, 4]].to_csv(tmp_path / "new.csv")
    words = ["method=classical_mds", "method.metric=gower", "data.categorical=[stage,grade]"]
    run("data=file", f"data.path={tmp_path}/old.csv", *words, f"run_dir={tmp_path}/fit")
    words = ["task=apply", f"model={tmp_path}/fit/model.pt"]
    run("data=file", f"data.path={tmp_path}/new.csv", *words, f"run_dir={tmp_path}/new")
    np.testing.assert_array_equal(embedding(tmp_path / "new"), embedding(tmp_path / "fit")[[0, 1, 4]])


def test_a_level_never_seen_gets_a_warning():
    with pytest.warns(UserWarning, match="Column 'stage' holds '3', which the fit never saw"):
        tr.ClassicalMDS(metric="gower").fit(CODES).transform(CODES[:1].assign(stage="3"))


@pytest.mark.parametrize("metric", ["hellinger", "chisquare", "aitchison"])
def test_shares_of_dune_equal_vegans(metric, read, shared, device):
    wanted = json.loads((shared / "data" / "dune_expected.json").read_text())["first_row_to_next_five"][
        metric
    ]
    d = tr.dissimilarity(read("dune"), metric=metric, device=device)
    np.testing.assert_allclose(numpy(d)[0, 1:6], wanted, rtol=0, atol=1e-8)


@pytest.mark.parametrize("metric", ["hellinger", "chisquare", "aitchison"])
def test_shares_ignore_a_rows_total_and_map_new_rows(metric, tmp_path):
    x = blobs(30)
    model = tr.ClassicalMDS(5 - (metric != "hellinger"), metric).fit(x)
    model.save(tmp_path / "model.pt")
    assert_near(tr.dissimilarity(model.embedding_), tr.dissimilarity(x, metric=metric), 1e-9)
    assert_near(
        tr.load(tmp_path / "model.pt").transform(x * np.arange(1, 31)[:, None]), model.embedding_, 1e-9
    )


@pytest.mark.parametrize("name", ["classical_mds", "metric_mds", "tsne", "parametric"])
def test_a_function_serves_as_the_metric(name, tmp_path):
    def blocks(a, b):
        return torch.cdist(a, b, p=1)

    x = blobs() + np.random.default_rng(0).random((60, 5))
    model, ours = quick(name, metric=blocks).fit(x), quick(name, metric="manhattan").fit(x)
    assert_near(tr.dissimilarity(x[:3], x, blocks), tr.dissimilarity(x[:3], x, "manhattan"), 1e-12)
    assert_near(model.transform(x + 0.1), ours.transform(x + 0.1), 1e-3)
    model.save(tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"load\(path, metric=\.\.\.\)"):
        tr.load(tmp_path / "model.pt")
    assert_near(
        tr.load(tmp_path / "model.pt", metric=blocks).transform(x + 0.1), model.transform(x + 0.1), 1e-12
    )
    with pytest.raises(ValueError, match="a value for each pair"):
        quick(name, metric=lambda a, b: (a.sum() - b.sum()).abs()).fit(x)


@pytest.mark.parametrize("metric", ["gower", "hamming", "matching"])
def test_columns_in_blocks_are_read_as_they_are_singly(metric, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "holed": np.where(rng.random(40) < 0.2, np.nan, rng.integers(5, size=40)),
            "binary": rng.integers(2, size=40),
            "holed binary": np.where(rng.random(40) < 0.2, np.nan, rng.integers(2, size=40)),
            "constant": np.full(40, 2.5, np.float32),
            "small": rng.integers(-3, 3, size=40, dtype=np.int8),
            "huge": 2**60 + rng.integers(3, size=40) * 2**10,
        }
    )
    in_blocks = tr.dissimilarity(frame[:15], frame[15:], metric)
    monkeypatch.setattr(numeric_blocks, "blocks_of", lambda frame: ())
    np.testing.assert_array_equal(in_blocks, tr.dissimilarity(frame[:15], frame[15:], metric))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_aitchison_of_shares_with_zeros_is_that_of_their_counts(form):
    counts = np.random.default_rng(0).multinomial(500, 0.5 ** np.arange(1, 13), 20)
    logs = np.log(counts + 1)
    wanted = squareform(pdist(logs - logs.mean(1, keepdims=True)))
    for table in (counts, counts / 500, counts / 5):
        assert_near(tr.dissimilarity(form(table), metric="aitchison"), wanted, 1e-9)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64"])
def test_whole_numbers_are_compared_as_their_levels_would_be(dtype):
    x = np.random.default_rng(0).integers(-2, 9, (90, 150)).astype(dtype)
    found, wanted = (tr.dissimilarity(given, metric="hamming") for given in (x, pd.DataFrame(x)))
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert_near(found, (x[:, None] != x).mean(2), 1e-6)
