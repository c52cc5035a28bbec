"""Nearest neighbours among sparse rows, under the metrics that follow from the product of two rows."""

from collections.abc import Callable

from torch import Tensor

from torchreduce.ops.search.index import Index
from torchreduce.runtime.dispatch import operation

SPARSE_METRICS = ("euclidean", "cosine", "jaccard", "czekanowski")


@operation(cpu=lambda values, x, *_: x.shape[0] >= 2000)
def build_sparse_index(
    values: Tensor, x: Tensor, metric: str, encode: Callable[[Tensor], Tensor], plain: Index
) -> Index:
    """`x` has no missing cells, and these `values`. `encode` makes ones of them, or divides them by the unit.

    `plain` compares all the pairs, which is this operation's definition.
    """
    return plain
