"""What each metric learns from a table, and how it turns rows into numbers to compare."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchreduce.dissimilarities import mixed
from torchreduce.inputs.objects import is_pair_matrix, names_of
from torchreduce.inputs.pair_matrices import (
    as_cross_dissimilarities,
    as_dissimilarities,
    refuse_likely_dissimilarities,
)
from torchreduce.inputs.rules import MAPPING, NONE, Rule, one_of
from torchreduce.inputs.tables import as_matrix, check_columns, is_large_and_sparse, refuse_empty
from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.matrices import dense_rows, is_sparse, stored_values, with_values
from torchreduce.ops.algebra.sparse import row_sums
from torchreduce.ops.pairs import distances
from torchreduce.runtime.memory import require_memory
from torchreduce.runtime.naming import naming_some, row_name
from torchreduce.runtime.tiles import cached_tiles, joined, tiles_of

COLUMN_RULES = {
    "euclidean": distances.SQUARE,
    "euclidean_sd": distances.SQUARE,
    "euclidean_range": distances.SQUARE,
    "manhattan": distances.ABSOLUTE,
    "cosine": distances.SQUARE,
    "correlation": distances.SQUARE,
    "braycurtis": distances.ABUNDANCE,
    "hamming": distances.CATEGORY,
    "jaccard": distances.PRESENCE,
    "czekanowski": distances.ABUNDANCE,
    "matching": distances.CATEGORY,
    "gower": distances.INTERVAL,
    "hellinger": distances.SQUARE,
    "chisquare": distances.SQUARE,
    "aitchison": distances.SQUARE,
}
METRICS = tuple(COLUMN_RULES)
SCALED = ("euclidean_sd", "euclidean_range")
COMPOSITIONAL = ("hellinger", "chisquare", "aitchison")  # distances between the rows' transformed shares
EUCLIDEAN = ("euclidean", *SCALED, *COMPOSITIONAL)
ANGULAR = ("cosine", "correlation")  # half the squared distance between unit vectors
MIXED = ("hamming", "matching", "gower")  # these take text and categories
PRESENCE_METRICS = ("jaccard", "czekanowski")
COUNTED = ("braycurtis", *PRESENCE_METRICS)
ROW_BY_ROW = ("euclidean", "manhattan", "hellinger", *ANGULAR, *COUNTED)  # these learn nothing from a table
FUNCTION = Rule("a function of two batches of rows", callable)
METRIC_RULES = {"metric": one_of(*METRICS, "precomputed") | FUNCTION, "types": NONE | MAPPING}


@dataclass
class Coding:
    """A metric with the deviations, ranges or levels of one table."""

    metric: str  # "function" for the user's own
    centres: list[float] = field(default_factory=list)
    factors: list[float] = field(default_factory=list)
    columns: list[Any] = field(default_factory=list)  # of `mixed.Column`
    pseudocount: float = 0.0
    function: Any = None

    def saved(self) -> dict[str, Any]:
        """The fields that are plain data."""
        return {name: value for name, value in vars(self).items() if name not in ("function", "_as_tensors")}

    @classmethod
    def learn(cls, x: Any, metric: Any, types: Mapping[Any, Any] | None = None) -> "Coding":
        if is_pair_matrix(x) and metric in ("euclidean", "precomputed"):
            return cls("precomputed")
        if metric != "precomputed":
            refuse_likely_dissimilarities(x)
        return cls.of_features(x, metric, types)

    @classmethod
    def of_features(cls, x: Any, metric: Any, types: Mapping[Any, Any] | None = None) -> "Coding":
        """As `learn`, for rows that cannot be a matrix of pairs."""
        if types and metric != "gower":
            raise ValueError(f"types applies to metric='gower' only; the metric is {metric!r}.")
        if callable(metric):
            return cls("function", function=metric)
        if metric in ("chisquare", "aitchison"):
            matrix = as_matrix(x, sparse=True, non_negative_for=f"metric={metric!r}").detach()
            if metric == "aitchison":
                return cls(metric, pseudocount=_pseudocount(matrix))
            sums = Centred(matrix).mean
            return cls(metric, factors=(sums.sum() / sums).sqrt().where(sums > 0, 0).tolist())
        if metric in MIXED:
            frame = mixed.as_frame(x)
            declared = types or {} if metric == "gower" else dict.fromkeys(frame.columns, "nominal")
            return cls(metric, columns=mixed.learn_columns(frame, declared))
        if metric not in SCALED:
            return cls(metric)
        matrix = as_matrix(x, sparse=True).detach()
        data = Centred(matrix)
        parts = (dense_rows(matrix, tile) for tile in tiles_of(matrix, 256))
        ends = torch.stack([torch.stack([part.amin(0), part.amax(0)]) for part in parts]).double()
        spans = ends[:, 1].amax(0) - ends[:, 0].amin(0)
        scale = data.deviation if metric == "euclidean_sd" else spans
        return cls(metric, data.mean.tolist(), (1 / scale).where(spans > 0, 0).tolist())

    def encode_all(self, x: Any, sparse: bool = False) -> Tensor:
        """As `encode`, for rows that are to be compared with each other. With `sparse`, as `keep_sparse`."""
        if sparse and self.metric not in ("precomputed", *MIXED) and is_large_and_sparse(x):
            return self.keep_sparse(x)
        return as_dissimilarities(x) if self.metric == "precomputed" else self.encode(x)

    def keep_sparse(self, x: Any) -> Tensor:
        """Checked rows that are not encoded, for a `SparseSpace`."""
        rows = as_matrix(x, sparse=True, missing=True).detach()
        rows = rows if is_sparse(rows) else rows.to_sparse_csr()
        with names_of(x):
            # Only empty rows and odd values can fail, so only the tiles that have those are tried.
            suspect = (rows.crow_indices().diff() == 0) | (
                row_sums(with_values(rows, (~(rows.values() > 0)).float())) > 0
            )
            for tile in tiles_of(rows):
                if suspect[tile].any():
                    with naming_some(range(tile.start, tile.stop)):
                        self._encode(dense_rows(rows, tile))
        return rows

    def encode(self, x: Any) -> Tensor:
        """Checked rows that `rules` compare. They may share memory with `x`."""
        with names_of(x):
            return self._encode(x)

    def _encode(self, x: Any) -> Tensor:
        if self.metric == "precomputed":
            return as_cross_dissimilarities(x)
        if self.metric in MIXED:
            return self._encode_mixed(x)
        counted = f"metric={self.metric!r}" if self.metric in COUNTED + COMPOSITIONAL else None
        rows = as_matrix(x, missing=self.metric in (*COUNTED, "function"), non_negative_for=counted)
        refuse_empty(rows, "row")
        if self.factors:
            check_columns(None, rows.shape[1], None, len(self.factors), "the metric")
        elif self.metric not in (*PRESENCE_METRICS, *ANGULAR, *COMPOSITIONAL):
            return rows
        require_memory(rows.nbytes, rows.device, f"metric={self.metric!r}", "Use fewer rows or columns.")
        return joined((self._encode_tile(rows, tile) for tile in cached_tiles(rows)), len(rows))

    def _encode_tile(self, rows: Tensor, tile: slice) -> Tensor:
        if self.metric in ANGULAR:
            return self._unit_rows(rows[tile], tile.start)
        if self.metric in COMPOSITIONAL:
            return self._transformed_shares(rows[tile].double(), tile.start).to(rows.dtype)
        if not self.factors:
            return rows[tile].where(~(rows[tile] > 0), 1)
        wide = rows[tile].double()
        centres, factors = (values.to(rows.device) for values in self._as_tensors)
        return (wide - centres).mul_(factors).to(rows.dtype)

    @functools.cached_property
    def _as_tensors(self) -> tuple[Tensor, ...]:
        return tuple(torch.from_numpy(np.array(values, float)) for values in (self.centres, self.factors))

    def rules(self, rows: Tensor) -> Tensor:
        """The rule of `ops.pairs.distances` for each column of encoded rows."""
        if self.metric != "gower":
            return torch.full((rows.shape[1],), COLUMN_RULES[self.metric], device=rows.device)
        return torch.tensor([mixed.RULES[column["type"]] for column in self.columns], device=rows.device)

    def _encode_mixed(self, x: Any) -> Tensor:
        frame = mixed.as_frame(x)
        check_columns(None, frame.shape[1], None, len(self.columns), "the metric")
        codes = torch.from_numpy(mixed.encode_columns(frame, self.columns))
        refuse_empty(codes, "row")
        narrow = set(frame.dtypes) == {np.dtype(np.float32)}
        device = x.device if isinstance(x, Tensor) else codes.device
        return codes.to(device, torch.float32 if narrow else torch.float64)

    def _transformed_shares(self, rows: Tensor, first: int) -> Tensor:
        rows = rows + self.pseudocount
        sizes = rows.amin(1, keepdim=True) if self.metric == "aitchison" else rows.sum(1, keepdim=True)
        if not sizes.all():
            fault = "has a 0, which no training row had" if self.metric == "aitchison" else "is all zeros"
            raise ValueError(
                f"Row {row_name(first + sizes.argmin())} {fault}, so its {self.metric} distance is undefined."
            )
        if self.metric == "aitchison":
            return (logs := rows.log()) - logs.mean(1, keepdim=True)
        if self.metric == "chisquare":
            return rows / sizes * self._as_tensors[1].to(rows.device)
        if not rows.requires_grad:
            return torch.div(sizes.rsqrt(), rows.rsqrt_(), out=rows)  # torch's own root is slow on zeros
        return (rows / sizes).where(rows > 0, 1).sqrt().where(rows > 0, 0)  # with a finite gradient at 0

    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        """The user's function, with its result checked."""
        result = torch.as_tensor(self.function(first, second), device=first.device)
        if result.shape != (len(first), len(second)):
            raise ValueError(
                f"metric must give a value for each pair of two batches of rows, here of shape "
                f"{len(first), len(second)}; it gave {tuple(result.shape)}."
            )
        if (result < -1e-5 * result.nan_to_num().max().clamp_min(1)).any() or result.isinf().any():
            raise ValueError("metric gave a negative or infinite dissimilarity.")
        return result.to(first.dtype).clamp_min(0)

    def _unit_rows(self, rows: Tensor, first: int) -> Tensor:
        wide = rows.double()
        if self.metric == "correlation":
            wide = wide - wide[:, :1]  # so that a constant row becomes exactly zero
            wide = wide - wide.mean(1, keepdim=True)
        lengths = wide.norm(dim=1, keepdim=True)
        if not lengths.all():
            fault = "all zeros" if self.metric == "cosine" else "constant"
            raise ValueError(
                f"Row {row_name(first + lengths.argmin())} is {fault}, so its {self.metric} "
                "distance to other rows is undefined. Drop the row or use another metric."
            )
        return (wide / lengths).to(rows.dtype)


def _pseudocount(matrix: Tensor) -> float:
    """Nothing if no cell is 0, and otherwise one count. Among shares, the least value stands for that."""
    present = 0
    is_whole = True
    values = stored_values(matrix)
    for tile in cached_tiles(values):
        present += int(values[tile].count_nonzero())
        is_whole = is_whole and not values[tile].frac().any()
    if present == math.prod(matrix.shape) or is_whole:
        return float(present < math.prod(matrix.shape))
    return min(float(values[tile].where(values[tile] > 0, math.inf).min()) for tile in cached_tiles(values))
