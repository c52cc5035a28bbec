"""Sorting points into small groups of nearby ones."""

import numpy as np


def tree_order(points: np.ndarray, leaf: int) -> np.ndarray:
    """The order of a k-d tree in which every leaf but the last holds `leaf` points."""
    order = np.arange(len(points))
    nodes = [order]
    while nodes:
        node = nodes.pop()
        if len(node) > leaf:
            axis = points[node[:: max(1, len(node) // 128)]].var(axis=0, dtype=np.float64).argmax()
            middle = leaf * ((len(node) + 2 * leaf - 1) // (2 * leaf))
            node[:] = node[points[node, axis].argpartition(middle)]
            nodes += [node[:middle], node[middle:]]
    return order
