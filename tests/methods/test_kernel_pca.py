import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn import decomposition
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel

import torchreduce as tr
from tests.support import assert_near, blobs
from torchreduce.exceptions import RankWarning
from torchreduce.methods.spectral import kernel_scaling


@pytest.mark.parametrize("case", range(3))
def test_rs_answers(case, read, expected, device):
    answer = expected["iris"]["kernel_pca"][case]
    model = tr.KernelPCA(5, sigma=answer["sigma"], device=device)
    assert_near(model.fit_transform(read("iris"))[:3, :2], answer["scores_first3"], 1e-8)
    assert_near(model.eigenvalues_, answer["eigenvalues"], 1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "cosine", "linear", "precomputed"])
def test_scikit_learns_answers(kernel, device):
    x, new, sigma = blobs(), blobs(70)[60:], np.median(pdist(blobs()))
    if kernel == "precomputed":
        x, new = rbf_kernel(x, gamma=0.02), rbf_kernel(new, x, gamma=0.02)
    theirs = decomposition.KernelPCA(
        3, kernel=kernel.removesuffix("nomial"), gamma=(0.5 if kernel == "rbf" else 1) / sigma**2
    ).fit(x)
    ours = tr.KernelPCA(3, kernel, device=device).fit(x)
    assert_near(ours.eigenvalues_, theirs.eigenvalues_, 1e-10)
    assert_near(ours.transform(new), theirs.transform(new), 1e-8)


def test_float32_and_landmarks_agree_with_the_exact_result(device):
    x = np.tile(load_digits().data, (2, 1))[:3100] + np.random.default_rng(0).normal(size=(3100, 64))
    exact = tr.KernelPCA(6, device=device).fit(x)
    assert_near(
        tr.KernelPCA(6, device=device).fit(x.astype(np.float32)).eigenvalues_, exact.eigenvalues_, 1e-5
    )
    rough = tr.KernelPCA(6, landmarks=600, device=device)
    z = rough.fit_transform(x)
    assert_near(rough.eigenvalues_ / exact.eigenvalues_, np.ones(6), 0.01)
    assert_near(rough.transform(x[:9]), z[:9], 1e-9)


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_rank_one_data_and_an_indefinite_kernel(kernel, device):
    x = blobs(8)[:, :1] * [1.0, 2, 3]
    x = x if kernel == "linear" else x @ x.T - 50 * sigmoid_kernel(blobs(8) / 9) - 5 * np.eye(8)
    model = tr.KernelPCA(3, kernel, device=device)
    with pytest.warns(RankWarning, match="rank 1" if kernel == "linear" else "indefinite"):
        z = model.fit_transform(x)
    assert_near(model.transform(x), z, 1e-9)
    assert not z[:, 2].any()


def test_the_inverse_restores_the_mean_and_follows_curves(device):
    blob = np.random.default_rng(0).normal(size=(100, 2)) / 10 + 1
    model = tr.KernelPCA(2, "linear", device=device)
    assert_near(model.inverse_transform(model.fit_transform(blob)), blob, 1e-9)
    rings, model = (
        make_circles(300, factor=0.3, noise=0.02, random_state=0)[0],
        tr.KernelPCA(4, sigma=0.5, device=device),
    )
    assert (
        np.abs(model.fit(rings[:250]).inverse_transform(model.transform(rings[250:])) - rings[250:]).mean()
        < 0.02
    )


@pytest.mark.parametrize(("sigma", "landmarks_serve"), [(None, True), (10, False)])
def test_landmarks_are_used_only_where_they_are_right(sigma, landmarks_serve, device, monkeypatch):
    x = load_digits().data
    wanted = decomposition.KernelPCA(4, kernel="rbf", gamma=0.5 / (sigma or np.median(pdist(x))) ** 2).fit(x)
    monkeypatch.setattr(kernel_scaling, "USUAL_LANDMARKS", 400)
    monkeypatch.setattr(kernel_scaling, "fits", lambda *_: False)
    monkeypatch.setattr(kernel_scaling, "MOST_ROWS_ALWAYS_EXACT", 0)
    model = tr.KernelPCA(4, sigma=sigma, device=device).fit(x)
    assert len(model.anchors_) == (400 if landmarks_serve else len(x))
    assert_near(
        model.transform(x[:99] + 0.5), wanted.transform(x[:99] + 0.5), 0.02 if landmarks_serve else 1e-8
    )
    if not landmarks_serve:
        monkeypatch.setattr(kernel_scaling, "MOST_EXACT_ROWS", 1000)
        with pytest.raises(ValueError, match=r"400 landmarks miss .* at most 1,000 rows"):
            model.fit(x)


def test_a_large_batch_passes_gradients_and_nan_as_a_small_one_does(device):
    x = torch.tensor(load_digits().data, device=device)
    model = tr.KernelPCA(device=device).fit(x)
    large, small = (rows.clone().requires_grad_() for rows in (x, x[:3]))
    for rows in (large, small):
        model(rows).sum().backward()
    assert_near(large.grad[:3], small.grad, 1e-9)
    x[1, 1] = torch.nan
    assert model(x).isnan().any(1).nonzero().tolist() == [[1]]
