"""The bulk steps beside limma's, on the made-up table that `limma.R` wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr

R = json.loads(Path(__file__).with_name("limma.json").read_text())
SAMPLES, VALUES = pd.DataFrame(R["samples"]), np.array(R["values"], float)


def assert_as_in_r(found, name):
    np.testing.assert_allclose(found, np.array(R[name], float), rtol=0, atol=1e-10)


def test_quantiles_are_those_of_normalize_quantiles():
    assert_as_in_r(tr.Preprocess(log2=True, quantile=True).fit_transform(VALUES), "quantiles")


@pytest.mark.parametrize("offset", [0, 1e9])
def test_regression_is_remove_batch_effect(offset, device):
    side = {"batch": SAMPLES.batch, "covariates": SAMPLES[["sex"]].assign(age=SAMPLES.age + offset)}
    model = tr.RegressOut(device=device).fit(np.log2(VALUES), design=SAMPLES.arm, **side)
    found = model.transform(np.log2(VALUES), **side)
    np.testing.assert_allclose(found, np.array(R["removed"], float), rtol=0, atol=1e-7 if offset else 1e-10)
    assert_as_in_r(
        tr.RegressOut(device=device).fit_transform(np.log2(VALUES), batch=SAMPLES.batch), "batch_alone"
    )
