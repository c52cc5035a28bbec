import numpy as np
import pytest
import torch

import torchreduce as tr
from tests.support import assert_near, numpy
from torchreduce.exceptions import GaussianSourcesWarning
from torchreduce.ops.algebra.contrasts import CONTRASTS


def mixture(n=5000, laplace=3, uniform=3, gaussian=0):
    rng = np.random.default_rng(0)
    sources = np.hstack(
        [rng.laplace(size=(n, laplace)), rng.uniform(size=(n, uniform)), rng.normal(size=(n, gaussian))]
    )
    return sources, sources @ rng.normal(size=(sources.shape[1],) * 2) + 5


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_each_contrasts_derivatives(contrast):
    g, y = CONTRASTS[contrast], torch.linspace(-5, 5, 41, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(g.value(y).sum(), y)[0], g.slope(y))
    torch.testing.assert_close(torch.autograd.grad(g.slope(y).sum(), y)[0], g.curvature(y, g.slope(y)))
    assert g.of_gaussian()[0] == pytest.approx(
        {"logcosh": 0.374567207491438, "exp": -(0.5**0.5), "kurtosis": 3}[contrast]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize(("n", "laplace", "uniform"), [(8000, 3, 3), (8000, 0, 4), (90_000, 9, 3)])
def test_sub_and_super_gaussian_sources_are_recovered(contrast, n, laplace, uniform, device):
    sources, x = mixture(n, laplace, uniform)
    k, model = laplace + uniform, tr.ICA(laplace + uniform, contrast, device=device)
    z = model.fit_transform(x.astype(np.float32))
    assert np.abs(np.corrcoef(sources.T, z.T)[:k, k:]).max(1).min() > 0.99
    assert_near(np.cov(z.T, ddof=0), np.eye(k), 1e-3)
    assert_near(model.inverse_transform(z), x, 1e-4)
    assert (np.diff(model.negentropy_) <= 0).all()
    assert np.isnan(model.stability_).all() if n > 50_000 else model.stability_.min() > 0.99


def test_sources_do_not_depend_on_the_seed(device):
    x = mixture()[1]
    assert_near(*(tr.ICA(6, random_state=seed, device=device).fit_transform(x) for seed in (1, 2)), 1e-3)


def test_gaussian_sources_are_named(device):
    with pytest.warns(GaussianSourcesWarning, match="last 3 of the 5"):
        model = tr.ICA(5, device=device).fit(mixture(5000, 1, 1, 3)[1])
    assert model.identifiable_.tolist() == [True, True, False, False, False]


def test_channels_with_their_mean_removed(device):
    x = mixture(3000, 3, 2)[1].astype(np.float32)
    x -= x.mean(1, keepdims=True)
    with pytest.raises(ValueError, match="rank 4"):
        tr.ICA(5, device=device).fit(x)
    model = tr.ICA(4, device=device)
    assert_near(model.inverse_transform(model.fit_transform(x)), x, 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_foetal_heartbeat_is_found(read, expected, device):
    answer, model = expected["foetal_ecg"]["ica"], tr.ICA(8, device=device)
    z = model.fit_transform(read("foetal_ecg"))
    excess = np.log(np.cosh(z)).mean(0) - answer["gaussian_logcosh"]
    assert np.abs(excess).sum() >= answer["abs_contrast_sum_worst"] - 1e-5
    assert_near(numpy(model.negentropy_), excess**2, 1e-8)
    power = z**2 - 1
    periods = 60 + np.argmax([(power[lag:] * power[:-lag]).sum(0) for lag in range(60, 221)], axis=0)
    assert (periods == 112).sum() == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels", [4, 9])
def test_channels_in_tesla_beside_channels_in_volts(dtype, channels):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(4000, 4))
    x = (sources @ rng.normal(size=(4, channels)) * np.where(np.arange(channels) < 2, 1, 1e-14)).astype(dtype)
    ica = tr.ICA(4, n_init=2).fit(x)
    found = ica.transform(x)
    assert np.abs(np.corrcoef(sources.T, found.T)[:4, 4:]).max(1).min() > 0.99
    assert_near(ica.inverse_transform(found) / x.std(0), x / x.std(0), 1e-4)
