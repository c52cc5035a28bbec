"""A method is scored in the space that it fits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import nan_euclidean_distances

import torchreduce as tr
from tests.training.support import embedding, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.random.default_rng(0).gamma(2, size=(50, 4)) * [1, 100, 10, 0.1]


def scores_of(x, folder, *words):
    np.save(folder / "x.npy", x)
    return run("data=file", f"data.path={folder}/x.npy", *words, f"run_dir={folder}/run")


@pytest.mark.parametrize(
    "words",
    [
        "method=pca method.n_components=4 method.standardize=true",
        "method=pca method.n_components=4 method.whiten=true",
        "method=pca method.n_components=3 method.standardize=true preprocess.pca=3",
        "method=ica method.n_components=4",
        "method=kernel_pca method.n_components=4 method.kernel=cosine",
        "method=kernel_pca method.n_components=14 method.kernel=polynomial method.degree=2",
        "method=classical_mds method.n_components=4 method.metric=euclidean_sd",
    ],
)
def test_a_map_that_loses_nothing_scores_one(words, tmp_path):
    scores = scores_of(X, tmp_path, *words.split())
    assert scores["neighbour_recall"] == 1
    assert scores["distance_correlation"] == pytest.approx(1)
    assert f"n_components={scores['components']} " in words + " "


def test_a_ready_kernel_is_scored(tmp_path):
    words = ["method=kernel_pca", "method.kernel=precomputed", "method.n_components=4"]
    assert scores_of(X @ X.T, tmp_path, *words)["neighbour_recall"] == 1


def test_the_error_of_a_standardised_pca_is_the_variance_that_it_drops():
    pca = tr.PCA(2, standardize=True).fit(X)
    error = tr.analysis.quality(X, pca.transform(X), model=pca)["reconstruction_error"]
    assert error == pytest.approx(1 - float(pca.explained_variance_ratio_.sum()))


def test_nmf_is_scored_on_the_known_cells(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.gamma(1, size=(60, 2)) @ rng.gamma(1, size=(2, 30))
    x[rng.random(x.shape) < 0.3] = np.nan
    scores = scores_of(x, tmp_path, "method=nmf")
    wanted = tr.analysis.quality(
        nan_euclidean_distances(x), embedding(tmp_path / "run"), metric="precomputed"
    )
    assert scores["reconstruction_error"] < 1e-6
    assert scores["neighbour_recall"] == pytest.approx(wanted["neighbour_recall"])


def test_new_rows_are_compared_by_the_fitted_deviations():
    model, new = tr.ClassicalMDS(4, "euclidean_sd").fit(X), pd.DataFrame(X * [9, 1, 1, 1])
    assert tr.analysis.quality(new, model.transform(new), model=model)["neighbour_recall"] == 1
