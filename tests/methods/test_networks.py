import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, load_iris
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import torchreduce as tr
from tests.support import assert_near, blobs, metric_stress, nonmetric_stress, numpy, sammon_stress

DIGITS, LABELS = load_digits(return_X_y=True)


def error(model, x):
    return ((model.inverse_transform(model.fit_transform(x)) - x) ** 2).sum()


def own_modules():
    encoder = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Tanh(), nn.Linear(8, 2))
    return {"encoder": encoder, "decoder": nn.Linear(2, 5)}


@pytest.mark.parametrize("name", ["iris", "usarrests", "iris in odd units"])
@pytest.mark.not_pretend
def test_defaults_beat_pca_on_a_small_table(name, request, device):
    x = request.getfixturevalue("read")(name).to_numpy() if name == "usarrests" else load_iris().data
    x = x * [1e6, 1e5, 1e6, 3e6] + 1e9 if "units" in name else (x - x.mean(0)) / x.std(0)
    assert error(tr.Autoencoder(2, device=device), x) < 0.9 * error(tr.PCA(2), x)


@pytest.mark.parametrize("shape", [(8, 8), (1, 8, 8), (2, 7, 3)])
def test_images_get_a_convolutional_network(shape, device, tmp_path):
    x = DIGITS[:300, : np.prod(shape)].reshape(-1, *shape).astype(np.float32)
    model = tr.Autoencoder(6, max_epochs=20, batch_size=32, device=device)
    assert error(model, x) < 0.5 * ((x - x.mean(0)) ** 2).sum()
    assert any(isinstance(layer, nn.Conv2d) for layer in model.encoder_.modules())
    model.save(tmp_path / "model.pt")
    assert_near(tr.load(tmp_path / "model.pt")(torch.from_numpy(x)), model.transform(x), 1e-5)


def test_own_modules_are_copied_saved_as_weights_and_handed_back(device, tmp_path):
    modules, x = own_modules(), blobs()
    before, model = (
        modules["decoder"].weight.clone(),
        tr.Autoencoder(2, max_epochs=30, device=device, **modules),
    )
    z = model.fit_transform(x)
    assert torch.equal(modules["decoder"].weight, before)
    np.testing.assert_array_equal(model.fit_transform(x), z)
    np.testing.assert_array_equal(model.train().transform(x), z)
    model.save(tmp_path / "model.pt")
    np.testing.assert_array_equal(
        tr.load(tmp_path / "model.pt", device=device, **own_modules()).transform(x), z
    )
    with pytest.raises(ValueError, match=r"decoder=\.\.\., encoder=\.\.\."):
        tr.load(tmp_path / "model.pt")
    with pytest.raises(ValueError, match="n_components is 3"):
        tr.Autoencoder(3, **modules).fit(x)


def test_training_stops_early_and_keeps_the_best_weights(device):
    x = np.random.default_rng(0).normal(size=(80, 30))
    model = tr.Autoencoder(2, max_epochs=2000, validation_share=0.25, patience=3, device=device)
    problem = model.check_input(x)
    held_out = x[numpy(model.solver_for(problem).validation_rows)]
    model.fit(x)
    assert model.n_iter_ < 500
    kept = ((model.inverse_transform(model.transform(held_out)) - held_out) ** 2).sum(1).mean()
    assert kept == pytest.approx(float(model.learning_curve_[:, 2].min()), rel=1e-4)


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match="learning_rate"):
        tr.Autoencoder(learning_rate=1e12, max_epochs=50).fit(blobs())


@pytest.mark.not_pretend
def test_parametric_tsne_needs_no_neighbours_in_the_batch(device):
    model = tr.ParametricMap(batch_size=32, max_epochs=60, device=device)
    z = model.fit_transform(DIGITS[::2])
    accuracy = KNeighborsClassifier(10).fit(z, LABELS[::2]).score(model.transform(DIGITS[1::2]), LABELS[1::2])
    assert accuracy > 0.86  # seeds give from 0.876 to 0.899


@pytest.mark.parametrize(
    ("loss", "direct", "stress"),
    [
        ("stress", tr.MetricMDS, metric_stress),
        ("sammon", tr.Sammon, sammon_stress),
        ("nonmetric", tr.NonmetricMDS, nonmetric_stress),
    ],
)
@pytest.mark.not_pretend
def test_parametric_stress_is_near_the_direct_fits(loss, direct, stress, device):
    x, new = DIGITS[::2] * 1000, DIGITS[1::4] * 1000
    model = tr.ParametricMap(loss=loss, max_epochs=60, batch_size=128, device=device).fit(x)
    assert stress(pdist(new), model.transform(new)) < 1.15 * float(
        direct(n_init=1, tol=1e-5).fit(new).stress_
    )


def test_a_reconstruction_term_trains_a_decoder(device):
    x = torch.from_numpy(blobs()).to(device)
    model = tr.ParametricMap(
        loss="stress", metric="manhattan", reconstruction=1, max_epochs=200, device=device
    ).fit(x)
    assert (model.decoder_(model(x)) - x).square().sum() < 0.2 * (x - x.mean(0)).square().sum()
