"""A fit neither reads nor changes what the whole process shares."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn

from tests.support import blobs, quick
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Noisy(nn.Module):
    """RandomStream by operations that take a generator, that have an overload for one, and that have none."""

    def forward(self, x):
        return (
            torch.native_dropout(x + 0.01 * torch.randn(x.shape, device=x.device), 0.1, True)[0]
            if self.training
            else x
        )


ENCODER = nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.2), Noisy(), nn.Linear(8, 2))


def shared_state():
    settings = torch.backends.cudnn.deterministic, torch.backends.mkldnn.matmul.fp32_precision
    return torch.get_rng_state().tolist(), settings, list(warnings.filters)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("autoencoder", {}),
        ("parametric", {}),
        ("autoencoder", {"encoder": ENCODER}),
        ("pca", {}),
        ("nmf", {}),
    ],
)
def test_four_threads_fit_as_one_does(name, params):
    x = scipy.sparse.csr_array(blobs().astype(np.float32))

    def fit(seed):
        return quick(name, random_state=seed, **params).fit_transform(x)

    wanted, interval = [fit(seed) for seed in range(8)], sys.getswitchinterval()
    torch.set_float32_matmul_precision("medium")
    sys.setswitchinterval(1e-5)
    try:
        before = shared_state()
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal(list(pool.map(fit, range(8))), wanted)
        assert shared_state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", METHODS)
def test_the_default_dtype_does_not_matter(name):
    x = blobs().astype(np.float32)
    wanted = quick(name).fit(x).transform(x + 0.1)
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(quick(name).fit(x).transform(x + 0.1), wanted)
    finally:
        torch.set_default_dtype(torch.float32)
