"""Callbacks for your own Lightning trainer."""

import copy
import itertools
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from sklearn.base import clone
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from torchreduce import analysis, plot
from torchreduce.inputs.batches import BATCH_ROWS, rows_and_labels
from torchreduce.inputs.rules import NONE, integer
from torchreduce.methods import METHODS
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.training.activations import AXES, recording
from torchreduce.training.run.tracking import log_figure

SCORES = ("neighbour_recall", "trustworthiness", "continuity", "distance_correlation", "knn_accuracy")
AS_GOOD = {"trustworthiness": 0.005, "neighbour_recall": 0.02}  # what such a map may lose to a fresh one


class EmbeddingMonitor(Callback):
    """Maps a layer's output on fixed rows after each epoch, and logs the figure and the scores.

    The scores are those of a map that is drawn afresh, so they depend on the layer's output alone. The
    picture goes on from the last one, if that is as good, and is turned onto it. The training's random state
    and its result are untouched. Under DDP the first process does the work.

    Parameters
    ----------
    layer : str or torch.nn.Module
        The submodule whose output is mapped, or its name. Images are averaged over their pixels, and
        sequences over their length.
    data : Dataset or DataLoader, optional
        By default, the trainer's first validation loader. The rows are taken evenly from its whole data set.
    method : a reducer, optional
        By default t-SNE. It is copied for each map.
    rows : int, default 2000
        The most rows to map.
    every : int, default 1
        The epochs between maps.
    forward : function of the module and a batch, optional
        Runs the model on a batch, and gives the batch's labels or None. By default a batch is a tensor x, a
        pair (x, labels) or a mapping with `x` and `y`, and the module is called on x.
    name : str, default "embedding"
        What the logs call it.
    axes : pair of int, optional
        The output's axis of samples, and its axis of features. By default the model's layers show which
        they are. If they do not, the monitor asks.

    Attributes
    ----------
    maps, scores : dict
        By the number of epochs done.
    labels : array or None
    """

    def __init__(
        self,
        layer: str | nn.Module,
        data: Any = None,
        *,
        method: Any = None,
        rows: int = 2000,
        every: int = 1,
        forward: Callable[[LightningModule, Any], Any] | None = None,
        name: str = "embedding",
        axes: tuple[int, int] | None = None,
    ) -> None:
        integer(4).check("rows", rows)
        integer(1).check("every", every)
        (NONE | AXES).check("axes", axes)
        self.layer = layer
        self.data = data
        self.method = method
        self.rows = rows
        self.every = every
        self.forward = forward or _call_on_x
        self.name = name
        self.axes = axes
        self.maps: dict[int, np.ndarray] = {}
        self.scores: dict[int, dict[str, float]] = {}
        self.labels: np.ndarray | None = None
        self._batches: list[tuple[Any, int | None]] = []
        self._last_digest: int | None = None  # of the outputs that were last mapped

    @property
    def state_key(self) -> str:
        return self._generate_state_key(name=self.name)

    def state_dict(self) -> dict[str, Any]:
        last = {epoch: torch.from_numpy(z) for epoch, z in [*self.maps.items()][-1:]}
        return {"last": last, "digest": self._last_digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.maps = {epoch: z.cpu().numpy() for epoch, z in state_dict["last"].items()}
        self._last_digest = state_dict.get("digest")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._layer_of(pl_module)
        if self.data is None and not trainer.enable_validation:
            raise ValueError("EmbeddingMonitor needs data=, since the trainer has no validation loader.")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        source = trainer.val_dataloaders if self.data is None else self.data
        # The validation loader does not exist until validation has begun.
        if epoch % self.every or not trainer.is_global_zero or source is None:
            return
        with isolate_rng(include_cuda=pl_module.device.type == "cuda"), torch.no_grad():
            self._batches = self._batches or list(_fixed_batches(source, self.rows))
            x = self._outputs(trainer, pl_module)
        try:
            z, model = self._map(x)
        except ValueError as error:  # a layer that has died or diverged must not end the training
            warnings.warn(
                f"EmbeddingMonitor has no map for epoch {epoch}. {error}", RuntimeWarning, stacklevel=1
            )
            return
        found = analysis.quality(x, z, self.labels, model=model, device=x.device)
        digest = int(fingerprints(x.reshape(1, -1)))
        scores = {name: found[name] for name in SCORES if name in found}
        if (last := self._last_map(z)) is not None:
            z = last if digest == self._last_digest else self._continued(x, last, z, found)
            scores["disparity"] = analysis.disparity(z, last)
            z = analysis.align(z, last, scale=False)
        self.maps[epoch] = z
        self.scores[epoch] = scores
        self._last_digest = digest
        self._log(trainer, epoch, model)

    def _layer_of(self, module: LightningModule) -> nn.Module:
        layers = dict(module.named_modules())
        if (
            layer := layers.get(self.layer) if isinstance(self.layer, str) else self.layer
        ) not in layers.values():
            raise ValueError(f"The module has no layer {self.layer!r}. It has {', '.join([*layers][1:30])}.")
        assert layer is not None
        return layer

    def _outputs(self, trainer: Trainer, module: LightningModule) -> Tensor:
        outputs = []
        labels = list[Any]()
        modes = [(part, part.training) for part in module.modules()]
        try:
            module.eval()
            for batch, size in self._batches:
                batch = trainer.strategy.batch_to_device(
                    trainer.precision_plugin.convert_input(copy.deepcopy(batch))
                )
                with (
                    recording(module, self._layer_of(module), size, self.axes) as latest,
                    trainer.precision_plugin.forward_context(),
                ):
                    given = self.forward(module, batch)
                if not latest:
                    raise ValueError(
                        f"The layer {self.layer!r} did not run. Pass forward= to EmbeddingMonitor."
                    )
                outputs.append(latest[-1])
                labels += (
                    [] if given is None else given.tolist() if isinstance(given, Tensor) else list(given)
                )
        finally:
            for part, mode in modes:
                part.training = mode
        x = torch.cat(outputs)
        self.labels = np.array(labels) if len(labels) == len(x) else None
        return x

    def _map(self, x: Tensor, start: np.ndarray | None = None) -> tuple[np.ndarray, Any]:
        model = (
            METHODS["tsne"](perplexity=min(30, (len(x) - 1) / 3))
            if self.method is None
            else clone(self.method)
        )
        settings: dict[str, Any] = {"verbose": False, "device": x.device if x.is_cuda else "cpu"}
        if start is not None:
            settings["init"] = start
            settings |= model.advice.warm_start
        return model.set_params(**settings).fit_transform(x).cpu().numpy(), model

    def _continued(
        self, x: Tensor, last: np.ndarray, fresh: np.ndarray, scores: dict[str, float]
    ) -> np.ndarray:
        """A map from the last one shows only real change, but it can be caught in the last one's layout."""
        if self.method is not None and "init" not in self.method.get_params():
            return fresh
        z, model = self._map(x, last)
        found = analysis.quality(x, z, model=model, device=x.device)
        return z if all(found[name] >= scores[name] - slack for name, slack in AS_GOOD.items()) else fresh

    def _last_map(self, rows: Any) -> np.ndarray | None:
        last = next(reversed(self.maps.values()), None)
        return last if last is not None and len(last) == len(rows) and np.ptp(last, axis=0).all() else None

    def _log(self, trainer: Trainer, epoch: int, model: Any) -> None:
        title = f"{self.layer if isinstance(self.layer, str) else self.name} after epoch {epoch}"
        with tempfile.TemporaryDirectory() as scratch:
            png = Path(scratch, f"epoch_{epoch:03}.png")
            if trainer.loggers:
                plot.embedding(self.maps[epoch], self.labels, model=model, title=title).savefig(png, dpi=100)
            for logger in trainer.loggers:
                logger.log_metrics(
                    {f"{self.name}/{k}": v for k, v in self.scores[epoch].items()}, trainer.global_step
                )
                if not log_figure(logger, f"{self.name}/map", png, trainer.global_step) and logger.log_dir:
                    (folder := Path(logger.log_dir, self.name)).mkdir(parents=True, exist_ok=True)
                    shutil.copy(png, folder)


def _call_on_x(module: LightningModule, batch: Any) -> list[Any]:
    x, labels = rows_and_labels(batch)
    module(x)
    return labels


def _fixed_batches(source: Any, count: int) -> Iterator[tuple[Any, int | None]]:
    """Straight from the data set, so that neither a sampler nor the number of processes changes the rows.

    Each comes with its number of rows, if that is known.
    """
    while isinstance(source, list | tuple | Mapping) and isinstance(
        first := next(iter(source.values() if isinstance(source, Mapping) else source)), DataLoader
    ):
        source = first
    loader = source if isinstance(source, DataLoader) else DataLoader(source, BATCH_ROWS)
    dataset: Any = loader.dataset
    # For the data set's own random changes, so that they outlast a resume.
    torch.default_generator.manual_seed(0)
    if isinstance(dataset, IterableDataset):
        items: Any = itertools.islice(dataset, count)
    else:
        items = map(
            dataset.__getitem__,
            np.linspace(0, len(dataset) - 1, min(count, len(dataset))).round().astype(int).tolist(),
        )
    if loader.batch_sampler is None:  # each item is a batch
        for item in itertools.islice(items, max(1, count // BATCH_ROWS)):
            yield loader.collate_fn(item), None
    while loader.batch_sampler is not None and (
        some := list(itertools.islice(items, loader.batch_size or BATCH_ROWS))
    ):
        yield loader.collate_fn(some), len(some)
