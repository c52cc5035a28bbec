import gc
import importlib.util
import json
import os
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks

import pandas as pd
import pytest
import threadpoolctl
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared"

if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:  # the workers already fill the cores
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)  # of libraries that were loaded before this file
    os.environ["OMP_NUM_THREADS"] = "1"


def need(present, reason):
    """Skip for a user who lacks something; fail in CI, which must have everything."""
    if not present:
        (pytest.fail if os.environ.get("TORCHREDUCE_NO_SKIPS") else pytest.skip)(reason)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["pretend", "real"],
        help="run only the tests that take a device, and only on that GPU",
    )


def pytest_generate_tests(metafunc):
    usual = ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    chosen = {"pretend": ["cuda:1"], "real": ["cuda"]}.get(metafunc.config.option.gpu, usual)
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", chosen)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [chosen[-1]])


def pytest_collection_modifyitems(config, items):
    """The pretend GPU takes over its process, so its tests have a run of their own."""

    def is_wanted(item):
        if "meter" in item.fixturenames:
            return config.option.gpu == "pretend"
        if config.option.gpu == "pretend" and item.get_closest_marker("not_pretend"):
            return False
        if "gpu" in item.fixturenames:
            return item.callspec.params["gpu"] != "cpu"
        return not config.option.gpu or "device" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def pretend_gpu(pytestconfig):
    if pytestconfig.option.gpu != "pretend":
        return None
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    pretend = importlib.import_module("tests.gpu.pretend")
    pretend.install()
    return pretend


@pytest.fixture(autouse=True)
def rules_of_every_gpu_test(pretend_gpu):
    if not pretend_gpu:
        yield
        return
    meter, state = pretend_gpu.meter, pretend_gpu.state
    meter.unrepeatable.clear()
    state.used.clear()
    yield
    meter.size = pretend_gpu.CARD_BYTES
    assert not meter.unrepeatable
    assert not state.used - state.tried, "a binary ran that no trial had checked"


@pytest.fixture(autouse=True)
def no_test_leaves_other_threads():
    """scanpy's numba raises torch's count. Threads that wait for a busy core slow later tests tenfold."""
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.fixture
def meter(pretend_gpu):
    gc.collect()
    pretend_gpu.meter.reset()
    return pretend_gpu.meter


@pytest.fixture(scope="session")
def shared():
    need((SHARED / "data").is_dir(), "the reference data, ../shared, is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def expected(shared):
    """R's answers."""
    return json.loads((shared / "data" / "expected.json").read_text())


@pytest.fixture(scope="session")
def read(shared):
    def table(name):
        unlabelled = name in ("iris", "foetal_ecg")
        frame = pd.read_csv(shared / "data" / f"{name}.csv", index_col=None if unlabelled else 0)
        return frame.iloc[:, :4] if name == "iris" else frame.T if name == "golub" else frame

    return table
