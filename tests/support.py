"""Small data, quick settings and independent formulas that many tests use."""

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.spatial.distance import pdist, squareform
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import NearestNeighbors

from torchreduce.graph.closeness import REPULSION, fit_curve
from torchreduce.methods import METHODS

# Less work than the defaults, for tests of behaviour rather than of quality.
QUICK = {
    "tsne": {"perplexity": 3, "early_iter": 20, "max_iter": 120},
    "umap": {"n_neighbors": 8},
    "pacmap": {"n_neighbors": 5},
    "metric_mds": {"n_init": 2},
    "sammon": {"n_init": 2},
    "nonmetric_mds": {"n_init": 1, "tol": 1e-6},
    "ica": {"n_init": 2},
    "nmf": {"n_init": 2, "tol": 1e-6},
    "autoencoder": {"max_epochs": 20, "hidden": (16,)},
    "parametric": {"max_epochs": 20, "hidden": (16,), "perplexity": 3},
}

GRAPH_METHODS = [name for name, kind in METHODS.items() if "graph" in kind.side_inputs]


def quick(name, **params):
    return METHODS[name](**QUICK.get(name, {}) | params)


def blobs(n=60, p=5, seed=0):
    """Three groups of positive, non-Gaussian rows, on a grid that float32 holds exactly at 1e6."""
    rng = np.random.default_rng(seed)
    x = 12 * rng.random((3, p))[np.arange(n) % 3] + rng.exponential(size=(n, p))
    return np.round(x * 16) / 16


def numpy(values):
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def assert_near(actual, wanted, share):
    """Equal to within `share` of the largest wanted value."""
    actual, wanted = numpy(actual).astype(float), numpy(wanted).astype(float)
    assert actual.shape == wanted.shape
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=share * np.nanmax(np.abs(wanted)))


def recall(x, z, k=10):
    near = [NearestNeighbors(n_neighbors=k).fit(t).kneighbors()[1] for t in (numpy(x), numpy(z))]
    return (near[0][:, :, None] == near[1][:, None]).any(2).mean()


def metric_stress(d, z, w=1):
    return np.sqrt(np.nansum(w * (d - pdist(numpy(z))) ** 2) / np.nansum(w * d**2))


def sammon_stress(d, z):
    d, e = d[d > 0], pdist(numpy(z))[d > 0]
    return ((d - e) ** 2 / d).sum() / d.sum()


def nonmetric_stress(d, z, ties="primary", w=None):
    e, known = pdist(numpy(z)), ~np.isnan(d)
    d, e, w = np.round(d[known] / np.nanmax(d), 12), e[known], np.ones(known.sum()) if w is None else w[known]
    if ties == "primary":
        d = np.lexsort((e, d)).argsort()
    theta = IsotonicRegression().fit_transform(d, e, sample_weight=w)
    return np.sqrt((w * (e - theta) ** 2).sum() / (w * e**2).sum())


def exact_kl(d, z, perplexity):
    squares = squareform(d) ** 2
    p = np.zeros_like(squares)
    for i, row in enumerate(squares):
        others = np.arange(len(row)) != i
        gaps, low, high = (row[others] - row[others].min()) / row.max(), -20.0, 60.0
        for _ in range(60):
            weights = np.exp(-np.exp((low + high) / 2) * gaps)
            weights /= weights.sum()
            flat = -(weights * np.log(weights + 1e-300)).sum() > np.log(perplexity)
            low, high = ((low + high) / 2, high) if flat else (low, (low + high) / 2)
        p[i, others] = weights
    p, q = squareform(p + p.T), 1 / (1 + pdist(numpy(z)) ** 2)
    p, q = p / p.sum(), q / q.sum()
    return (p * np.log((p + 1e-300) / q)).sum()


def fuzzy_graph(d, n_neighbors=15):
    """UMAP's weights as its paper defines them."""
    d = squareform(d) + np.diag(np.full(len(squareform(d)), np.inf))
    one_way = np.zeros_like(d)
    for i, row in enumerate(d):
        near = row.argsort()[: n_neighbors - 1]
        gaps = row[near] - row[near[0]]
        rate = brentq(lambda r, gaps=gaps: np.exp(-r * gaps).sum() - np.log2(n_neighbors), 0, 1e9, xtol=1e-14)
        one_way[i, near] = np.exp(-rate * gaps)
    return one_way + one_way.T - one_way * one_way.T


def umap_cross_entropy(d, z):
    w, (a, b) = fuzzy_graph(d), fit_curve(0.1, 1.0)
    closeness = 1 / (1 + a * (squareform(pdist(numpy(z))) ** 2 + 1e-4) ** b)
    negative_samples = -(np.log(1 - closeness) * (1 - np.eye(len(w)))).sum(1) / (len(w) - 1)
    return (-(w * np.log(closeness)).sum() + REPULSION * w.sum(1) @ negative_samples) / w.sum()
