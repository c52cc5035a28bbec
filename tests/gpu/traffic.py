"""The bytes that a neighbour search moves on the pretend GPU."""

from unittest import mock

import torch

from torchreduce.dissimilarities.spaces import euclidean_space
from torchreduce.graph.search import find_neighbors
from torchreduce.ops.search import candidates, sieve


def bytes_of_search(x, k, meter):
    """And its recall. Each program's every read of a row counts, though a cache would serve many of them."""
    read, space = [], euclidean_space(torch.from_numpy(x).to("cuda:1"))

    def collect(queries, parts, route, blocks, before, *rest):
        counted = meter.tally.bytes_moved
        found, after = candidates.collect(queries, parts, route, blocks, before, *rest)
        borders = int((after[:, 0] - before[:, 0] + 1).sum()) * (8 * candidates.SIDE + 20)
        meter.tally.bytes_moved = counted + borders + 2 * found.nbytes + len(blocks) * queries[0].nbytes
        return found, after

    def exact_keys(queries, selves, rows, order, blocks, found):
        counted, gathered = meter.tally.bytes_moved, int((found >= 0).sum()) * rows[0].nbytes
        keys = candidates.exact_keys(queries, selves, rows, order, blocks, found)
        meter.tally.bytes_moved = (
            counted + gathered + found.nbytes + keys.nbytes + len(blocks) * queries[0].nbytes
        )
        return keys

    def rough_products(queries, rows, measure=candidates.rough_products):
        read.append(rows.nbytes + 4 * len(rows))
        return measure(queries, rows)

    with (
        mock.patch.multiple(sieve, collect=collect, exact_keys=exact_keys),
        mock.patch.object(candidates, "rough_products", rough_products),
    ):
        tally = meter.reset()
        recall = find_neighbors(space, k).recall
    return tally.bytes_moved + sum(read), recall
