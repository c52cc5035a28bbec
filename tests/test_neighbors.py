"""The neighbour graph, and passing it to the methods."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

import torchreduce as tr
from tests.support import GRAPH_METHODS, assert_near, blobs, quick, recall
from torchreduce.dissimilarities.coding import METRICS
from torchreduce.ops.search.partition import PartitionedIndex

every_graph_method = pytest.mark.parametrize("name", GRAPH_METHODS)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_every_metric_gives_the_nearest_rows(metric, form, device):
    x = np.random.default_rng(0).poisson(0.8, (90, 25)).astype(float) + (metric == "aitchison")
    graph, d = tr.neighbors(form(x), 7, metric, device=device), tr.dissimilarity(x, metric=metric)
    np.fill_diagonal(d, np.inf)
    assert graph.recall == 1
    assert_near(graph.distances, np.sort(d)[:, :7], 1e-6)
    assert_near(graph.distances, np.take_along_axis(d, graph.indices, 1), 1e-6)


def true_recall(x, graph):
    rows = np.arange(0, len(x), 13)
    farthest = np.sort(cdist(x[rows], x))[:, graph.indices.shape[1], None]
    return (np.linalg.norm(x[rows, None] - x[graph.indices[rows]], axis=2) <= farthest * (1 + 1e-6)).mean()


@pytest.mark.parametrize("kind", ["clustered", "uniform", "heavy tails"])
def test_the_recall_is_measured_and_met(kind):
    rng = np.random.default_rng(0)
    x = {
        "clustered": rng.normal(size=(20_000, 40)) / np.arange(1, 41) ** 0.7
        + 3 * rng.random((9, 40))[np.arange(20_000) % 9],
        "uniform": rng.random((20_000, 14)),
        "heavy tails": rng.standard_t(2, (20_000, 40)),
    }[kind].astype(np.float32)
    graph = tr.neighbors(x, 15, device="cpu")
    assert graph.recall >= 0.95
    assert true_recall(x, graph) == pytest.approx(graph.recall, abs=0.015)
    assert graph.recall < 1 or kind != "uniform"
    assert true_recall(x, tr.neighbors(x, 15, exact=True, device="cpu")) == 1


def test_the_outermost_rows_get_their_neighbours_too():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(30_000, 14)) / rng.gamma(2, size=(30_000, 1))).astype(np.float32)
    graph, outer = tr.neighbors(x, 15, device="cpu"), np.linalg.norm(x, axis=1).argsort()[-200:]
    is_true = graph.distances[outer] <= np.sort(cdist(x[outer], x))[:, 15, None] * (1 + 1e-5)
    assert graph.recall < 1
    assert is_true.mean() >= 0.98
    assert is_true.any(1).all()


def test_a_search_that_falls_short_is_repeated_with_more_effort(monkeypatch):
    monkeypatch.setattr(PartitionedIndex, "probe_radius_for", lambda *_: 0.05)
    x = np.random.default_rng(0).random((10_000, 14))
    assert true_recall(x, tr.neighbors(x, 10, device="cpu")) > 0.94


@pytest.mark.filterwarnings("ignore::UserWarning")
@every_graph_method
def test_a_sparse_table_too_wide_to_be_dense(name):
    x = scipy.sparse.random_array((300, 200_000), density=2e-4, rng=0, format="csr")
    model = quick(name, metric="cosine").fit(x)
    assert sum(part.nbytes for part in model.state_dict().values() if torch.is_tensor(part)) < 1e6
    np.testing.assert_array_equal(model.transform(x[:9]), model.embedding_[:9])


@pytest.mark.slow  # scanpy compiles umap-learn
def test_to_and_from_scanpy():
    scanpy = pytest.importorskip("scanpy")
    data = scanpy.AnnData(x := blobs(200) + np.random.default_rng(0).random((200, 5)) / 16)
    scanpy.pp.neighbors(data, 15, use_rep="X")
    theirs, ours = tr.NeighborGraph.from_scipy(data.obsp["distances"]), tr.neighbors(x, 14)
    np.testing.assert_array_equal(theirs.indices[:, :14], ours.indices)
    np.testing.assert_array_equal(tr.NeighborGraph.from_scipy(ours.to_scipy()).distances, ours.distances)
    fitted = tr.UMAP().fit(x, graph=data.obsp["distances"])
    assert_near(fitted.graph_.toarray(), data.obsp["connectivities"].toarray(), 1e-3)
    for weights in (data.obsp["connectivities"], kneighbors_graph(x, 20)):
        with pytest.raises(ValueError, match="holds weights"):
            tr.UMAP().fit(x, graph=weights)


def test_equal_rows_stay_neighbours_in_a_sparse_matrix():
    graph = tr.neighbors(np.repeat(blobs(), 2, axis=0), 3)
    np.testing.assert_array_equal(tr.NeighborGraph.from_scipy(graph.to_scipy()).indices, graph.indices)


@every_graph_method
def test_a_given_graph_is_used_in_place_of_a_search(name, monkeypatch):
    """It is of the same rows, without their columns of noise."""
    signal = np.random.default_rng(0).random((90, 2))
    graph, x = tr.neighbors(signal, 60), np.c_[signal, np.random.default_rng(1).random((90, 8))]
    monkeypatch.delattr("torchreduce.core.neighbor_search.find_neighbors")
    z = (model := quick(name)).fit_transform(x, graph=graph)
    assert recall(signal, z) > 2 * recall(x, z)
    assert model.neighbor_recall_ < 0.9


@every_graph_method
def test_a_graph_of_other_rows_is_refused(name):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 8)) + 20 * np.eye(8)[np.arange(300) // 100], rng.permutation(300))
    graph, scores = tr.neighbors(x, 60), tr.neighbors(x.iloc[:, :4], 60)
    within_clusters = rng.permuted(np.arange(300).reshape(3, 100), axis=1).ravel()
    two_swapped = x.to_numpy()[np.r_[1, 0, 2:300]]
    for rows, given in [
        (x.sort_index(), graph),
        (x.sort_index(), graph.to_scipy()),
        (x.sort_index(), scores.to_scipy()),
        (x.iloc[within_clusters], scores),
        (x.iloc[within_clusters], graph.to_scipy()),
        (two_swapped, graph),
        (np.r_[x[:280], x[:20] + 0.1], graph.to_scipy()),
        (rng.normal(size=(300, 8)), graph),
    ]:
        with pytest.raises(ValueError, match="Find the graph again"):
            quick(name).fit(rows, graph=given)
    with pytest.raises(ValueError, match="another order"):
        tr.analysis.cluster(two_swapped, method="leiden", graph=graph)


def with_cell(graph, field, value):
    changed = getattr(graph, field).copy()
    changed[4, 2] = value
    return dataclasses.replace(graph, **{field: changed})


@every_graph_method
def test_a_faulty_graph_is_refused(name):
    good = tr.neighbors(x := blobs(), 59)
    for message, graph in {
        "Row 4 of graph holds an index outside": with_cell(good, "indices", 2**32 + 1),
        "an index outside 0 to 59": with_cell(good, "indices", -1),
        "the row itself": with_cell(good, "indices", 4),
        "a neighbour twice": with_cell(good, "indices", good.indices[4, 0]),
        "undefined distance": with_cell(good, "distances", np.nan),
        "rising order": with_cell(good, "distances", 0),
        "must both have 60 rows": tr.neighbors(x[1:], 50),
        "has 3 neighbours a row": tr.neighbors(x, 3),
        "found with metric='cosine'": tr.neighbors(x, 59, "cosine"),
    }.items():
        with pytest.raises(ValueError, match=message):
            quick(name).fit(x, graph=graph)
