"""Leiden's communities of a neighbour graph, by igraph."""

import random
import threading
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch

from torchreduce.graph.affinities import Affinities, fuzzy_affinities
from torchreduce.graph.matching import refuse_other_order
from torchreduce.graph.neighbor_graph import checked_graph, neighbors
from torchreduce.graph.unrelated import Limits
from torchreduce.inputs.objects import as_features
from torchreduce.io.parts import optional
from torchreduce.ops.search.duplicates import fingerprints
from torchreduce.runtime.shard import ALONE

LEIDEN_NEIGHBORS = 15
_GENERATOR_LOCK = threading.Lock()  # igraph has one generator for the whole process


def leiden(points: np.ndarray, graph: Any, resolution: float, seed: int, ids: pd.Index | None) -> np.ndarray:
    """Each row's community, by modularity on UMAP's weights, as in scanpy."""
    igraph = optional("igraph", "leiden")
    n = len(points)
    graph = (
        neighbors(as_features(points), min(LEIDEN_NEIGHBORS, n - 1), random_state=seed, device="cpu")
        if graph is None
        else graph
    )
    order, edges = _fuzzy_edges(graph, n)
    refuse_other_order(graph, fingerprints(torch.from_numpy(points)), ids)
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


def fuzzy_graph(graph: Any, n: int) -> scipy.sparse.csr_array:
    """The weights that `leiden` works on, with the rows in their own order."""
    order, edges = _fuzzy_edges(graph, n)
    ends = order[edges.rows()].numpy(), order[edges.columns].numpy()
    weights = scipy.sparse.csr_array((edges.values.numpy(), ends), (n, n))
    weights.eliminate_zeros()
    return weights


def _fuzzy_edges(graph: Any, n: int) -> Affinities:
    metric = getattr(graph, "metric", None) or "euclidean"
    found = checked_graph(graph, n, metric, torch.device("cpu"))
    distances = Limits.of_metric(metric).below_ceiling(found.distances[found.order])
    return fuzzy_affinities(found._replace(indices=found.indices[found.order], distances=distances), ALONE)
