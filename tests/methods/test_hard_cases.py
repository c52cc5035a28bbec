"""Hard but ordinary inputs, for every method."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning

from tests.support import assert_near, blobs, numpy, quick, recall
from torchreduce.exceptions import RankWarning
from torchreduce.methods import METHODS

AMPLIFY_ROUNDING = ("tsne", "umap", "pacmap", "autoencoder", "parametric")
SHIFT_INVARIANT = [name for name in METHODS if name != "nmf"]
UNITLESS = ("kernel_pca", "ica", "spectral", "diffusion_map", "phate", *AMPLIFY_ROUNDING)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_method = pytest.mark.parametrize("name", METHODS)


def first_step(name, x, device):
    if name == "pacmap":  # which has no shorter fit
        solver = (model := quick(name, device=device)).solver_for(model.check_input(x))
        solver.step()
        return solver.result()["embedding_"]
    briefly = {"tsne": {"max_iter": 1, "early_iter": 0}, "umap": {"n_epochs": 1}}.get(name, {"max_epochs": 1})
    return quick(name, device=device, **briefly).fit_transform(x)


def assert_same_fit(name, x, clean, device, factor=1.0):
    z, wanted = (quick(name, device=device).fit_transform(t).astype(float) for t in (x, clean))
    if name in AMPLIFY_ROUNDING:
        assert_near(first_step(name, x, device), first_step(name, clean, device), 2e-3)
        assert recall(clean, z, 5) > recall(clean, wanted, 5) - 0.08  # rounding alone moves it by 0.025 or so
    else:
        assert_near(z / (1 if name in UNITLESS else factor), wanted, 3e-3)


@pytest.mark.parametrize("name", SHIFT_INVARIANT)
@pytest.mark.parametrize("shift", [1e4, 1e6])
def test_a_large_offset_in_float32(name, shift, device):
    x = (blobs() + shift).astype(np.float32)
    assert_same_fit(name, x, x.astype(float) - x.astype(float).mean(0), device)


@pytest.mark.parametrize("shift", [1e4, 1e6])
def test_nmf_of_a_large_offset_is_as_good_as_in_float64(shift, device):
    x = (blobs() + shift).astype(np.float32)
    fits = [(quick("nmf", device=device), t) for t in (x, x.astype(float))]
    errors = [np.linalg.norm(m.inverse_transform(m.fit_transform(t).astype(float)) - t) for m, t in fits]
    assert errors[0] < errors[1] + 1e-6 * np.linalg.norm(x)


@every_method
@pytest.mark.parametrize("factor", [1e-20, 1000, 1e20])
def test_any_unit_in_float32(name, factor, device):
    x = blobs() + np.random.default_rng(1).random((60, 5)) / 16  # off the grid, so that no distances tie
    assert_same_fit(name, (x * factor).astype(np.float32), x, device, factor)


@every_method
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.float16])
def test_narrow_and_integer_types(name, dtype, device):
    x = np.round(7 * blobs()).clip(0, 127)
    z = quick(name, device=device).fit_transform(x.astype(dtype))
    np.testing.assert_array_equal(z, quick(name, device=device).fit_transform(x.astype(z.dtype)))


@pytest.mark.parametrize("name", SHIFT_INVARIANT)
@pytest.mark.parametrize("place", [0, 5])
def test_a_constant_column_has_no_effect(name, place, device):
    x = blobs().astype(np.float32)
    assert_same_fit(name, np.insert(x, place, 14.62, axis=1), x, device)


@every_method
def test_repeated_rows_are_kept_counted_and_mapped_together(name, device):
    x = np.array([[1, 0], [-1, 0]] * 10 + [[0, 2], [0, -2]], float) + 2
    z = quick(name, device=device).fit_transform(x)
    assert z.shape == (22, 2)
    assert_near(z[2:20], np.tile(z[:2], (9, 1)), 1e-9)
    if name in ("pca", "classical_mds", "metric_mds", "sammon"):
        assert_near(np.abs(z[:, 0]), np.abs(x[:, 0] - 2), 1e-6)


@every_method
@pytest.mark.parametrize("value", [0.0, 14.62])
def test_all_rows_equal(name, value, device):
    model, x = quick(name, device=device), np.full((20, 3), value, np.float32)
    if name == "ica":
        with pytest.raises(ValueError, match="rank 0"):
            model.fit(x)
        return
    with pytest.warns(RankWarning, match="rank [01]"):
        z = model.fit_transform(x)
    assert np.isfinite(z).all()
    assert_near(z, np.tile(z[0], (20, 1)), 1e-6)
    assert np.isfinite(model.transform(x + 1)).all()


@every_method
@pytest.mark.parametrize(
    ("shape", "cause"), [((1, 3), "1 sample"), ((0, 3), "0 sample"), ((9, 0), "0 feature")]
)
def test_too_little_data(name, shape, cause):
    with pytest.raises(ValueError, match=cause):
        quick(name).fit(np.ones(shape))


@every_method
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 1e200])
def test_a_bad_value_is_named(name, value, device):
    frame = pd.DataFrame(blobs(), columns=list("abcde"))
    model = quick(name, device=device).fit(frame)
    frame.iloc[7, 3] = value
    if name == "nmf" and np.isnan(value):
        assert np.isfinite(model.fit_transform(frame)).all()
        return
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match=r"row 7, column 3 \('d'\)"):
            call(frame)


@every_method
def test_more_components_than_the_shape_allows(name):
    x = blobs(8, 2)
    with pytest.raises(ValueError, match="at most " + {"kernel_pca": "8", "tsne": "3"}.get(name, "2")):
        quick(name, n_components=9).fit(x)


@every_method
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_more_components_than_the_rank(name, dtype, device):
    x = (blobs()[:, :2] @ np.array([[0.3, 0.7, 1.1, 0.2], [0.9, 0.1, 0.4, 0.6]])).astype(dtype)
    model = quick(
        name, n_components=3, device=device, **({"kernel": "linear"} if name == "kernel_pca" else {})
    )
    if name == "ica":
        with pytest.raises(ValueError, match="rank 2"):
            model.fit(x)
        return
    with pytest.warns(RankWarning, match="rank 2"):
        z = model.fit_transform(x)
    for positions in (z, model.transform(x + 0.3)):
        assert list(positions.any(0)) == [True, True, False]


@every_method
def test_a_row_has_one_position_in_any_batch(name, device):
    x, new = blobs(), blobs(70)[60:] + 0.03
    model = quick(name, device=device)
    z = model.fit_transform(x)
    mixed = model.transform(np.concatenate([new, x[::-1]]))
    assert_near(mixed[10:][::-1], z, 1e-7)
    assert_near(np.concatenate([model.transform(row[None]) for row in new]), mixed[:10], 1e-7)
    assert_near(model.transform(x.astype(np.float32) * np.float32(1 + 2e-7)), z, 1e-4)


@every_method
def test_wrong_arguments_and_columns_are_named(name):
    with pytest.raises(TypeError, match="n_componets"):
        METHODS[name](n_componets=2)
    for argument, value in (
        ("n_components", -1),
        ("device", "gpu"),
        ("random_state", 0.5),
        ("verbose", "no"),
    ):
        with pytest.raises(ValueError, match=argument):
            quick(name, **{argument: value}).fit(blobs())
    for columns in (list("abcde"), [10, 11, 12, 13, 14]):
        frame = pd.DataFrame(blobs(), columns=columns)
        model = quick(name).fit(frame)
        with pytest.raises(ValueError, match=f"missing: '{columns[2]}'"):
            model.transform(frame.drop(columns=columns[2]))
        with pytest.raises(ValueError, match=f"another order: '{columns[4]}'"):
            model.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="do not hold numbers: 'site'"):
        quick(name).fit(frame.assign(site="north"))


@every_method
def test_any_memory_layout(name, device):
    x = blobs()
    frozen = x.copy()
    frozen.flags.writeable = False
    wanted = quick(name, device=device).fit_transform(x)
    for other in (frozen, x[::-1].copy()[::-1], np.asfortranarray(x), x.astype(">f8"), x.tolist()):
        np.testing.assert_array_equal(quick(name, device=device).fit_transform(other), wanted)


@pytest.mark.parametrize(
    "name", ["pca", "kernel_pca", "classical_mds", "metric_mds", "sammon", "nonmetric_mds"]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_map_follows_rotations_and_row_order(name, seed, device):
    rng = np.random.default_rng(seed)
    x, order = blobs(seed=seed) + rng.random((60, 5)) / 16, rng.permutation(60)
    turned = (x @ np.linalg.qr(rng.normal(size=(5, 5))).Q + rng.normal(size=5))[order]
    settings = {"n_init": 1, "tol": 1e-10} if "n_init" in METHODS[name]().get_params() else {}
    z, wanted = (quick(name, device=device, **settings).fit_transform(t) for t in (turned, x))
    assert_near(pdist(z), pdist(wanted[order]), 1e-4)


@pytest.mark.parametrize("name", ["ica", "nmf", "metric_mds", "sammon", "nonmetric_mds"])
def test_an_iteration_limit_is_reported(name):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert np.isfinite(numpy(quick(name, n_components=3, max_iter=1).fit_transform(blobs()))).all()
