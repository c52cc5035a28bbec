import json
import os
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks

import pandas as pd
import pytest
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared"

if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:  # the workers already fill the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


def need(present, reason):
    """Skip for a user who lacks something; fail in CI, which must have everything."""
    if not present:
        (pytest.fail if os.environ.get("TORCHREDUCE_NO_SKIPS") else pytest.skip)(reason)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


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
