import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_iris

import torchreduce as tr
from tests.methods.test_ica import mixture
from tests.support import exact_kl, metric_stress, nonmetric_stress, sammon_stress, umap_cross_entropy
from torchreduce.dissimilarities.coding import METRICS
from torchreduce.losses.negentropy import NegentropyLoss
from torchreduce.losses.pair_losses import NonmetricStressLoss, SammonLoss, StressLoss, TSNELoss, UMAPLoss

FORMULAS = {
    StressLoss: lambda d, z: metric_stress(d, z) ** 2,
    SammonLoss: sammon_stress,
    NonmetricStressLoss: lambda d, z: nonmetric_stress(d, z) ** 2,
    TSNELoss: lambda d, z: exact_kl(d, z, 30),
    UMAPLoss: umap_cross_entropy,
}
pair_losses = pytest.mark.parametrize("kind", FORMULAS)


def batch(n=45, device="cpu"):
    generator = torch.Generator().manual_seed(n)
    z, x = torch.randn(n, 2, generator=generator), torch.rand(n, 6, generator=generator)
    return z.double().to(device).requires_grad_(), x.double().to(device)


@pair_losses
@pytest.mark.not_pretend
def test_value_and_gradients(kind, device):
    z, x = batch(device=device)
    d = pdist(x.cpu().numpy())
    for metric, given in (
        ("euclidean", x),
        ("euclidean", x.reshape(-1, 2, 3)),
        ("precomputed", d),
        ("precomputed", squareform(d)),
    ):
        assert kind(metric=metric)(z, given).item() == pytest.approx(
            FORMULAS[kind](d, z.detach().cpu()), rel=1e-8
        )
    z, x = batch(9, device)
    settings = {TSNELoss: {"perplexity": 3}, UMAPLoss: {"n_neighbors": 4}}.get(kind, {})
    assert torch.autograd.gradcheck(kind(**settings), (z, x.requires_grad_()), atol=1e-4)
    assert torch.autograd.gradcheck(
        kind(metric="precomputed", **settings), (z, torch.pdist(x).detach().requires_grad_()), atol=1e-4
    )


@pytest.mark.parametrize("metric", METRICS)
def test_any_metric(metric):
    z, x = batch()
    x = (4 * x).round()
    d = squareform(tr.dissimilarity(x.numpy(), metric=metric))
    assert StressLoss(metric)(z, x).item() == pytest.approx(metric_stress(d, z.detach()) ** 2)
    frame = pd.DataFrame(x.numpy())
    assert NonmetricStressLoss(metric, ties="secondary")(z, frame).item() == pytest.approx(
        nonmetric_stress(d, z.detach(), "secondary") ** 2
    )


def test_negentropy_value_and_gradient(device):
    z = batch(device=device)[0]
    standard = ((z - z.mean(0)) / z.std(0, correction=0)).detach().cpu().numpy()
    assert NegentropyLoss()(z).item() == pytest.approx(
        -np.abs(np.log(np.cosh(standard)).mean(0) - 0.374567207491438).sum()
    )
    assert all(
        torch.autograd.gradcheck(NegentropyLoss(contrast), z) for contrast in ("logcosh", "exp", "kurtosis")
    )


def evaluate(loss, z, x):
    value = loss(z) if isinstance(getattr(loss, "_orig_mod", loss), NegentropyLoss) else loss(z, x)
    return value, torch.autograd.grad(value, z)[0]


@pytest.mark.parametrize("kind", [*FORMULAS, NegentropyLoss])
@pytest.mark.parametrize("rows", [[0], [0, 1], [0, 0], [0, 1, 2, 0], [3] * 5])
def test_tiny_batches_and_repeated_rows(kind, rows, device):
    z, x = (t[rows].float() for t in batch(device=device))
    assert all(part.isfinite().all() for part in evaluate(kind(), z, x))


@pytest.mark.not_pretend
@pytest.mark.parametrize("kind", [*FORMULAS, NegentropyLoss])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_autocast_and_compile_change_nothing(kind, backend, device):
    z, x = batch(device=device)
    z, x = z.bfloat16().float(), x.float()
    wanted = evaluate(kind(), z, x)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(evaluate(kind(), z.bfloat16(), x)[0], wanted[0])
    torch.compiler.reset()
    torch.testing.assert_close(evaluate(torch.compile(kind(), fullgraph=True, backend=backend), z, x), wanted)


def minimise(parameter, loss):
    optimizer = torch.optim.LBFGS(
        [parameter],
        max_iter=1000,
        tolerance_change=1e-12,
        tolerance_grad=1e-10,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(closure)
    return loss().item()


@pytest.mark.parametrize(
    ("kind", "method"), list(zip(FORMULAS, (tr.MetricMDS, tr.Sammon, tr.NonmetricMDS, tr.TSNE), strict=False))
)
def test_free_coordinates_reach_the_estimators_fit(kind, method):
    x = torch.from_numpy(load_iris().data[:140:2])
    z = tr.PCA().fit_transform(x).requires_grad_()
    best, noise = minimise(z, lambda: kind()(z, x)), torch.Generator().manual_seed(0)
    wanted = 1.01 * kind()(method().fit_transform(x), x).item()
    for _ in range(24):  # the estimators restart too
        if best > wanted:
            moved = (z.detach() + 0.3 * torch.randn(z.shape, generator=noise)).requires_grad_()
            if (value := minimise(moved, lambda moved=moved: kind()(moved, x))) < best:
                best, z = value, moved
    assert best <= wanted


def test_free_rotations_reach_icas_fit():
    x = torch.from_numpy(mixture(2000, 2, 2)[1])
    white, turn = (
        tr.PCA(4, whiten=True).fit_transform(x),
        torch.zeros(4, 4, dtype=torch.float64, requires_grad=True),
    )
    reached = minimise(turn, lambda: NegentropyLoss()(white @ torch.matrix_exp(turn - turn.T)))
    assert reached <= -0.99 * tr.ICA(4).fit(x).negentropy_.sqrt().sum()


def test_a_mismatched_batch_is_named():
    z, x = batch()
    with pytest.raises(ValueError, match="z has 45 rows, but x has 44"):
        StressLoss()(z, x[1:])
