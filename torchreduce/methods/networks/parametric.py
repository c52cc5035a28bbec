"""An encoder trained on a pair loss."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchreduce.core.diagnostics import Wording
from torchreduce.core.solver import Fitted, Problem, Saved, Solver, on_device
from torchreduce.dissimilarities.coding import FUNCTION, METRIC_RULES, METRICS, Coding
from torchreduce.dissimilarities.spaces import Space, space_of
from torchreduce.graph.affinities import (
    check_perplexity,
    fuzzy_affinities,
    neighbor_count,
    perplexity_affinities,
    whole_graph,
)
from torchreduce.graph.closeness import fit_curve, pair_costs
from torchreduce.graph.neighbor_graph import require_graph_memory
from torchreduce.graph.search import find_neighbors
from torchreduce.graph.unrelated import Limits
from torchreduce.inputs.pair_matrices import refuse_likely_dissimilarities
from torchreduce.inputs.rules import FROM_0_TO_1, POSITIVE, Rule, at_least, integer, one_of
from torchreduce.losses import formulas
from torchreduce.methods.neighbors.starts import rough_start, spectral_start
from torchreduce.methods.neighbors.tsne_layout import Schedule, TSNELayout, shrunken_start
from torchreduce.methods.neighbors.umap_layout import UMAPLayout, usual_epochs
from torchreduce.methods.networks.estimator import NetworkReducer
from torchreduce.methods.networks.solver import NetworkSolver
from torchreduce.ops.search.duplicates import fingerprints, first_match
from torchreduce.runtime.devices import sent
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.random_streams import Purpose, RandomStream

MAP_GAIN = 20.0  # a map of neighbours is far wider than an untrained network's output
EXAGGERATION = 4.0
EXAGGERATED_SHARE = 0.25
GUIDED_ROWS = 2000
GUIDED_SHARE = 0.8


class ParametricMap(NetworkReducer):
    """A network that maps rows in one pass, trained on the objective of t-SNE, UMAP or an MDS.

    The fitted modules are frozen until `unfreeze`.

    Parameters
    ----------
    n_components : int, default 2
        The dimensions of the map. More keep more of the structure.
    loss : "tsne", "umap", "stress", "sammon" or "nonmetric", default "tsne"
        The method whose objective is used.
    metric : str, default "euclidean"
        The `dissimilarity` that the map must keep. The network itself reads the table's numbers.
    types
    perplexity : float, default 30
        The effective number of neighbours, below the number of rows. Raising it keeps more of the overall
        layout and less fine detail, and takes longer.
    n_neighbors : int, default 15
        For "umap": the neighbours of a row, with the row itself. Raising it keeps more of the overall layout.
    min_dist : float, default 0.1
        For "umap": how tightly points may pack. Raising it spreads the clusters out.
    reconstruction : float, default 0
        The weight of a decoder's error in the loss. Raising it keeps more of the data in the map.
    hidden
    image_shape
    encoder
    max_epochs
    batch_size
    learning_rate
    weight_decay
    mixed_precision
    random_state
    device
    verbose

    Attributes
    ----------
    encoder_ : torch.nn.Module
        From raw rows to positions.
    learning_curve_ : array of shape (checks, 3)
        The epoch, the training loss, and the validation loss or NaN.
    """

    wording = Wording("Parametric map", "Map")
    rules: ClassVar[dict[str, Rule]] = NetworkReducer.rules | {
        "loss": one_of("tsne", "umap", "stress", "sammon", "nonmetric"),
        "metric": one_of(*METRICS) | FUNCTION,
        "types": METRIC_RULES["types"],
        "perplexity": POSITIVE,
        "n_neighbors": integer(2),
        "min_dist": FROM_0_TO_1,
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
        n_neighbors: int = 15,
        min_dist: float = 0.1,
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
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(n_components, device, verbose)
        self.loss = loss
        self.metric = metric
        self.types = types
        self.perplexity = perplexity
        self.n_neighbors = n_neighbors
        self.min_dist = min_dist
        self.reconstruction = reconstruction
        self.hidden = hidden
        self.image_shape = image_shape
        self.encoder = encoder
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.mixed_precision = mixed_precision
        self.random_state = random_state

    def own_space(self, x: Any) -> Space | None:
        return None if self.metric == "euclidean" else self._space(self._read(x), self.column_names_)

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        if learned is not None:
            refuse_likely_dissimilarities(x)
        return super()._read(x, learned)

    def _space(self, rows: Tensor, column_names: list[str] | None) -> Space:
        places = {name: place for place, name in enumerate(column_names or ())}
        types = {places.get(str(name), name): kind for name, kind in (self.types or {}).items()}
        return space_of(rows, Coding.of_features(rows, self.metric, types), rows.device)

    def _solver(self, problem: Problem) -> Solver:
        space = self._space(problem.rows.whole(), problem.learned["column_names_"])
        return (NeighborSolver if self.loss in ("tsne", "umap") else StressNetworkSolver)(
            self, problem, space
        )


class PairSolver(NetworkSolver):
    network: ParametricMap

    def __init__(self, network: ParametricMap, problem: Problem, space: Space) -> None:
        super().__init__(network, problem, decodes=bool(network.reconstruction > 0))
        self.space = space
        if network.encoder is None:  # a pair loss ignores the last bias, so its gradient is only noise
            [*self.model.encoder_.parameters()][-1].requires_grad_(False)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        """The rows' codes, and the reconstruction term."""
        inputs = self.normalise(x)
        code = self.model.encoder_[1:](inputs)
        if "decoder_" not in self.model:
            return code, 0.0
        return code, self.network.reconstruction * self.model.decoder_[-1].error(
            self.model.decoder_[:-1](code), inputs
        )

    def scaled_result(self, unit: float) -> Fitted:
        """The trained modules, with codes in `unit`."""
        fitted = super().result()
        fitted["encoder_"][-1].factor *= unit
        if "decoder_" in fitted:
            fitted["decoder_"][0].get_submodule("0.0" if self.layout["image"] else "0").weight /= unit
        return fitted


class StressNetworkSolver(PairSolver):
    """Every pair of a batch is a fair sample of all pairs. The network's unit is a typical distance."""

    def __init__(self, network: ParametricMap, problem: Problem, space: Space) -> None:
        super().__init__(network, problem, space)
        self.sample = self.training_rows[:1000]
        d = self._dissimilarities(self.sample)
        self.typical = float(d[d > 0].median().nan_to_num(1))
        self.can_replay = network.loss != "nonmetric"

    def extras_of(self, rows: Tensor) -> tuple[Tensor]:
        return (self._dissimilarities(rows) / self.typical,)

    def loss_of(self, rows: Tensor, x: Tensor, *extras: Any) -> Tensor:
        code, reconstruction = self.encode(x)
        (d,) = extras
        loss = self.network.loss
        with torch.autocast(self.device.type, enabled=False):
            if loss == "nonmetric":  # its stress ignores scale, so a little metric stress fixes the scale
                return formulas.nonmetric_stress(code, d) + 0.01 * formulas.stress(code, d) + reconstruction
            return formulas.stress(code, d, loss == "sammon") + reconstruction

    def result(self) -> Fitted:
        return self.scaled_result(self.typical * self.space.unit)

    def _dissimilarities(self, rows: Tensor) -> Tensor:
        return sent(self.space.to_rows(self.space.rows[rows], rows), self.device)


class NeighborSolver(PairSolver):
    """Each row of a batch brings one of its true neighbours, drawn by P, wherever that lies in the data.

    Those pairs estimate the attraction -Σ p log w without bias, and the batch's other pairs estimate
    log Σ w. On large data such noisy forces sort the clusters too slowly, so the network first learns
    to copy a quick map of the same rows.
    """

    graph: Saved[list[Tensor]]  # each row's place in P, then P's starts, columns, order and running sum
    guide: Saved[Tensor | None]

    def __init__(self, network: ParametricMap, problem: Problem, space: Space) -> None:
        if network.loss == "tsne":
            check_perplexity(network.perplexity, space.n)
        count = network.n_neighbors if network.loss == "umap" else neighbor_count(network.perplexity)
        require_graph_memory(space, count, 48, "The neighbour graph")
        super().__init__(network, problem, space)
        self.graph = []
        self.guide = None

    def extras_of(self, rows: Tensor) -> tuple[Tensor | None, float]:
        """Random numbers that choose the partners, unless the guide is being copied; and the exaggeration."""
        if not self.graph:
            self._find_neighbors()
        progress = self.iteration / self.iterations
        problem = self.problem
        if self.guide is not None and progress < GUIDED_SHARE:
            return None, 1
        stream = RandomStream(problem.seed, Purpose.BATCH_NEIGHBORS, self.iteration, problem.shard.rank)
        is_early = self.guide is None and progress < EXAGGERATED_SHARE
        return stream.uniform(len(rows), like=self.graph[-1]), EXAGGERATION if is_early else 1

    def loss_of(self, rows: Tensor, x: Tensor, *extras: Any) -> Tensor:
        chances, exaggeration = extras
        if chances is None:
            assert self.guide is not None
            code, reconstruction = self.encode(x)
            return (code * MAP_GAIN - sent(self.guide[rows], self.device)).square().sum(1).add(
                1
            ).sqrt().mean() + reconstruction
        partners, weights = self._draw_partners(rows, chances)
        both = torch.cat([rows, partners])
        m = len(rows)
        code, reconstruction = self.encode(
            torch.cat([x, sent(self.problem.rows.take(partners), self.device)])
        )
        y = code.T * MAP_GAIN
        both = sent(both, self.device)
        weights = sent(weights, self.device)
        spreads = 1 + (y[:, :m, None] - y[:, None]).square().sum(0)
        negative_samples = both[:m, None] != both
        negative_samples.diagonal(m).fill_(False)
        if self.network.loss == "umap":
            pulls, pushes = pair_costs(spreads - 1, *fit_curve(self.network.min_dist, 1.0))
            repulsion = (pushes * negative_samples).sum() / negative_samples.sum().clamp_min(1)
            return (weights * pulls.diagonal(m)).mean() + repulsion + reconstruction
        attraction = exaggeration * (weights * spreads.diagonal(m).log()).mean()
        return (
            attraction
            + ((negative_samples / spreads).sum() / negative_samples.sum().clamp_min(1) + 1e-30).log()
            + reconstruction
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The graph stays with the data, which may be on the host."""
        super().load_state_dict(state | {"graph": [], "guide": None})
        self.graph, self.guide = on_device([state["graph"], state["guide"]], self.problem.rows.device)

    def _find_neighbors(self) -> None:
        k = self.network.n_components
        n = self.space.n
        problem = self.problem
        network = self.network
        layout = self._layout()
        is_umap = network.loss == "umap"
        with full_precision():
            count = network.n_neighbors - 1 if is_umap else neighbor_count(network.perplexity)
            neighbors = find_neighbors(self.space, count, layout.shard, seed=problem.seed)
            neighbors = Limits.of(self.space, str(network.metric)).related(neighbors, layout.shard)
            if is_umap:
                affinities = fuzzy_affinities(neighbors, layout.shard)
            else:
                affinities = perplexity_affinities(neighbors, [network.perplexity], layout.shard)
            if n >= GUIDED_ROWS and (k <= 3 or is_umap):
                start = rough_start(self.space, k, problem.seed)
                if isinstance(layout, UMAPLayout):
                    start = spectral_start(neighbors, start, problem.seed, layout.shard, affinities)
                    layout.begin_from(affinities, start)
                else:
                    start = spectral_start(neighbors, start, problem.seed, layout.shard)
                    hashes = fingerprints(self.space.rows)
                    layout.begin(affinities, shrunken_start(start, problem.seed)[first_match(hashes, hashes)])
                while not layout.done:
                    layout.step()
                self.guide = layout.result()["embedding_"][:, :k]
        starts, columns, values = whole_graph(affinities.weights, layout.shard, on_every_process=True)
        running = pad(values.double().cpu().cumsum(0), (1, 0)).to(values.device)
        self.graph = [affinities.order.argsort(), starts, columns, affinities.order, running / running[-1]]

    def _layout(self) -> UMAPLayout | TSNELayout:
        if self.network.loss == "umap":
            return UMAPLayout(
                self.problem,
                usual_epochs(self.space.n, self.network.n_components),
                self.network.min_dist,
                1.0,
            )
        return TSNELayout(Schedule(max_iter=500), self.problem)

    def _draw_partners(self, rows: Tensor, chances: Tensor) -> tuple[Tensor, Tensor]:
        """A neighbour for each row, and the row's share of P relative to the average."""
        place, starts, columns, order, running = self.graph
        first, last = starts[place[rows]], starts[place[rows] + 1]
        mass = running[last] - running[first]
        entries = (
            (torch.searchsorted(running, running[first] + chances * mass) - 1)
            .clamp(first, last - 1)
            .clamp_min(0)
        )
        return order[columns[entries]], (mass * self.space.n).float()

    def result(self) -> Fitted:
        return self.scaled_result(MAP_GAIN)
