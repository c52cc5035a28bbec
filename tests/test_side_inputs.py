"""What `fit` and `transform` take beside the rows is checked once, for any method that declares it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import torchreduce as tr
from examples.lab.within import WithinBatchPCA
from tests.support import assert_near, blobs
from torchreduce.core.reducer import Reducer
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import DirectSolver

X = pd.DataFrame(blobs(), [f"s{row}" for row in range(60)])
BATCH = pd.Series(["b", "a"] * 30, X.index)


class Regression(Reducer):
    """Its map is its prediction of the target, so it would flatter itself on its own rows."""

    side_inputs = {"y": SideInput("numbers", is_required=True)}  # noqa: RUF012

    def _solver(self, problem):
        weights = torch.linalg.pinv(problem.rows.whole()) @ problem.side["y"]
        return DirectSolver(lambda: {"weights_": weights, "n_components_": weights.shape[1]}, problem.device)

    def _map(self, x):
        return x @ self.tensors.weights_


def test_values_are_matched_by_id_and_classes_keep_their_meaning(tmp_path):
    shifted = X.add(100 * (BATCH == "a"), axis=0)
    model = WithinBatchPCA()
    z = model.fit_transform(shifted, batch=BATCH[::-1])
    assert_near(z, WithinBatchPCA().fit_transform(X.to_numpy(), batch=BATCH.to_numpy()), 1e-9)
    model.save(tmp_path / "model.pt")
    is_b = (BATCH == "b").to_numpy()
    assert_near(tr.load(tmp_path / "model.pt").transform(shifted[is_b], batch=["b"] * 30), z[is_b], 1e-9)
    assert_near(model(torch.tensor(shifted.to_numpy()), batch=BATCH.to_numpy()), z, 1e-9)


@pytest.mark.parametrize(
    ("call", "side", "error", "words"),
    [
        ("fit", {}, ValueError, "needs batch"),
        ("fit", {"batch": ["a"] * 59}, ValueError, "59 values in batch for 60 rows"),
        ("fit", {"batch": [None, *["a"] * 59]}, ValueError, "missing for row"),
        ("fit", {"batch": BATCH, "bach": BATCH}, TypeError, "takes no 'bach'"),
        ("transform", {}, ValueError, "needs batch"),
        ("transform", {"batch": ["c"] * 60}, ValueError, "'c', which the fit never saw"),
        ("transform", {"batch": BATCH, "y": BATCH}, TypeError, "takes no 'y'"),
    ],
)
def test_a_bad_side_input_is_named(call, side, error, words):
    model = WithinBatchPCA().fit(X, batch=BATCH)
    with pytest.raises(error, match=words):
        getattr(model, call)(X, **side)


def test_a_pipeline_routes_a_side_input():
    with sklearn.config_context(enable_metadata_routing=True):
        method = WithinBatchPCA().set_fit_request(batch=True).set_transform_request(batch=True)
        pipeline = make_pipeline(StandardScaler(with_std=False), method).fit(X, batch=BATCH)
        found = pipeline.transform(X, batch=BATCH)
    assert_near(found, WithinBatchPCA().fit_transform(X, batch=BATCH), 1e-9)


def test_any_method_that_declares_a_target_is_scored_on_rows_that_it_never_saw():
    draws = np.random.default_rng(0)
    x, labels = draws.normal(size=(100, 300)), draws.integers(2, size=100)
    model = Regression()
    z = model.fit_transform(x, labels)
    assert tr.analysis.quality(x, z, labels)["knn_accuracy"] == 1
    assert tr.analysis.quality(x, z, labels, model=model)["knn_accuracy"] < 0.7
