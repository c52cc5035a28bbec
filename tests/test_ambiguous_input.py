"""Input that could be read in two ways gets a question, and not a guess."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

import torchreduce as tr
from tests.support import assert_near, blobs, quick
from tests.training.support import run
from torchreduce.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
D = tr.dissimilarity(blobs())
BOTH_WAYS = r"metric='precomputed'.*tr\.as_features"


@pytest.mark.parametrize("name", [name for name, kind in METHODS.items() if "metric" in kind().get_params()])
def test_a_method_asks_what_a_square_table_is(name):
    for given in (D, pd.DataFrame(D), torch.tensor(D).float(), D.tolist()):
        with pytest.raises(ValueError, match=BOTH_WAYS):
            quick(name).fit(given)
    assert quick(name).fit(tr.as_features(D)).transform(D).shape == (60, 2)
    assert quick(name).fit(D + np.eye(60)).n_features_in_ == 60


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tr.neighbors(x, metric="cosine"),
        lambda x: tr.dissimilarity(x),
        lambda x: tr.analysis.quality(x, blobs()[:, :2]),
        lambda x: tr.analysis.permanova(x, np.arange(60) % 3),
        lambda x: tr.analysis.spanning_tree(x),
        lambda x: tr.analysis.choose_k(x, "metric_mds", [1, 2], n_init=1),
        lambda x: tr.losses.StressLoss()(torch.tensor(blobs()), x),
    ],
)
def test_so_does_all_else_that_takes_a_metric(call):
    with pytest.raises(ValueError, match=BOTH_WAYS):
        call(D)
    assert call(tr.as_features(D)) is not None


def test_marked_features_are_plain_features():
    padded = np.c_[D, np.zeros(60)]
    assert_near(*(tr.ClassicalMDS().fit_transform(x) for x in (tr.as_features(D), padded)), 1e-9)


@pytest.mark.parametrize("task", ["fit", "compare"])
def test_a_run_asks_before_a_pca_step_can_hide_it(task, tmp_path):
    np.save(tmp_path / "d.npy", D)
    words = (
        f"task={task}",
        *["task.methods=[umap]"] * (task == "compare"),
        "method=umap",
        "data=file",
        f"data.path={tmp_path}/d.npy",
    )
    with pytest.raises(ValueError, match=r"method\.metric=precomputed.*data\.as_features=true"):
        run(*words, f"run_dir={tmp_path}/refused")
    scores = run(*words, "data.as_features=true", f"run_dir={tmp_path}/run")
    assert scores["umap/trustworthiness" if task == "compare" else "trustworthiness"] > 0.9


def test_activations_are_not_taken_for_images(tmp_path):
    x = torch.randn(40, 8, 12, generator=torch.Generator().manual_seed(0))
    np.save(tmp_path / "x.npy", x.numpy())
    for call in (
        lambda: quick("autoencoder").fit(x),
        lambda: quick("parametric").fit(x.abs().numpy()),
        lambda: tr.PCA().fit(TensorDataset(x)),
        lambda: tr.UMAP().fit(TensorDataset(x)),
        lambda: tr.read(tmp_path / "x.npy"),
    ):
        with pytest.raises(ValueError, match=r"shape \(8, 12\).*x\.mean\(1\).*x\[:, None\]"):
            call()
    for images, shape in ((x[:, None], None), (x.sigmoid(), None), (x, (8, 12))):
        assert quick("autoencoder", max_epochs=1, image_shape=shape).fit(images).layout_["image"] == [
            1,
            8,
            12,
        ]
