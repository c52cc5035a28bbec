import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from sklearn import metrics
from sklearn.datasets import load_wine, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

import torchreduce as tr
from tests.methods.test_ica import mixture
from tests.support import assert_near, blobs, nonmetric_stress, recall
from torchreduce.analysis.chance import shuffled_variances
from torchreduce.ops.algebra.centring import Centred

WINE, CULTIVARS = load_wine(return_X_y=True)
WINE = (WINE - WINE.mean(0)) / WINE.std(0)


def test_scores_equal_scikit_learns():
    pca = tr.PCA()
    z = pca.fit_transform(WINE)
    wanted = {
        "neighbour_recall": recall(WINE, z),
        "trustworthiness": trustworthiness(WINE, z, n_neighbors=10),
        "continuity": trustworthiness(z, WINE, n_neighbors=10),
        "distance_correlation": spearmanr(pdist(WINE), pdist(z))[0],
        "knn_accuracy": KNeighborsClassifier(10).fit(z, CULTIVARS).score(None, CULTIVARS),
        "reconstruction_error": 1 - float(pca.explained_variance_ratio_.sum()),
        "knn_chance": 71 / 178,
        "neighbours": 10,
        "rows_scored": 178,
        "components": z.shape[1],
    }
    found = tr.analysis.quality(WINE, z, CULTIVARS, model=pca)
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)
    sampled = tr.analysis.quality(pdist(WINE), z, metric="precomputed", sample=90)
    assert (sampled["trustworthiness"], sampled["rows_scored"]) == pytest.approx(
        (wanted["trustworthiness"], 90), abs=0.02
    )


def test_ties_do_not_flatter_a_collapsed_map():
    scores = tr.analysis.quality(np.random.default_rng(0).normal(size=(200, 3)), np.zeros((200, 2)))
    assert scores["neighbour_recall"] < 0.15
    assert scores["continuity"] < 0.6


@pytest.mark.parametrize(
    ("name", "metric"), [("usarrests", "euclidean_sd"), ("eurodist", "precomputed"), ("dune", "braycurtis")]
)
def test_trees_equal_rs(name, metric, read, expected):
    answer, x = expected[name]["mst"], read(name)
    tree = tr.analysis.spanning_tree(x, tr.ClassicalMDS(metric=metric).fit_transform(x), metric=metric)
    assert (tree.total_length, tree.lengths.max()) == pytest.approx(
        (answer["total_length"], answer["longest_edge"]), rel=1e-9
    )
    if name == "usarrests":
        assert tree.shared_edges == answer["edges_shared_with_classical_map"]
        assert tree.map_lengths.sum() == pytest.approx(answer["length_on_classical_map"], rel=1e-9)


def test_trees_with_zeros_and_ties():
    tree = tr.analysis.spanning_tree([[0, 0, 1], [0, 0, 1], [1, 1, 0]], metric="precomputed")
    assert (len(tree.edges), tree.total_length) == (2, 1)
    x = np.unique(np.random.default_rng(0).integers(0, 6, (200, 3)), axis=0)
    assert tr.analysis.spanning_tree(x).total_length == pytest.approx(
        minimum_spanning_tree(squareform(pdist(x))).sum()
    )


def test_shepard_data_and_each_points_stress():
    z = tr.PCA().fit_transform(WINE)
    pairs = tr.analysis.shepard(WINE, z)
    assert_near(pairs.dissimilarities, np.sort(pdist(WINE)), 1e-12)
    assert np.linalg.norm(pairs.distances - pairs.fitted) / np.linalg.norm(pairs.distances) == pytest.approx(
        nonmetric_stress(pdist(WINE), z)
    )
    errors = squareform((pdist(WINE) - pdist(z)) ** 2).sum(1)
    assert_near(tr.analysis.point_stress(WINE, z), errors / errors.sum(), 1e-9)
    z[17] += 30
    assert [tr.analysis.point_stress(WINE, z, stress=kind).argmax() for kind in ("sammon", "nonmetric")] == [
        17,
        17,
    ]


@pytest.mark.parametrize("method", ["kmeans", "hierarchical"])
def test_clusters_and_their_scores(method):
    z = tr.PCA().fit_transform(WINE)
    found = tr.analysis.cluster(z, labels=CULTIVARS, method=method)
    wanted = {
        "clusters": 3,
        "silhouette": metrics.silhouette_score(z, found.assignments),
        "ari": metrics.adjusted_rand_score(CULTIVARS, found.assignments),
        "nmi": metrics.normalized_mutual_info_score(CULTIVARS, found.assignments),
    }
    assert found.scores == pytest.approx(wanted, abs=1e-9)
    assert found.scores["ari"] > 0.6
    np.testing.assert_array_equal(found.confusion, metrics.confusion_matrix(CULTIVARS, found.assignments))
    separate = make_blobs(200, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], random_state=0)[0]
    assert tr.analysis.cluster(separate, method=method).scores["clusters"] == 4


def test_consensus_on_golub(read):
    choice, labels = tr.analysis.choose_k(read("golub"), "nmf", range(2, 6), loss="kl"), read("golub_labels")
    cophenetic = choice.table.set_index("k").cophenetic
    assert min(cophenetic[2], cophenetic[3]) >= 0.99
    assert cophenetic[5] < min(cophenetic[2], cophenetic[3])
    for k in (2, 3):
        assert metrics.cluster.contingency_matrix(labels[f"class{k}"], choice.clusters[k]).max(1).sum() >= 36


def test_each_way_of_choosing_finds_a_planted_number():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(300, 30))
    assert tr.analysis.choose_k(factors, standardize=True).suggestion == 3
    assert "no component" in tr.analysis.choose_k(rng.normal(size=(300, 30))).reason
    groups = rng.poisson(1 + 8 * np.kron(np.eye(3), np.ones((15, 10))))
    assert tr.analysis.choose_k(groups, "nmf", [2, 3, 4, 5]).suggestion == 3
    signals = mixture(3000, 2, 1)[0] @ rng.normal(size=(3, 6)) + 0.02 * rng.normal(size=(3000, 6))
    assert tr.analysis.choose_k(signals, "ica", [2, 3, 5, 6]).suggestion == 3
    cube = rng.random((40, 3)) @ np.linalg.qr(rng.normal(size=(8, 3))).Q.T
    assert tr.analysis.choose_k(cube, tr.MetricMDS(n_init=1)).suggestion == 3
    with pytest.raises(ValueError, match="one of 'pca'"):
        tr.analysis.choose_k(blobs(), "tsne")


@pytest.mark.parametrize("method", ["hdbscan", "leiden"])
@pytest.mark.parametrize("n", [300, 12_000])
def test_clusters_that_find_their_own_number(method, n):
    rng, labels = np.random.default_rng(0), np.arange(n) % 3
    x = 30 * np.eye(8)[labels] + rng.normal(size=(n, 8))
    found = tr.analysis.cluster(x, labels=labels, method=method, resolution=0.2)
    assert (found.scores["clusters"], found.scores["ari"]) == (3, 1)
    with pytest.raises(ValueError, match="finds the number of clusters itself"):
        tr.analysis.cluster(x, 3, method=method)


def test_hdbscan_leaves_noise_out_and_leiden_follows_the_graph():
    x, labels = blobs(300), np.arange(300) % 3
    assert tr.analysis.cluster(np.r_[x, [[99.0] * 5]], method="hdbscan").assignments[-1] == -1
    scrambled, graph = np.random.default_rng(0).random((300, 2)), tr.neighbors(x)
    for given in (graph, graph.to_scipy()):
        found = tr.analysis.cluster(scrambled, labels=labels, method="leiden", graph=given, resolution=0.1)
        assert found.scores["ari"] == 1
    np.testing.assert_array_equal(
        *(tr.analysis.cluster(scrambled, method="leiden").assignments for _ in "ab")
    )


@pytest.mark.parametrize(("n", "p", "k", "decay"), [(700, 600, 20, 0.5), (40, 90, 39, 0), (300, 8, 8, 5)])
def test_chance_variances_are_those_of_the_shuffled_table(n, p, k, decay):
    x = 1e3 + np.random.default_rng(0).normal(size=(n, p)) * np.arange(1.0, p + 1) ** -decay
    found = shuffled_variances(Centred(torch.tensor(x)), k, [np.random.default_rng(1)])
    shuffled = np.random.default_rng(1).permuted(x.T - x.mean(0)[:, None], axis=1)
    np.testing.assert_allclose(found[0], np.linalg.svd(shuffled)[1][:k] ** 2 / (n - 1), rtol=2e-4)


def test_hdbscan_samples_enough_rows_for_the_smallest_cluster_asked_for(monkeypatch):
    monkeypatch.setattr("torchreduce.analysis.clustering.TREE_LEAVES", 100)
    monkeypatch.setattr("torchreduce.analysis.clustering.MOST_TREE_LEAVES", 1500)
    groups = np.repeat([0, 1, 2], [1500, 1460, 40])
    z = np.random.default_rng(0).normal(size=(3000, 2)) + 50 * groups[:, None]
    found = tr.analysis.cluster(z, labels=groups, method="hdbscan", min_cluster_size=15)
    assert (found.scores["clusters"], found.scores["ari"]) == (3, pytest.approx(1, abs=0.01))
    with pytest.raises(ValueError, match="at least 10"):
        tr.analysis.cluster(z, method="hdbscan", min_cluster_size=9)
