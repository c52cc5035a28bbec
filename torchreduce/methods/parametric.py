"""An encoder trained on a pair loss."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchreduce.dissimilarities.coding import METRIC_RULES, METRICS, Coding
from torchreduce.dissimilarities.spaces import TableSpace
from torchreduce.inputs.parameters import POSITIVE, Rule, at_least, one_of
from torchreduce.losses import formulas
from torchreduce.methods.base import Problem
from torchreduce.methods.neighbour_graph import check_perplexity, neighbour_probabilities
from torchreduce.methods.networks.estimator import NetworkReducer
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.methods.solver import Fitted, Solver
from torchreduce.ops.precision import full_precision
from torchreduce.ops.sampling import Draws

TSNE_GAIN = 20.0  # a t-SNE map is far wider than a young network's output
EXAGGERATION, EXAGGERATED_SHARE = 2.0, 0.25


class ParametricMap(NetworkReducer):
    """A network that maps rows in one pass, trained on the objective of t-SNE or of an MDS.

    `loss` is "tsne", "stress", "sammon" or "nonmetric". `metric` gives the dissimilarities that the
    map must keep; the network itself reads the numbers of the table. `reconstruction` is the weight
    of a decoder's error, added to the loss. `NetworkReducer` describes the rest.
    """

    rules: ClassVar[dict[str, Rule]] = NetworkReducer.rules | {
        "loss": one_of("tsne", "stress", "sammon", "nonmetric"),
        "metric": one_of(*METRICS),
        "types": METRIC_RULES["types"],
        "perplexity": POSITIVE,
        "reconstruction": at_least(0),
    }

    def __init__(
        self,
        n_components: int = 2,
        loss: str = "tsne",
        *,
        metric: str = "euclidean",
        types: Mapping[Any, Any] | None = None,
        perplexity: float = 30,
        reconstruction: float = 0.0,
        hidden: Any = "auto",
        image_shape: Any = None,
        encoder: nn.Module | None = None,
        max_epochs: Any = "auto",
        batch_size: int = 256,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        mixed_precision: bool = True,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.loss, self.metric, self.types, self.perplexity = loss, metric, types, perplexity
        self.reconstruction, self.hidden, self.image_shape = reconstruction, hidden, image_shape
        self.encoder, self.max_epochs, self.batch_size = encoder, max_epochs, batch_size
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.mixed_precision, self.random_state = mixed_precision, random_state

    def _decodes(self) -> bool:
        return bool(self.reconstruction > 0)

    def _solver(self, problem: Problem) -> Solver:
        names = {name: place for place, name in enumerate(problem.learned["column_names_"] or ())}
        types = {names.get(str(name), name): kind for name, kind in (self.types or {}).items()}
        coding = Coding.learn(problem.x, self.metric, types)
        space = TableSpace(coding.encode(problem.x), coding)
        return (NeighbourSolver if self.loss == "tsne" else StressNetworkSolver)(self, problem, space)


class PairSolver(NetworkSolver):
    network: ParametricMap

    def __init__(self, network: ParametricMap, problem: Problem, space: TableSpace) -> None:
        super().__init__(network, problem)
        self.space = space

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """The rows' codes, and the reconstruction term."""
        inputs = self.normalise(self.problem.x[rows])
        code = self.model.encoder_[1:](inputs)
        if "decoder_" not in self.model:
            return code, 0.0
        return code, self.network.reconstruction * self.model.decoder_[-1].error(self.model.decoder_[:-1](code), inputs)

    def scaled_result(self, unit: float) -> Fitted:
        """The trained modules, with codes in `unit`."""
        fitted = super().result()
        fitted["encoder_"][-1].factor *= unit
        if "decoder_" in fitted:
            fitted["decoder_"][0].get_submodule("0.0" if self.layout["image"] else "0").weight /= unit
        return fitted


class StressNetworkSolver(PairSolver):
    """Every pair of a batch is a fair sample of all pairs. The network's unit is a typical distance."""

    def __init__(self, network: ParametricMap, problem: Problem, space: TableSpace) -> None:
        super().__init__(network, problem, space)
        self.sample = self.training_rows[:1000]
        d = self._dissimilarities(self.sample)
        self.typical = float(d[d > 0].median().nan_to_num(1))

    def loss_of(self, rows: Tensor) -> Tensor:
        code, reconstruction = self.encode(rows)
        d, loss = self._dissimilarities(rows) / self.typical, self.network.loss
        with torch.autocast(self.device.type, enabled=False):
            if loss == "nonmetric":  # its stress ignores scale, so a little of the metric one holds that
                return formulas.nonmetric_stress(code, d) + 0.01 * formulas.stress(code, d) + reconstruction
            return formulas.stress(code, d, loss == "sammon") + reconstruction

    def result(self) -> Fitted:
        return self.scaled_result(self.typical * self.space.unit)

    def _dissimilarities(self, rows: Tensor) -> Tensor:
        return self.space.to_rows(self.space.rows[rows], rows)


class NeighbourSolver(PairSolver):
    """Each row of a batch brings one of its true neighbours, drawn by p(j|i), wherever that lies in the data.

    Those pairs estimate the attraction -Σ p log w without bias, and the batch's other pairs estimate log Σ w.
    """

    resumable = (*PairSolver.resumable, "graph")

    def __init__(self, network: ParametricMap, problem: Problem, space: TableSpace) -> None:
        check_perplexity(network.perplexity, space)
        super().__init__(network, problem, space)
        self.graph: list[Tensor] = []

    def loss_of(self, rows: Tensor) -> Tensor:
        if not self.graph:
            with full_precision():
                indices, p = neighbour_probabilities(self.space, self.network.perplexity, None, self.problem.shard)
            self.graph = [indices.int(), p.cumsum(1)]
        indices, cumulative = (part[rows] for part in self.graph)
        chances = Draws(self.problem.seed, 19, self.iteration, self.problem.shard.rank).uniform(len(rows), 1, like=cumulative)
        drawn = torch.searchsorted(cumulative, chances * cumulative[:, -1:]).clamp_max(indices.shape[1] - 1)
        both = torch.cat([rows, indices.gather(1, drawn)[:, 0]])
        code, reconstruction = self.encode(both)
        with torch.autocast(self.device.type, enabled=False):
            y, m = code * TSNE_GAIN, len(rows)
            spreads = 1 + (y.T[:, :m, None] - y.T[:, None]).square().sum(0)
            strangers = rows[:, None] != both
            strangers.diagonal(m).fill_(False)
            young = self.iteration < EXAGGERATED_SHARE * self.iterations
            attraction = spreads.diagonal(m).log().mean() * (EXAGGERATION if young else 1)
            return attraction + ((strangers / spreads).sum() / strangers.sum().clamp_min(1) + 1e-30).log() + reconstruction

    def result(self) -> Fitted:
        return self.scaled_result(TSNE_GAIN)
