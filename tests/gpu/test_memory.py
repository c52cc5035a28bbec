"""Estimates, streaming and falling back to the CPU, on a pretend card of 8 GB and on a scale model of one."""

import gc
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import torchreduce as tr
from tests.memory_jobs import dense, sparse
from tests.support import assert_near, quick
from tests.training.support import embedding, run
from torchreduce.core.neighbor_search import _require_room
from torchreduce.exceptions import DeviceFallbackWarning
from torchreduce.methods.neighbors import starts, umap
from torchreduce.methods.spectral import classical_mds, kernel_pca
from torchreduce.runtime import memory
from torchreduce.runtime.shard import ALONE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DEVICE, SCALE = "cuda:1", 64


def our_modules():
    return [module for name, module in sys.modules.items() if name.startswith("torchreduce.")]


@pytest.fixture
def small_card(meter, monkeypatch):
    """The card, its tiles and its workspace all shrink, so that a few MB show what GB would."""
    for module in our_modules():
        for name in {
            "GPU_TILE_CELLS",
            "LARGEST_TILE_CELLS",
            "UNCHECKED_BYTES",
            "FEW_PAIRS",
            "BLOCK_PAIRS",
        } & vars(module).keys():
            monkeypatch.setattr(module, name, getattr(module, name) // SCALE)
    for module, name in (
        (kernel_pca, "SAMPLE"),
        (classical_mds, "WHOLE_SPECTRUM"),
    ):  # all their pairs are held
        monkeypatch.setattr(module, name, getattr(module, name) // 8)
    monkeypatch.setitem(memory.WORKSPACE_BYTES, "cuda", memory.WORKSPACE_BYTES["cuda"] // SCALE)
    meter.size = meter.held + meter.size // SCALE
    return meter


def on_gpu(kind, *args, **params):
    return kind(*args, device=DEVICE, **params).fit_transform


def ready(n):
    return lambda _: tr.dissimilarity(dense(n, 3)(1), device="cpu")


def umap_of_many_rows(x):
    """With the start that millions of rows get."""
    with mock.patch.object(starts, "MOST_GATHERED_ROWS", 0), mock.patch.object(umap, "MOST_GATHERED_ROWS", 0):
        return tr.UMAP(n_neighbors=30, n_epochs=2, device=DEVICE).fit_transform(x)


def from_disk(job):
    def run_from_disk(x):
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/x.npy", x)
            return job(tr.read(folder, on_disk=True))

    return run_from_disk


TALL, WIDE, SPARSE = dense(40_000, 100), dense(300, 5000), sparse(20_000, 1000, 0.05)
BRIEF = {"max_iter": 2, "n_init": 1}
JOBS = {
    "PCA": (on_gpu(tr.PCA, 10), TALL),
    "PCA, wide": (on_gpu(tr.PCA), WIDE),
    "PCA by SVD": (on_gpu(tr.PCA, solver="svd"), WIDE),
    "PCA, sparse": (on_gpu(tr.PCA, 20), SPARSE),
    "standardising": (tr.Preprocess(standardize=True).fit_transform, TALL),
    "normalising": (tr.Preprocess(1e4, log1p=True, top_features=500).fit_transform, SPARSE),
    "ICA": (on_gpu(tr.ICA, 100, **BRIEF), TALL),
    "NMF": (on_gpu(tr.NMF, 20, **BRIEF), lambda _: TALL(1) ** 0.1 % 0.01),
    "NMF, KL": (on_gpu(tr.NMF, 4, "kl", **BRIEF), dense(10_000, 100, np.float64)),
    "NMF, sparse": (on_gpu(tr.NMF, 10, **BRIEF), SPARSE),
    "kernel PCA": (on_gpu(tr.KernelPCA), dense(3000, 300)),
    "kernel PCA, landmarks": (on_gpu(tr.KernelPCA, landmarks=200), dense(20_000, 100)),
    "classical MDS": (on_gpu(tr.ClassicalMDS), TALL),
    "classical MDS, a matrix": (on_gpu(tr.ClassicalMDS, metric="precomputed"), ready(2000)),
    "metric MDS": (on_gpu(tr.MetricMDS, **BRIEF), dense(3000, 20)),
    "Sammon, a matrix": (on_gpu(tr.Sammon, metric="precomputed", **BRIEF), ready(2000)),
    "nonmetric MDS": (on_gpu(tr.NonmetricMDS, **BRIEF), dense(1200, 5)),
    "nonmetric MDS, ties": (on_gpu(tr.NonmetricMDS, **BRIEF), lambda _: (9 * dense(1000, 5)(1)).round()),
    "t-SNE": (on_gpu(tr.TSNE, early_iter=0, max_iter=1), dense(10_000, 5)),
    "UMAP": (on_gpu(tr.UMAP, n_neighbors=50, n_epochs=2), dense(15_000, 5)),
    "UMAP, many rows": (umap_of_many_rows, dense(25_000, 12)),
    "UMAP, many rows on disk": (from_disk(umap_of_many_rows), dense(25_000, 12)),
    "UMAP, densities": (on_gpu(tr.UMAP, n_neighbors=50, n_epochs=4, densmap=True), dense(8000, 5)),
    "diffusion map": (on_gpu(tr.DiffusionMap, 50), dense(1400, 50)),
    "Isomap": (on_gpu(tr.Isomap), dense(1500, 5)),
    "PHATE": (on_gpu(tr.PHATE), dense(700, 5)),
    "neighbours": (lambda x: tr.neighbors(x, 30, device=DEVICE), dense(20_000, 100)),
    "autoencoder": (on_gpu(tr.Autoencoder, hidden=(700, 700), max_epochs=1), dense(1200, 100)),
    "dissimilarity": (lambda x: tr.dissimilarity(x, metric="cosine", device=DEVICE), dense(3000, 1000)),
    "quality": (lambda x: tr.analysis.quality(x, x[:, :2], sample=200, device=DEVICE), dense(20_000, 100)),
}


@pytest.mark.parametrize("name", JOBS)
def test_an_estimate_covers_the_peak(name, small_card, monkeypatch):
    (job, make), allowed, fits = JOBS[name], [small_card.held], memory.fits

    def note(needed, device, *more):
        allowed.extend([small_card.held + needed] * (device.type == "cuda"))
        return fits(needed, device, *more)

    for module in our_modules():
        if getattr(module, "fits", None) is fits:
            monkeypatch.setattr(module, "fits", note)
    job(make(1))
    assert small_card.tally.launches
    assert small_card.tally.peak <= max(allowed) + memory.WORKSPACE_BYTES["cuda"], small_card.tally.peak_at


def test_umap_of_a_hundred_million_rows_on_disk_fits_80_gb_by_its_estimate(meter):
    rows = torch.zeros(50, device=DEVICE).expand(10**8, 50)
    space = SimpleNamespace(n=len(rows), rows=rows, has_coordinates=True)
    shard = ALONE.with_scratch(mock.Mock(bytes_held=lambda: 0))
    meter.size = meter.held + 80 * 10**9 - rows.nbytes
    _require_room(space, 14, 0, "UMAP", shard)
    with pytest.raises(ValueError, match="Use more processes"):
        _require_room(space, 30, 0, "TSNE", shard)


def test_pca_needs_little_beyond_its_data(meter):
    x, before = dense(400_000, 100)(1), meter.held
    tr.PCA(10, device=DEVICE).fit_transform(x)
    assert x.nbytes < meter.tally.peak - before < 2 * x.nbytes


def test_pca_streams_through_what_is_left_of_a_full_card(meter):
    x, taken = (
        dense(1_000_000, 200)(1),
        torch.empty(meter.size - meter.held - 7 * 10**8, dtype=torch.uint8, device=DEVICE),
    )
    model = tr.PCA(3, device=DEVICE).fit(x)
    assert model.tensors.components_.device == taken.device
    assert_near(model.explained_variance_, [1 / 12, 1 / 48, 1 / 108], 1e-2)


STREAMED = {
    "pca": ("pca", {"standardize": True}, TALL),
    "pca, randomized": ("pca", {"solver": "randomized"}, dense(15_000, 300)),
    "pca, sparse": ("pca", {}, sparse(20_000, 1000, 0.1)),
    "ica": ("ica", BRIEF, TALL),
    "nmf": ("nmf", BRIEF, dense(200_000, 100)),
    "nmf, sparse": ("nmf", BRIEF, sparse(200_000, 1000, 0.06)),
    "autoencoder": ("autoencoder", {"max_epochs": 1, "batch_size": 512}, TALL),
    "parametric": ("parametric", {"max_epochs": 1, "loss": "stress"}, dense(4000, 1000)),
}


@pytest.mark.parametrize("case", STREAMED)
def test_data_larger_than_the_card_is_streamed_to_the_same_result(case, small_card):
    name, params, make = STREAMED[case]
    x, free = make(1), small_card.size - small_card.held
    small_card.size += 10 * free
    wanted = quick(name, device=DEVICE, **params).fit_transform(x)
    gc.collect()
    small_card.size = small_card.held + int(0.95 * (x.nbytes if isinstance(x, np.ndarray) else 8 * x.nnz))
    model = quick(name, device=DEVICE, **params)
    found = model.fit_transform(x)
    assert {buffer.device for buffer in model.buffers()} == {torch.device(DEVICE)}
    if name == "parametric":  # its dissimilarities then come from the CPU
        assert_near(found, wanted, 1e-3)
    else:
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("loss", ["tsne", "umap"])
def test_a_streamed_parametric_map_keeps_its_graph_on_the_host(loss, small_card):
    x = dense(2500, 1600)(1)
    small_card.size = small_card.held + int(0.95 * x.nbytes)
    model = quick("parametric", loss=loss, max_epochs=5, batch_size=128, device=DEVICE)
    assert tr.analysis.quality(x, model.fit_transform(x), device="cpu")["trustworthiness"] > 0.8


def test_transform_streams(small_card):
    x = TALL(1)
    model = quick("classical_mds", metric="manhattan", device=DEVICE).fit(x[:30])
    small_card.size = small_card.held + int(0.95 * x.nbytes)
    assert_near(model.transform(x)[-50:], model.transform(x[-50:]), 1e-6)


def test_auto_uses_the_cpu_and_says_so_when_the_card_is_too_small(small_card, tmp_path):
    x = dense(600, 4000)(1)
    small_card.size = small_card.held + 2 * x.nbytes
    with pytest.raises(ValueError, match="GB of memory on cuda:1"):
        quick("umap", device=DEVICE).fit(x)
    with pytest.warns(DeviceFallbackWarning, match="too little memory"):
        z = quick("umap").fit_transform(x)
    np.testing.assert_array_equal(z, quick("umap", device="cpu").fit_transform(x))
    for call in (tr.neighbors, tr.dissimilarity, tr.analysis.spanning_tree):
        with pytest.warns(DeviceFallbackWarning, match="too little memory"):
            call(x)
    np.save(tmp_path / "x.npy", x)
    words = (
        "data=file",
        f"data.path={tmp_path}/x.npy",
        "method=umap",
        "method.n_neighbors=8",
        "preprocess.pca=null",
    )
    run(*words, f"run_dir={tmp_path}/run")
    assert_near(embedding(tmp_path / "run"), z, 1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_backward_pass_never_holds_every_difference(metric, small_card):
    x = torch.rand(200, 300, device=DEVICE, requires_grad=True)
    for loss in (tr.dissimilarity(x, metric=metric).sum(), tr.losses.StressLoss()(x, x.detach().flip(0))):
        loss.backward()
    assert small_card.tally.peak - small_card.held < len(x) * x.nbytes / 4
    found, x = x.grad, x.detach().cpu().requires_grad_()
    (
        tr.dissimilarity(x, metric=metric, device="cpu").sum() + tr.losses.StressLoss()(x, x.detach().flip(0))
    ).backward()
    assert_near(found, x.grad, 1e-5)
