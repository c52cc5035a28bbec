"""Where both sides have ids, rows are matched by them, or the call is refused."""

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr
from tests.support import assert_near, blobs, quick

X = pd.DataFrame(blobs(), [f"s{row}" for row in range(60)], list("abcde"))
Z = tr.PCA().set_output(transform="pandas").fit_transform(X)
KINDS = pd.Series([f"k{row % 3}" for row in range(60)], X.index)


def shuffled(table, seed=0):
    return table.sample(frac=1, random_state=seed)


def colours(figure):
    return figure.axes[0].collections[0].get_facecolors()


CALLS = {
    "cluster": lambda z, kinds: tr.analysis.cluster(Z, labels=kinds).scores,
    "quality": lambda z, kinds: tr.analysis.quality(X, z, kinds),
    "quality of an array": lambda z, kinds: tr.analysis.quality(X, Z.to_numpy(), kinds),
    "shepard": lambda z, kinds: tr.analysis.shepard(X, z),
    "point_stress": lambda z, kinds: tr.analysis.point_stress(X, z, stress="nonmetric"),
    "spanning_tree": lambda z, kinds: tr.analysis.spanning_tree(X, z).map_lengths,
    "embedding": lambda z, kinds: colours(tr.plot.embedding(Z, kinds)),
    "embeddings": lambda z, kinds: colours(tr.plot.embeddings({"map": Z}, kinds)),
    "biplot": lambda z, kinds: colours(tr.plot.biplot(Z, np.eye(2, 5), labels=kinds)),
    "names": lambda z, kinds: [text.get_text() for text in tr.plot.embedding(Z, names=kinds).axes[0].texts],
    "init": lambda z, kinds: quick("tsne", init=z).fit_transform(X),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_order_of_a_table_with_ids_does_not_matter(name):
    np.testing.assert_equal(CALLS[name](shuffled(Z), shuffled(KINDS, 1)), CALLS[name](Z, KINDS))


def test_weights_are_matched_by_id():
    weights = 1 / (1 + pd.DataFrame(np.asarray(tr.dissimilarity(X)), X.index, X.index))
    order = shuffled(X).index
    maps = [quick("metric_mds").fit_transform(X, weights=w) for w in (weights, weights.loc[order, order])]
    np.testing.assert_array_equal(*maps)


def test_metadata_may_have_more_rows_but_not_fewer_or_doubtful_ones():
    assert tr.analysis.cluster(Z[10:40], labels=shuffled(KINDS)).scores["ari"] == 1
    for z, labels, cause in (
        (Z, KINDS.rename({"s3": "t3"}), "not in labels: 's3'"),
        (Z, pd.concat([KINDS, KINDS[:1]]), "repeats 's0'"),
        (Z.reset_index(drop=True), shuffled(KINDS.reset_index(drop=True)), "numbered in different orders"),
    ):
        with pytest.raises(ValueError, match=cause):
            tr.analysis.cluster(z, labels=labels)


def test_a_table_without_ids_goes_by_position():
    for z, labels in ((Z, KINDS.reset_index(drop=True)), (Z.reset_index(drop=True), KINDS), (Z, list(KINDS))):
        assert tr.analysis.cluster(z, labels=labels).scores["ari"] == 1


def test_ids_survive_dissimilarity_and_set_output():
    d = tr.dissimilarity(X)
    assert list(d.index) == list(d.columns) == list(X.index)
    assert_near(tr.dissimilarity(X[:3], X[5:7]).loc["s1", ["s5", "s6"]], d.iloc[1, 5:7], 1e-12)
    z = tr.ClassicalMDS(metric="precomputed").set_output(transform="pandas").fit_transform(d)
    assert list(z.index) == list(X.index)
    assert type(tr.dissimilarity(X.reset_index(drop=True))) is np.ndarray
