"""Harmony (Korsunsky et al. 2019), in its second version (Patikas et al. 2026)."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.nn.functional import normalize

from torchreduce.core.diagnostics import Advice, Diagnostic, Keeps, Wording, iteration_count
from torchreduce.core.placing import BySearch
from torchreduce.core.reducer import Reducer
from torchreduce.core.side_inputs import SideInput, unseen_classes
from torchreduce.core.solver import Fitted, Problem, Saved, Solver
from torchreduce.inputs.in_parts import rows_in
from torchreduce.inputs.objects import coerce_input, names_of
from torchreduce.inputs.rules import AUTO, POSITIVE, Rule, at_least, integer
from torchreduce.inputs.tables import as_matrix, is_large_and_sparse
from torchreduce.methods.steps.batch_chunks import Chunks
from torchreduce.methods.steps.harmony_rounds import (
    Round,
    Sample,
    Target,
    corrected,
    memberships,
    regression,
    weighted_sums,
)
from torchreduce.ops.algebra.units import power_of_two_unit
from torchreduce.ops.rows import MappedRows, Rows, TensorRows
from torchreduce.ops.search.k_means import k_means
from torchreduce.runtime.memory import fits, require_memory
from torchreduce.runtime.precision import full_precision
from torchreduce.runtime.random_streams import Purpose, RandomStream
from torchreduce.runtime.tiles import empty, row_tiles

MOST_CLUSTERS, ROWS_PER_CLUSTER = 100, 30
# The rounds before the last are fitted to a sample: so many rows in all, or so many of each batch if more.
SAMPLE_ROWS, SAMPLE_ROWS_OF_A_BATCH = 25_000, 1000
K_MEANS_ROWS = 6000
# The fit keeps its last memberships if they are no more than this, so that `fit_transform` repeats no round.
LAST_SHARES, MOST_KEPT_SHARES = "last shares", 2**27
PART_TILES = 4  # rows are regrouped by batch in parts of so many tiles


class Harmony(Reducer):
    """Removes the differences between batches from rows such as principal components, cluster by cluster.

    Parameters
    ----------
    theta : float, default 2
        The penalty on a cluster that has more of a batch than expected. Raising it mixes the batches more,
        until it merges groups that really differ.
    n_clusters : int or "auto", default "auto"
        "auto" is one for every 30 rows, and at most 100. More allow a finer correction.
    sigma : float, default 0.1
        The softness of the clusters. Raising it shares each row among more of them.
    max_iter : int, default 10
        The most rounds.
    tol : float, default 0.01
        The fit ends when a round gains less than this share of the loss.
    random_state
    device
    verbose

    Attributes
    ----------
    batches_ : list of str
        The batches that the model knows.
    n_iter_ : int
        The rounds that it took.

    Notes
    -----
    `fit(X, batch=)` and `transform(X, batch=)` need each row's batch. A batch that the fit never saw is moved
    onto the fitted rows, which stay where they are. Its correction is learned from the rows that are passed
    together, so pass the whole batch. `adapted_to` keeps that correction for later rows.
    """

    wording = Wording("Harmony", "Harmony")
    rules: ClassVar[dict[str, Rule]] = {
        "theta": at_least(0),
        "n_clusters": AUTO | integer(1),
        "sigma": POSITIVE,
        "max_iter": integer(1),
        "tol": at_least(0),
    }
    advice = Advice(pca_first=50)
    side_inputs: ClassVar[dict[str, SideInput]] = {
        "batch": SideInput("classes", is_required=True, in_transform=True)
    }
    placing = BySearch()
    streams = True
    removes_batches = True

    side_inputs_: dict[str, list[str]]
    unit_: float
    n_iter_: int

    def __init__(
        self,
        theta: float = 2.0,
        *,
        n_clusters: Any = "auto",
        sigma: float = 0.1,
        max_iter: int = 10,
        tol: float = 0.01,
        random_state: int | None = 0,
        device: str | torch.device = "auto",
        verbose: bool | str = "auto",
    ) -> None:
        super().__init__(None, device, verbose)
        self.theta = theta
        self.n_clusters = n_clusters
        self.sigma = sigma
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @property
    def batches_(self) -> list[str]:
        return self.side_inputs_["batch"]

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield Keeps("each batch's name, and its offsets from the clusters' centres")
        yield iteration_count(self.n_iter_)

    def adapted_to(self, X: Any, **side: Any) -> Self:
        """A model that also knows the new batches among these rows. It places all others as this one does.

        As in Symphony (Kang et al. 2021), the clusters are the fit's own, and a new batch has no penalty: it
        need not have the cell types of the others. Rows that suit no cluster get only the batch's mean shift.
        """
        check_is_fitted(self)
        self._check_columns(X := coerce_input(X), None)
        with full_precision(), names_of(X):
            source = rows_in(X)
            rows = (
                TensorRows(self._read(X).detach())
                if source is None
                else MappedRows(source, self._read, source.shape[1])
            )
            self._check_columns(None, rows.shape[1])
            names, batch = unseen_classes(self, "batch", side, X, len(rows))
            if not names:
                return self
            sample = _sample_of(rows, batch, self._home, seed=0)
            sample.x = sample.latest = self._in_own_units(sample.x)
            fitted = self.tensors
            references = map(Target, fitted.means_, fitted.sizes_, fitted.fits_)
            rounds = [
                sample.mapped_onto(Round(*own), reference)
                for *own, reference in zip(
                    fitted.directions_, fitted.penalties_, fitted.offsets_, references, strict=True
                )
            ]
        adapted = copy.deepcopy(self)
        adapted.add_fitted(
            _stacked(Round._fields, rounds) | {"side_inputs_": {"batch": self.batches_ + names}}
        )
        return adapted

    def training_positions(self, problem: Problem, rows: slice = slice(None)) -> Tensor:
        if rows != slice(None) or (kept := problem.side.pop(LAST_SHARES, None)) is None:
            return super().training_positions(problem, rows)
        with full_precision():
            z = self._map(problem.rows.whole(), problem.side["batch"], iter(kept))
        return self._refuse_non_finite(z, problem)

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        if is_large_and_sparse(x):
            raise ValueError("Harmony works on a few dense columns. Reduce the sparse data with PCA first.")
        return as_matrix(x)

    def _positions(self, given: Any, side: dict[str, Any]) -> Tensor:
        return Reducer._positions(self.adapted_to(given, **side), given, side)

    def _solver(self, problem: Problem) -> Solver:
        return HarmonySolver(self, problem)

    def _in_own_units(self, x: Tensor) -> Tensor:
        return _in_units(x, self.tensors.mean_, self.unit_).to(self.tensors.offsets_.dtype)

    def _map(self, x: Tensor, batch: Tensor, last_shares: Iterator[Tensor] | None = None) -> Tensor:
        """`last_shares` are the memberships of the last round, tile by tile, if the fit has kept them."""
        fitted = self.tensors
        *earlier, last = map(Round, fitted.directions_, fitted.penalties_, fitted.offsets_)
        result = empty(x, *x.shape)
        for part in _parts(len(x), x.shape[1], x.device):
            chunks = Chunks(batch[part])
            moves = empty(fitted.offsets_, *chunks.rows.shape, x.shape[1])
            for some in chunks.tiles(fitted.sizes_.shape[1]):
                batches = chunks.batches[some]
                if last_shares is None:
                    latest = corrected(self._in_own_units(chunks.grouped(x[part], some)), batches, earlier)
                    shares = memberships(latest, batches, last.directions, last.penalties)
                else:
                    shares = next(last_shares)
                torch.bmm(shares, last.offsets[batches], out=moves[some])
            torch.sub(x[part], chunks.ungrouped(moves), alpha=self.unit_, out=result[part])
        return result


class HarmonySolver(Solver):
    """A step is a round. All processes fit it to one sample, and share the rows for the last."""

    rounds: Saved[list[list[Tensor]]]  # each as a `Round`, followed by its `Target`
    loss: Saved[float] = torch.inf

    def __init__(self, harmony: Harmony, problem: Problem) -> None:
        self.harmony, self.problem, self.device = harmony, problem, problem.device
        self.most_steps = harmony.max_iter
        self.rounds = []
        n, width = problem.rows.shape
        batch, usual = problem.side["batch"], max(1, min(MOST_CLUSTERS, round(n / ROWS_PER_CLUSTER)))
        self.count = usual if harmony.n_clusters == "auto" else harmony.n_clusters
        batches = len(problem.learned["side_inputs_"]["batch"])
        if self.count > min(n, K_MEANS_ROWS):
            raise ValueError(f"n_clusters must be at most {min(n, K_MEANS_ROWS):,}; got {self.count}.")
        if 2 * batches > n:
            raise ValueError(f"batch has {batches:,} values for {n:,} rows, so it does not hold batches.")
        rows = min(n, max(SAMPLE_ROWS, SAMPLE_ROWS_OF_A_BATCH * batches))
        cells = rows * (2 * self.count + 5 * width) + (harmony.max_iter + 8) * batches * self.count * width
        require_memory(cells * problem.rows.dtype.itemsize, self.device, "Harmony", "Use fewer columns.")
        self.sample = sample = _sample_of(problem.rows, batch, self.device, problem.seed)
        self.mean = torch.einsum("ch,chd->d", sample.weights.double(), sample.x.double()) / n
        centred = sample.x - self.mean.to(sample.x.dtype)
        self.unit = float(power_of_two_unit(centred.abs().max()))
        sample.x = sample.latest = centred.div_(self.unit)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.sample.latest = corrected(self.sample.x, self.sample.chunks.batches, self._rounds())

    def step(self) -> None:
        harmony, sample = self.harmony, self.sample
        if self.rounds:
            _, penalties, _, centres, *_ = self.rounds[-1]
        else:
            centres = self._first_centres()
            penalties = centres.new_zeros(len(sample.batch_sizes), self.count)
        directions = normalize(centres) * (2 / harmony.sigma)
        penalties, loss, best = sample.balanced(directions, penalties, harmony.theta)
        self.done = (
            self.loss - loss < harmony.tol * abs(self.loss) or len(self.rounds) + 1 == harmony.max_iter
        )
        self.loss = loss
        shares = sample.shares(directions, penalties)
        is_whole = int(sample.chunks.is_row.sum()) == len(self.problem.rows)
        sums = self._sums_of_all(directions, penalties) if self.done and not is_whole else sample.sums(shares)
        offsets, means = (part.to(shares.dtype) for part in regression(sums))
        sizes = sums[..., -1].sum(0).to(shares.dtype)
        self.rounds.append([directions, penalties, offsets, means, sizes, best])
        sample.shift(shares, offsets)

    def progress(self) -> dict[str, float]:
        return {"iteration": len(self.rounds), "loss": self.loss}

    def result(self) -> Fitted:
        return _stacked(Round._fields + Target._fields, self.rounds) | {
            "mean_": self.mean,
            "unit_": self.unit,
            "n_iter_": len(self.rounds),
            "n_components_": len(self.mean),
        }

    def _rounds(self) -> list[Round]:
        return [Round(*parts[:3]) for parts in self.rounds]

    def _first_centres(self) -> Tensor:
        rows = self.sample.x[self.sample.chunks.is_row]
        draws = RandomStream(self.problem.seed, Purpose.HARMONY, 1)
        return k_means(normalize(rows[draws.subset(len(rows), K_MEANS_ROWS, self.device)]), self.count, draws)

    def _sums_of_all(self, directions: Tensor, penalties: Tensor) -> Tensor:
        problem, rounds = self.problem, self._rounds()
        own, batch = problem.own_rows, problem.own("batch")
        totals = self.mean.new_zeros(*penalties.shape, own.shape[1] + 1)
        is_all_here = isinstance(own, TensorRows) and own.device == self.device and problem.shard.world == 1
        keeps = (
            is_all_here
            and len(own) * self.count <= MOST_KEPT_SHARES
            and fits(8 * len(own) * self.count, self.device)
        )
        parts, kept = list(_parts(*own.shape, self.device)), []
        for part, x in zip(parts, own.read(parts), strict=True):
            chunks, x = Chunks(batch[part]), x.to(self.device)
            for some in chunks.tiles(self.count):
                rows, batches = _in_units(chunks.grouped(x, some), self.mean, self.unit), chunks.batches[some]
                shares = memberships(corrected(rows, batches, rounds), batches, directions, penalties)
                chunks.add_by_batch(totals, weighted_sums(shares, rows, chunks.is_row[some]), some)
                kept += [shares] * keeps
        if keeps:
            problem.side[LAST_SHARES] = kept
        return problem.shard.sum(totals)


def _in_units(x: Tensor, mean: Tensor, unit: float) -> Tensor:
    return (x - mean.to(x.dtype)).div_(unit)


def _stacked(names: Sequence[str], rounds: Sequence[Sequence[Tensor]]) -> Fitted:
    return {f"{name}_": torch.stack(parts) for name, *parts in zip(names, *rounds, strict=True)}


def _parts(n: int, width: int, device: torch.device) -> Iterator[slice]:
    return row_tiles(n, width // PART_TILES, device)


def _sample_of(rows: Rows, batch: Tensor, device: torch.device, seed: int) -> Sample:
    """Of the rows whose batch is not -1. A small batch is taken whole."""
    known = (batch >= 0).nonzero()[:, 0]
    sizes = batch[known].bincount().double()
    wanted = (sizes * (SAMPLE_ROWS / len(known))).clamp_min(SAMPLE_ROWS_OF_A_BATCH)
    draws = RandomStream(seed, Purpose.HARMONY).uniform(len(known), like=sizes)
    chosen = known[draws < (wanted / sizes)[batch[known]]]
    return Sample(rows.take(chosen.to(rows.device)).to(device), batch[chosen], sizes)
