"""Leiden's communities of a neighbour graph, by igraph."""

import random
import threading
from typing import Any

import numpy as np
import torch

from torchreduce.graph.affinities import fuzzy_affinities
from torchreduce.graph.neighbor_graph import checked_graph, neighbors
from torchreduce.io.parts import optional
from torchreduce.runtime.shard import ALONE

LEIDEN_NEIGHBOURS = 15
_GENERATOR_LOCK = threading.Lock()  # igraph has one generator for the whole process


def leiden(points: np.ndarray, graph: Any, resolution: float, seed: int) -> np.ndarray:
    """Each row's community, by modularity on UMAP's weights, as in scanpy."""
    igraph, n = optional("igraph", "leiden"), len(points)
    graph = (
        neighbors(points, min(LEIDEN_NEIGHBOURS, n - 1), random_state=seed, device="cpu")
        if graph is None
        else graph
    )
    metric = getattr(graph, "metric", None) or "euclidean"
    found = checked_graph(graph, n, metric, torch.device("cpu"))
    found = found._replace(indices=found.indices[found.order], distances=found.distances[found.order])
    order, edges = fuzzy_affinities(found, metric, ALONE)
    ends = torch.stack([edges.rows(), edges.columns], dim=1)
    once = ends[:, 0] < ends[:, 1]
    network = igraph.Graph(n, ends[once].numpy())
    with _GENERATOR_LOCK:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            parts = network.community_leiden("modularity", edges.values[once].tolist(), resolution)
        finally:
            igraph.set_random_number_generator(random)
    return np.array(parts.membership)[order.argsort().numpy()]
