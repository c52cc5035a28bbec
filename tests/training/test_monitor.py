"""`EmbeddingMonitor` in someone's own training. Run as a script, this trains in two processes."""

import random
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import loggers
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchreduce as tr
from tests.support import blobs, quick
from tests.training.support import ROOT, shell
from tests.training.test_tracking import from_wandb
from torchreduce.training.activations import recording

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = TensorDataset(torch.tensor(blobs(90), dtype=torch.float32), torch.arange(90) % 3)


class Noisy(TensorDataset):
    def __getitem__(self, row):
        x, label = DATA[row]
        return x + 0.1 * (torch.rand(()) + np.random.rand() + random.random()), label


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 6))
        self.head = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 3))
        self.tap = nn.Identity()

    def watch(self, x):
        self.tap(x)

    def forward(self, x):
        return self.head(self.body(x))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def train(callbacks, resume=None, **options):
    lightning.seed_everything(0, verbose=False)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(callbacks=callbacks, accelerator="cpu", **quiet | {"max_epochs": 3} | options)
    loaders = (DataLoader(Noisy(*DATA.tensors), 16, shuffle=True) for _ in range(2))
    trainer.fit(model := Classifier(), *loaders, ckpt_path=resume)
    return trainer, model


@pytest.fixture(autouse=True)
def no_seed_is_left_behind(monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")


def test_the_training_is_untouched_and_the_maps_follow_each_other():
    monitor = tr.callbacks.EmbeddingMonitor("body", rows=60)
    outcomes = []
    for callbacks in ([], [monitor]):
        model = train(callbacks)[1]
        outcomes.append((model.state_dict(), torch.rand(1), np.random.rand(), random.random()))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert list(monitor.maps) == [1, 2, 3]
    assert monitor.labels.tolist() == (np.linspace(0, 89, 60).round() % 3).tolist()
    before, after = monitor.maps[2], monitor.maps[3]
    assert monitor.scores[3]["disparity"] < 0.05
    assert np.square(after - before).sum() < 0.1 * np.square(before).sum()


def test_it_maps_the_layers_own_output_in_evaluation_mode():
    monitor = tr.callbacks.EmbeddingMonitor("body", DATA, method=tr.PCA(6), every=3)
    model = train([monitor])[1].eval()
    assert tr.analysis.disparity(monitor.maps[3], model.body(DATA.tensors[0]).detach()) < 1e-6


@pytest.mark.parametrize("name", ["csv", "tensorboard", "mlflow", "wandb"])
def test_each_logger_gets_the_scores_and_the_figures(name, tmp_path, monkeypatch):
    for variable, value in {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(variable, value)
    store = {
        "tracking_uri": f"sqlite:///{tmp_path}/mlflow.db",
        "artifact_location": (tmp_path / "files").as_uri(),
    }
    logger = {
        "csv": lambda: loggers.CSVLogger(tmp_path),
        "tensorboard": lambda: loggers.TensorBoardLogger(tmp_path),
        "mlflow": lambda: loggers.MLFlowLogger(**store),
        "wandb": lambda: loggers.WandbLogger(save_dir=tmp_path, offline=True),
    }[name]()
    monitor, key = tr.callbacks.EmbeddingMonitor("body", method=quick("umap")), "embedding/trustworthiness"
    train([monitor], logger=logger, max_epochs=2)
    if name == "csv":
        logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")[key].tolist()
    elif name == "tensorboard":
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(logger.log_dir).Reload()
        logged = [event.value for event in events.Scalars(key)]
        assert [image.step for image in events.Images("embedding/map")] == [6, 12]
    elif name == "mlflow":
        logged = [metric.value for metric in logger.experiment.get_metric_history(logger.run_id, key)]
    else:
        logger.experiment.finish()
        logged = list(from_wandb(tmp_path)[1][key].values())
    assert logged == pytest.approx([scores["trustworthiness"] for scores in monitor.scores.values()])
    assert name == "tensorboard" or len([*tmp_path.rglob("*.png")]) == 2


def test_a_resumed_training_goes_on_from_the_last_map(tmp_path):
    first, second = (tr.callbacks.EmbeddingMonitor("body", DATA) for _ in range(2))
    train([first], max_epochs=2)[0].save_checkpoint(tmp_path / "last.ckpt")
    train([second], tmp_path / "last.ckpt")
    np.testing.assert_array_equal(second.maps[2], first.maps[2])
    assert second.scores[3]["disparity"] < 0.05


def test_a_wrong_layer_is_refused_at_once_and_a_broken_one_only_warns():
    with pytest.raises(ValueError, match=r"no layer 'bdoy'. It has body"):
        train([tr.callbacks.EmbeddingMonitor("bdoy")])
    monitor = tr.callbacks.EmbeddingMonitor(
        "body", forward=lambda module, batch: (module(batch[0] * torch.nan), None)[1]
    )
    with pytest.warns(RuntimeWarning, match=r"no map for epoch 1.*NaN"):
        train([monitor], max_epochs=1)


def test_the_scores_depend_on_the_outputs_and_not_on_earlier_maps():
    x, noise = torch.tensor(load_digits().data[:300]).float(), torch.randn(300, 64)
    after_noise, at_once = (
        tr.callbacks.EmbeddingMonitor("tap", TensorDataset(torch.arange(300)), forward=forward, name=name)
        for name, forward in {
            "a": lambda module, rows: module.watch((x if module.current_epoch else noise)[rows[0]]),
            "b": lambda module, rows: module.watch(x[rows[0]]),
        }.items()
    )
    train([after_noise, at_once])
    assert after_noise.scores[2]["trustworthiness"] == at_once.scores[1]["trustworthiness"]
    assert after_noise.scores[3] == after_noise.scores[2] | {"disparity": pytest.approx(0, abs=1e-9)}
    shown = tr.analysis.quality(x, after_noise.maps[2])["trustworthiness"]
    assert shown >= at_once.scores[1]["trustworthiness"] - 0.005


def rows_of(model, layer, *inputs, axes=None, batch=6):
    with recording(model, layer, batch, axes) as rows:
        output = model(*inputs)
    return rows[-1], output


@pytest.mark.parametrize("length", [6, 9])
def test_a_layers_axes_are_read_from_the_model(length):
    x = torch.randn(6, length, 4)
    convolution = nn.Sequential(nn.Conv1d(4, 5, 1), nn.ReLU())
    rows, output = rows_of(convolution, convolution[1], x.mT)
    torch.testing.assert_close(rows, output.mean(2))
    for batch_first in (False, True):
        lstm = nn.LSTM(4, 5, batch_first=batch_first)
        block = nn.Sequential(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=batch_first), nn.Linear(4, 3), nn.GELU()
        )
        for model in (lstm, block):
            rows, output = rows_of(model, model, x if batch_first else x.transpose(0, 1))
            torch.testing.assert_close(rows, (output[0] if model is lstm else output).mean(int(batch_first)))
    packed = nn.utils.rnn.pack_sequence([x[row, : 1 + row] for row in range(6)], enforce_sorted=False)
    torch.testing.assert_close(rows_of(lstm, lstm, packed)[0][2], lstm(x[2, :3])[0].mean(0))


def test_unclear_axes_are_asked_for():
    layer, x = nn.Identity(), torch.randn(6, 9, 4)
    for axes in (None, (1, 2), (0, 3)):
        with pytest.raises(ValueError, match=r"shape \(6, 9, 4\).*axes=\(0, 2\)"):
            rows_of(layer, layer, x, axes=axes)
    torch.testing.assert_close(rows_of(layer, layer, x, axes=(0, 1))[0], x.mean(2))


@pytest.mark.slow
def test_under_ddp(tmp_path):
    done = shell(
        [sys.executable, __file__],
        tmp_path,
        PYTHONPATH=str(ROOT),
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert done.returncode == 0, done.stderr
    assert [(tmp_path / f"rank{rank}").read_text() for rank in (0, 1)] == ["[90, 90, 90]", "[]"]


if __name__ == "__main__":
    watcher = tr.callbacks.EmbeddingMonitor("body")
    runs = [train(callbacks, devices=2, strategy="ddp") for callbacks in ([], [watcher])]
    torch.testing.assert_close(*(model.state_dict() for _, model in runs), rtol=0, atol=0)
    Path(f"rank{runs[1][0].global_rank}").write_text(str([len(z) for z in watcher.maps.values()]))
