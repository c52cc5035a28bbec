"""Fitted attributes are of the input's kind, and the module stays a module."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import torchreduce as tr
from tests.support import assert_near, blobs, quick
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_method = pytest.mark.parametrize("name", METHODS)


def test_what_users_of_scikit_learn_write():
    x = blobs()
    pca, nmf, mds = tr.PCA(5).fit(pd.DataFrame(x)), quick("nmf").fit(x), quick("metric_mds").fit(x)
    assert np.sum(pca.explained_variance_ratio_) == pytest.approx(1)
    assert_near(pca.transform(x) @ pca.components_, x - pca.mean_, 1e-12)
    assert nmf.components_[0].argsort()[::-1][0] == nmf.components_[0].argmax()
    assert 0 < round(mds.stress_, 3) < 0.2
    assert "components_" in dir(pca)


@every_method
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_attributes_follow_the_input_through_saving(name, convert, device, tmp_path):
    model = quick(name, device=device).fit(convert(blobs()))
    model.save(tmp_path / "model.pt")
    names = [key for key in model.state_dict() if key.endswith("_")]
    kinds = (np.ndarray, float) if convert is np.asarray else torch.Tensor
    assert names
    for other in (model, tr.load(tmp_path / "model.pt"), model.float().to(device)):
        assert all(isinstance(getattr(other, key), kinds) for key in names)
        assert all(isinstance(other.state_dict()[key], torch.Tensor) for key in names)


def test_a_change_to_an_attribute_changes_the_model():
    pca = tr.PCA(device="cpu").fit(blobs())
    z = pca.transform(blobs())
    pca.components_[0] *= -1
    assert_near(pca.transform(blobs()), z * [-1, 1], 1e-12)
    pca.components_ = pca.components_[::-1]
    assert_near(pca.transform(blobs()), (z * [-1, 1])[:, ::-1], 1e-12)


def test_a_model_fitted_on_an_array_is_a_layer():
    x, pca = torch.from_numpy(blobs()), tr.PCA(device="cpu").fit(blobs())
    z = pca.set_output(transform="pandas")(x)
    torch.testing.assert_close(torch.export.export(nn.Sequential(pca), (x,)).module()(x), z)
    torch.testing.assert_close(torch.func.functional_call(pca, dict(pca.named_buffers()), x), z)
    torch.testing.assert_close(torch.compile(pca, backend="eager", fullgraph=True)(x), z)
    pca.unfreeze()(x).square().sum().backward()
    assert pca.components_.grad.any()
    assert isinstance(pca.explained_variance_, np.ndarray)
    assert isinstance(quick("tsne").fit(blobs()).set_output(transform="pandas")(x), torch.Tensor)


@every_method
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_loses_nothing_that_was_fitted(name, dtype):
    x = torch.from_numpy(blobs()).float()
    far, model = x + 1e5, quick(name, device="cpu")
    wanted = model.fit(far).transform(far + 0.25)
    assert_near(model.to(dtype).transform(far + 0.25), wanted, 0.05 if hasattr(model, "encoder_") else 0)
    net = nn.Sequential(quick(name, device="cpu").fit(x), nn.Linear(2, 1)).to(dtype)
    assert net(x.to(dtype)).isfinite().all()


def test_float_keeps_a_variance_that_float32_cannot_hold():
    pca = tr.PCA().fit(blobs() * 1e25)
    wanted = pca.explained_variance_.copy()
    np.testing.assert_array_equal(pca.float().explained_variance_, wanted)
    assert pca.components_.dtype == np.float32
