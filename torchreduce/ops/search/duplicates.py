"""Recognising equal rows."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.ops.algebra.matrices import is_sparse, take_rows
from torchreduce.runtime.dispatch import operation
from torchreduce.runtime.tiles import joined, row_tiles

MIXERS = (-4658895280553007687, -7723592293110705685)  # SplitMix64's multipliers, as int64


def fingerprints(x: Tensor) -> Tensor:
    """A 64-bit hash of each row's values, the same for every dtype and device."""
    if not is_sparse(x):
        return row_hashes(x)
    salts = _salts(x)
    of_zeros = _mixed(torch.zeros_like(salts), salts)

    def hashes(rows: Tensor) -> Tensor:
        changes = _mixed(rows.values(), salts[rows.col_indices()]) - of_zeros[rows.col_indices()]
        return of_zeros.sum() + torch.nn.functional.pad(changes.cumsum(0), (1, 0))[rows.crow_indices()].diff()

    tiles = row_tiles(x.shape[0], 8 * (len(x.values()) // x.shape[0]), x.device)
    return joined((hashes(take_rows(x, tile)) for tile in tiles), x.shape[0])


@operation(cpu=2**15)
def row_hashes(x: Tensor) -> Tensor:
    tiles = row_tiles(len(x), 8 * x.shape[1], x.device)
    salts = _salts(x)
    return joined((_mixed(x[tile], salts).sum(1) for tile in tiles), len(x))


def _salts(x: Tensor) -> Tensor:
    return torch.arange(1, x.shape[1] + 1, device=x.device) * MIXERS[1]


def _mixed(values: Tensor, salts: Tensor) -> Tensor:
    bits = values.double().nan_to_num(torch.inf).add_(0.0).view(torch.int64).add_(salts)  # one NaN, one zero
    for mixer in MIXERS:
        bits.bitwise_xor_((bits >> 32).bitwise_and_(2**32 - 1)).mul_(mixer)
    return bits.bitwise_xor_(bits >> 31)


def first_match(wanted: Tensor, known: Tensor) -> Tensor:
    """For each of `wanted`, the index of the first equal entry of `known`, or -1."""
    ordered, order = known.sort(stable=True)
    place = torch.searchsorted(ordered, wanted).clamp_max(len(known) - 1)
    return order[place].where(ordered[place] == wanted, -1)


def join_groups(originals: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`originals` (each row's first equal) after also joining the rows `first[i]` and `second[i]`."""
    from scipy.sparse import coo_array, csgraph  # noqa: PLC0415  # slow to import, and seldom needed

    n = len(originals)
    rows = torch.cat([torch.arange(n, device=originals.device), first]).cpu().numpy()
    columns = torch.cat([originals, second]).cpu().numpy()
    graph = coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(n, n))
    groups = torch.from_numpy(csgraph.connected_components(graph, directed=False)[1]).to(originals)
    return first_match(groups, groups)
