"""Choosing the index for a search of nearest neighbours."""

from torch import Tensor

from torchreduce.ops.pairs.distances import euclidean
from torchreduce.ops.search.candidates import has_kernels
from torchreduce.ops.search.index import Index
from torchreduce.ops.search.sieve import SieveIndex
from torchreduce.runtime.dispatch import for_large_maps, operation

FEW_PAIRS = 2**27  # which a GPU measures in less time than a partition's launches take


@operation(cpu=for_large_maps())
def build_index(x: Tensor, query_count: int) -> Index:
    """For Euclidean distances, and about so many queries. Squares must fit the dtype: scale `x` first."""
    if x.is_cuda and len(x) * query_count > FEW_PAIRS and has_kernels(x):
        return SieveIndex(x, query_count)
    return Index(len(x), x, lambda rows, queries: euclidean((x if queries is None else queries)[rows], x))
