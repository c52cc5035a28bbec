"""Work goes to the device that was asked for, and to no other."""

import numpy as np
import pytest
import torch

import torchreduce as tr
from tests.support import assert_near, blobs, quick
from tests.training.support import embedding, quick_method, run, table_file
from torchreduce.exceptions import DeviceFallbackWarning
from torchreduce.io.reader import read
from torchreduce.methods import METHODS
from torchreduce.runtime import devices
from torchreduce.runtime.precision import full_precision

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = blobs(90) + np.random.default_rng(1).random((90, 5)) / 16
Z = X[:, :2].copy()
ANALYSES = {
    "quality": lambda z, **on: [*tr.analysis.quality(X, z, np.arange(90) % 3, **on).values()],
    "shepard": lambda z, **on: tr.analysis.shepard(X, z, **on).fitted,
    "point_stress": lambda z, **on: tr.analysis.point_stress(X, z, stress="nonmetric", **on),
    "spanning_tree": lambda z, **on: tr.analysis.spanning_tree(X, z, **on).stretch,
}


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_follows_its_device_or_its_map(name, meter):
    wanted = ANALYSES[name](Z, device="cpu")
    assert not meter.tally.devices
    for z, on in ((Z, {"device": "cuda:1"}), (torch.tensor(Z, device="cuda:1"), {})):
        assert_near(ANALYSES[name](z, **on), wanted, 1e-9)
    assert meter.tally.devices == {"cuda:1"}


@pytest.mark.parametrize("name", ["pca", "ica", "umap"])
def test_scores_of_a_model_on_another_device(name, meter):
    model = quick(name, device="cuda:0", **{"metric": "cosine"} if name == "umap" else {})
    z = model.fit_transform(X)
    wanted, tally = tr.analysis.quality(X, z, model=model), meter.reset()
    assert tr.analysis.quality(X, z, model=model, device="cuda:1") == pytest.approx(wanted)
    assert next(model.buffers()).device == torch.device("cuda:0")
    assert "cuda:1" in tally.devices


@pytest.mark.parametrize("name", ["pca", "nmf", "ica", "metric_mds"])
def test_choose_k_keeps_to_its_device(name, meter):
    settings = {"ks": [2, 3]} | ({} if name == "pca" else {"n_init": 2})
    wanted = tr.analysis.choose_k(X, name, device="cpu", **settings)
    assert not meter.tally.devices
    assert tr.analysis.choose_k(X, name, device="cuda:1", **settings).suggestion == wanted.suggestion
    assert meter.tally.devices == {"cuda:1"}


@pytest.mark.parametrize("name", METHODS)
def test_the_command_line_gives_the_librarys_map(name, gpu, pretend_gpu, tmp_path):
    words = [*table_file(tmp_path), *quick_method(name), "trainer=gpu", "cluster.method=leiden"]
    tally = pretend_gpu and pretend_gpu.meter.reset()
    with torch.cuda.device(gpu):
        run(*words, f"run_dir={tmp_path}/fit")
        run(*words, "task=apply", f"model={tmp_path}/fit/model.pt", f"run_dir={tmp_path}/new")
    assert not tally or tally.devices == {gpu}
    rows = read(tmp_path / "table.csv", labels="kind").values
    for folder in ("fit", "new"):
        assert_near(embedding(tmp_path / folder), quick(name, device=gpu).fit_transform(rows), 1e-5)


@pytest.mark.parametrize("task", ["fit", "compare", "choose_k"])
def test_a_run_on_the_cpu_leaves_the_gpu_alone(task, meter, tmp_path):
    more = {
        "fit": ["method=metric_mds", "cluster.method=leiden"],
        "compare": ["task.methods=[pca,umap]"],
        "choose_k": ["method=ica"],
    }
    run(*table_file(tmp_path), f"task={task}", *more[task], "trainer=cpu", f"run_dir={tmp_path}/run")
    assert not meter.tally.devices


@pytest.fixture
def unusable_gpu(monkeypatch):
    """Counted, as it is when the driver is too old or torch has no kernels for the card."""
    ones = torch.ones

    def failing(*args, device=None, **kwargs):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
        return ones(*args, device=device, **kwargs)

    monkeypatch.setattr(torch, "ones", failing)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices._fault_of.cache_clear()
    yield
    devices._fault_of.cache_clear()


def test_an_unusable_gpu_is_passed_over_or_named(unusable_gpu, tmp_path):
    with pytest.warns(DeviceFallbackWarning, match="no kernel image"):
        assert tr.PCA().fit(X).tensors.components_.is_cpu
    words = [*table_file(tmp_path), "method=pca"]
    with pytest.warns(DeviceFallbackWarning, match="no kernel image"):
        run(*words, "trainer=auto", f"run_dir={tmp_path}/run")
    assert len(embedding(tmp_path / "run")) == 61
    for insist in (lambda: tr.PCA(device="cuda").fit(X), lambda: run(*words, "trainer=gpu")):
        with pytest.raises(ValueError, match="cannot be used: CUDA error: no kernel image"):
            insist()


@pytest.mark.parametrize("name", METHODS)
def test_data_on_apples_gpu_is_fitted_on_the_cpu_and_returned(name, meter, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    x, model = torch.tensor(X).float(), quick(name)
    on_mps = x.to("mps")
    for z in (model.fit_transform(on_mps), model.transform(on_mps), model(on_mps)):
        assert z.device == on_mps.device
        assert_near(z, quick(name).fit_transform(x), 1e-5)
    assert tr.dissimilarity(on_mps).device == on_mps.device
    assert tr.neighbors(on_mps).indices.device == on_mps.device


@pytest.mark.parametrize("place", ["mps:0", "cuda:1"])
@pytest.mark.parametrize("name", tr.losses.__all__)
def test_a_loss_stays_on_its_tensors_device(name, place, meter):
    def step(device):
        x = torch.tensor(X).float().to(device)
        z = x[:, :2].clone().requires_grad_()
        loss = getattr(tr.losses, name)()(*(z, x)[: 1 + (name != "NegentropyLoss")])
        loss.backward()
        assert loss.device == z.grad.device == x.device
        return z.grad

    assert_near(step(place), step("cpu"), 1e-4)
    assert meter.tally.devices == {place}


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["StressLoss", "SammonLoss", "NonmetricStressLoss", "TSNELoss", "UMAPLoss"])
def test_a_bad_value_in_a_batch_on_a_gpu_gives_nan(name, bad, gpu):
    x = torch.tensor(X, dtype=torch.float32, device=gpu)
    z, x[3, 4] = x[:, :2].clone(), bad
    assert getattr(tr.losses, name)()(z, x).isnan()


def test_convolutions_are_shielded_from_tf32():
    before = torch.backends.cudnn.conv.fp32_precision
    with full_precision():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before == "tf32"
