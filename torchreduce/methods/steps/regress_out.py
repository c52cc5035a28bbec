"""Removing batches and covariates from a bulk table by a linear model of each column."""

from typing import Any, ClassVar

import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchreduce.core.reducer import Reducer
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import DirectSolver, Fitted, Problem, Solver
from torchreduce.inputs.tables import as_matrix
from torchreduce.inputs.terms import sum_contrasts
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.tiles import row_tiles

ALIASED = 1e-11  # a term is explained by those before it if they leave less than this share of its squares


class RegressOut(Reducer):
    """Subtracts from each column the effects of batches and covariates, as limma's `removeBatchEffect` does.

    `fit(X, batch=, covariates=, design=)` needs one of the first two, and `transform` needs those again.
    `design` names the differences to protect, such as a treatment that the batches hold in unequal shares.
    It and `covariates` are columns of numbers or categories. Missing cells are skipped, and stay missing.

    Parameters
    ----------
    device

    Attributes
    ----------
    effects_ : array of shape (n_terms, n_features_in_)
        The coefficients that are removed: of each batch but the last, and then of the covariates. The
        effects of all the batches sum to 0, and numeric covariates are measured from their means.
    """

    side_inputs: ClassVar[dict[str, SideInput]] = {
        "batch": SideInput("classes", in_transform=True),
        "covariates": SideInput("terms", in_transform=True),
        "design": SideInput("terms"),
    }
    keeps_columns = True
    streams = True
    removes_batches = True

    def __init__(self, *, device: str | torch.device = "auto") -> None:
        super().__init__(None, device)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return self._input_names(input_features)

    def _read(self, x: Any, learned: Fitted | None = None) -> Tensor:
        return as_matrix(x, missing=True)

    def _refuse_non_finite(self, positions: Tensor, problem: Problem | None = None, first: int = 0) -> Tensor:
        return positions

    def _reads_seldom(self, rows: Any) -> bool:
        return True

    def _map(self, x: Tensor, batch: Tensor | None = None, covariates: Tensor | None = None) -> Tensor:
        fitted = self.tensors
        terms = _removed_terms(fitted.contrasts_, batch, covariates) - fitted.origin_
        return (x - terms.to(fitted.effects_.dtype) @ fitted.effects_).to(x.dtype)

    def _solver(self, problem: Problem) -> Solver:
        side, known = problem.side, problem.learned.get("side_inputs_", {})
        if not side.keys() & {"batch", "covariates"}:
            raise ValueError(
                "RegressOut needs something to remove: fit(X, batch=...) or covariates=..., or data.batch or "
                "data.covariates on the command line."
            )
        contrasts = torch.from_numpy(sum_contrasts(len(known.get("batch", [0])))).to(problem.device)
        removed = _removed_terms(contrasts, side.get("batch"), side.get("covariates"))
        is_number = [False] * contrasts.shape[1]
        for levels in known.get("covariates", {}).values():
            is_number += [True] if levels is None else [False] * (len(levels) - 1)
        origin = removed.mean(0) * removed.new_tensor(is_number)
        kept = side.get("design", removed[:, :0])
        terms = torch.cat([removed.new_ones(len(removed), 1), kept - kept.mean(0), removed - origin], 1)
        _refuse_confounding(terms, 1 + kept.shape[1])
        learned = {"contrasts_": contrasts, "origin_": origin, "n_components_": problem.rows.shape[1]}
        return DirectSolver(
            lambda: learned | {"effects_": _coefficients(problem, terms)[1 + kept.shape[1] :]}, problem.device
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _removed_terms(contrasts: Tensor, batch: Tensor | None, covariates: Tensor | None) -> Tensor:
    parts = [] if batch is None else [contrasts[batch]]
    return torch.cat(parts + ([] if covariates is None else [covariates.to(contrasts.dtype)]), 1)


def _refuse_confounding(terms: Tensor, kept: int) -> None:
    def rank(some: Tensor) -> int:
        return int(_solved((some.T @ some)[None], some.new_zeros(1, some.shape[1]))[1].sum())

    whole = rank(terms)
    if whole < rank(terms[:, :kept]) + rank(torch.cat([terms[:, :1], terms[:, kept:]], 1)) - 1:
        raise ValueError(
            "The design is confounded with the batches or the covariates: some of its differences are also "
            "theirs, so one cannot be removed while the other is kept."
        )
    if whole >= len(terms):
        raise ValueError(f"The {len(terms)} rows have {whole} terms, which would explain every difference.")


def _coefficients(problem: Problem, terms: Tensor) -> Tensor:
    """By the normal equations, in one pass. A column with missing cells has a matrix of its own."""
    own, shard, device = problem.own_rows, problem.shard, problem.device
    width, count = own.shape[1], terms.shape[1]
    own_terms = terms[shard.share(len(terms))]
    products = terms.new_zeros(width, count)
    lost = terms.new_zeros(1, count**2)  # from each column's matrix, by the rows that it lacks
    tiles = list(row_tiles(len(own), max(width, count**2), device, least=64))
    for rows, tile in zip(tiles, own.read(tiles), strict=True):
        tile, some = tile.to(device, torch.float64), own_terms[rows]
        products += tile.nan_to_num().T @ some
        if (is_missing := tile.isnan()).any():
            require_memory(
                32 * width * count**2, device, "Regression with missing cells", "Impute them first."
            )
            lost = lost + is_missing.double().T @ (some[:, :, None] * some[:, None]).flatten(1)
    if shard.max(terms.new_tensor(len(lost))) > 1:
        lost = shard.sum(lost.expand(width, -1).contiguous())
    return _solved(terms.T @ terms, shard.sum(products), lost.view(-1, count, count))[0].T


def _solved(gram: Tensor, products: Tensor, lost: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """Each row's solution, and which terms count. As in R, one that those before it explain gets 0."""
    matrices, floors = gram - lost, ALIASED * gram.diagonal(dim1=-2, dim2=-1).reshape(-1)
    count = len(floors)
    inverses = torch.eye(count, dtype=gram.dtype, device=gram.device).repeat(len(matrices), 1, 1)
    counted = []
    for term in range(count):  # Gauss-Jordan elimination, which passes over such a term
        pivots = matrices[:, term, term]
        counted.append(pivots > floors[term])
        scales = (1 / pivots).where(counted[-1], 0)[:, None]
        factors = matrices[:, :, term, None].clone()
        for part in (inverses, matrices):
            row = part[:, term] * scales
            part.baddbmm_(factors, row[:, None], alpha=-1)[:, term] = row
    solutions = products @ inverses[0].T if len(inverses) == 1 else (inverses @ products[..., None])[..., 0]
    return solutions, torch.stack(counted, 1)
