"""What every method promises, as an estimator and as a module."""

import copy
import io
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchreduce as tr
from tests.support import assert_near, blobs, quick, recall
from torchreduce.methods import METHODS
from torchreduce.ops.algebra.nonnegative import nonnegative_descent
from torchreduce.runtime.dispatch import Operation, is_traced

CLOSED_FORM = ["pca", "kernel_pca", "ica", "classical_mds", "autoencoder", "parametric"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_method = pytest.mark.parametrize("name", METHODS)


@pytest.fixture(
    autouse=True,
    params=["by size", pytest.param("kernels", marks=[pytest.mark.slow, pytest.mark.not_pretend])],
)
def route(request, monkeypatch):
    """Tables this small go to the torch definitions, so each promise is also tried with the CPU's kernels."""
    if request.param == "kernels":
        monkeypatch.setattr(Operation, "_suits_cpu_kernel", has_kernel_for)


def has_kernel_for(operation, *arguments, **options):
    if operation is nonnegative_descent and arguments[2].ndim == 4:  # each row has a matrix of its own
        return False
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    return operation.cpu_threshold is not None and not is_traced(*tensors)


@every_method
def test_scikit_learns_checks(name, device):
    results = check_estimator(quick(name, device=device), on_fail=None, on_skip=None)
    faults = {r["check_name"]: r["exception"] for r in results if r["status"] != "passed"}
    assert not faults
    assert len(results) > 40


@every_method
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_output_is_of_the_inputs_kind(name, dtype, device):
    x = torch.from_numpy(blobs()).to(device, dtype)
    before, model = x.clone(), quick(name, device=device)
    for z in (model.fit_transform(x), model.transform(x + 0.1), model(x)):
        assert (z.dtype, z.device, z.shape, z.requires_grad) == (dtype, x.device, (60, 2), False)
    assert torch.equal(x, before)
    array = x.cpu().numpy()
    for table in (array, pd.DataFrame(array), scipy.sparse.csc_array(array)):
        z = model.transform(table)
        assert (type(z), z.dtype) == (np.ndarray, array.dtype)
        assert_near(z, model(x), 1e-4)


@every_method
def test_the_model_shares_no_memory_with_input_or_output(name, device):
    x, model = blobs(), quick(name, device=device)
    z = model.fit_transform(x)
    wanted = model.transform(blobs() + 0.1)
    x[:], z[:] = 0, 0
    np.testing.assert_array_equal(model.transform(blobs() + 0.1), wanted)


@every_method
def test_every_way_of_keeping_a_model_changes_nothing(name, device, tmp_path):
    frame = pd.DataFrame(blobs(), columns=list("abcde"))
    model = quick(name, device=device, n_components=np.int64(2)).fit(frame)
    model.save(tmp_path / "model.pt")
    stream, parent = io.BytesIO(), nn.Sequential(quick(name), nn.Identity())
    torch.save(nn.Sequential(model, nn.Identity()).state_dict(), stream)
    parent.load_state_dict(torch.load(io.BytesIO(stream.getvalue()), weights_only=True))
    refitted = quick(name, n_components=1, device=device).fit(blobs(30, 4))
    refitted.load_state_dict(model.state_dict())
    loaded = tr.load(tmp_path / "model.pt", device=device)
    assert loaded.get_params() == model.get_params()
    for other in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model), parent[0], refitted):
        np.testing.assert_array_equal(other.transform(frame + 0.1), model.transform(frame + 0.1))
        assert list(other.feature_names_in_) == list("abcde")


@every_method
def test_pipeline_and_set_output(name):
    frame = pd.DataFrame(blobs(), index=[f"row{i}" for i in range(60)], columns=list("abcde"))
    pipeline = make_pipeline(MinMaxScaler(), quick(name)).set_output(transform="pandas")
    for z in (clone(pipeline).fit_transform(frame), pipeline.fit(frame).transform(frame)):
        assert list(z.index) == list(frame.index)
        assert list(z.columns) == [f"{METHODS[name].__name__.lower()}{i}" for i in range(2)]


@every_method
def test_the_callers_modes_and_generators_neither_matter_nor_change(name, device):
    x = torch.from_numpy(blobs()).float().to(device)
    wanted = quick(name, device=device).fit_transform(x)
    torch.manual_seed(123)
    states = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast(device[:4], torch.bfloat16):
            assert torch.equal(quick(name, device=device).fit_transform(x.clone()), wanted)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(torch.get_rng_state(), states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])
    assert random.getstate() == states[2]


class NoMeta(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert not any(isinstance(t, torch.Tensor) and t.is_meta for t in tree_leaves(result)), function
        return result


@every_method
def test_no_tensor_is_made_on_the_default_device(name):
    x, model = torch.from_numpy(blobs()).float(), quick(name, device="cpu")
    with torch.device("meta"), NoMeta():
        assert model.fit(x).transform(x + 0.1).isfinite().all()


@every_method
def test_the_torch_definitions_alone_can_do_a_fit(name, monkeypatch):
    """This is the route that a GPU takes when it has no kernel."""
    x = torch.from_numpy(blobs()).float()
    wanted = quick(name, device="cpu").fit_transform(x)
    monkeypatch.setattr(Operation, "__call__", lambda self, *a: self.definition(*a))
    with torch.device("meta"), NoMeta():
        model = quick(name, device="cpu")
        z, placed = model.fit_transform(x), model.transform(x + 0.1)
    assert placed.isfinite().all()
    if name == "tsne":
        assert float(model.kl_divergence_) < 1.5 * float(quick(name).fit(x).kl_divergence_)
    elif name in ("umap", "pacmap", "parametric"):  # they draw other rows when those are in another order
        assert recall(x, z) > recall(x, wanted) - 0.06
    else:
        assert_near(z, wanted, 1e-3)


@every_method
def test_a_solver_resumes_to_the_same_bits(name, device):
    model = quick(name, device=device)
    wanted = clone(model).fit_transform(blobs())
    state = None
    while state is None or not state["done"]:  # a new solver for every step
        problem = model.check_input(blobs())
        solver = model.solver_for(problem)
        if state:
            solver.load_state_dict(state)
        with torch.no_grad():
            solver.step()
        assert all(np.isfinite(value) for value in solver.progress().values())
        stream = io.BytesIO()
        torch.save(solver.state_dict(), stream)
        state = torch.load(io.BytesIO(stream.getvalue()), weights_only=True, map_location="cpu")
    solver = model.solver_for(problem)
    solver.load_state_dict(state)
    model.finish(problem, solver)
    np.testing.assert_array_equal(model.training_positions(problem).cpu(), wanted)


@every_method
def test_a_failed_fit_loses_nothing(name):
    model = quick(name)
    with pytest.raises(NotFittedError):
        model(torch.ones(3, 5))
    wanted = model.fit(blobs()).transform(blobs())
    with pytest.raises(ValueError, match="n_components"):
        model.set_params(n_components=99).fit(blobs(20, 3))
    np.testing.assert_array_equal(model.transform(blobs()), wanted)


@every_method
def test_a_layer_follows_its_parent(name, device):
    x = torch.from_numpy(blobs()).float()
    net = nn.Sequential(quick(name, device="cpu").fit(x), nn.Linear(2, 1))
    wanted = net(x + 0.1)
    assert len([weight for weight in net.parameters() if weight.requires_grad]) == 2
    for dtype in (torch.float64, torch.float32):
        net.to(device, dtype)
        assert {(b.device.type, b.dtype) for b in net.buffers() if b.is_floating_point()} == {
            (device[:4], dtype)
        }
        assert_near(net(x.to(device, dtype) + 0.1), wanted, 1e-3)


@pytest.mark.parametrize("name", CLOSED_FORM)
def test_a_closed_form_passes_gradients_and_fine_tunes(name, device):
    x = torch.from_numpy(blobs()).to(device)
    model = quick(name, device=device).fit(x)
    assert torch.autograd.gradcheck(model, (x[:3] + 0.1).requires_grad_())
    optimizer, before = torch.optim.Adam(model.unfreeze().parameters(), 1e-4), model.transform(x)
    model(x).square().sum().backward()
    optimizer.step()
    assert model.transform(x).square().sum() < before.square().sum()
    blank = clone(model)
    blank.load_state_dict(model.state_dict())
    assert torch.equal(blank.transform(x), model.transform(x))


@pytest.mark.not_pretend
@pytest.mark.parametrize("name", CLOSED_FORM)
def test_a_closed_form_exports(name, device):
    x = torch.from_numpy(blobs()).to(device)
    model = quick(name, device=device).fit(x)
    exported = torch.export.export(
        nn.Sequential(model), (x[:7],), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    torch.testing.assert_close(exported.module()(x), model(x))


@every_method
def test_a_fit_works_when_determinism_is_demanded(name, device):
    x = np.round(blobs(90))  # with ties
    torch.use_deterministic_algorithms(True)
    try:
        for given in (x, scipy.sparse.csr_array(x)):
            assert np.isfinite(quick(name, device=device, n_components=3).fit(given).transform(x + 0.1)).all()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - CLOSED_FORM))
def test_a_search_refuses_a_gradient(name):
    x = torch.from_numpy(blobs())
    model = quick(name).fit(x)
    with pytest.raises(RuntimeError, match="has no gradient"):
        model(x.clone().requires_grad_()).sum().backward()
    with pytest.raises(ValueError, match="no closed form"):
        model.unfreeze()


@every_method
def test_a_misspelt_extra_input_is_named(name):
    with pytest.raises(TypeError, match="takes no 'wieghts'"):
        quick(name).fit(blobs(), wieghts=1)


def test_a_pipeline_can_route_an_extra_input():
    weights, model = np.arange(1.0, 1771), quick("metric_mds")
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(model).set_fit_request(weights=True)).fit(blobs(), weights=weights)
    np.testing.assert_array_equal(routed[0].embedding_, model.fit_transform(blobs(), weights=weights))
