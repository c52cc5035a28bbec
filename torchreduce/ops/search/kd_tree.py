"""Sorting points into small groups of nearby ones."""

import numpy as np


def tree_order(points: np.ndarray, leaf: int) -> np.ndarray:
    """The order of a k-d tree in which every leaf but the last holds `leaf` points."""
    order = np.arange(len(points))
    waiting = {len(points): np.zeros(1, int)}  # the starts of the nodes of each size, which split together
    while (size := max(waiting)) > leaf:
        starts = waiting.pop(size)
        middle = leaf * ((size + 2 * leaf - 1) // (2 * leaf))
        places = starts[:, None] + np.arange(size)
        nodes = order[places]
        samples = np.ascontiguousarray(points[nodes[:, :: max(1, size // 128)]].mT, np.float64)
        keys = points.take(nodes * points.shape[1] + samples.var(axis=2).argmax(1)[:, None])
        order[places] = np.take_along_axis(nodes, keys.argpartition(middle), 1)
        for length, firsts in ((middle, starts), (size - middle, starts + middle)):
            waiting[length] = np.r_[waiting.get(length, starts[:0]), firsts]
    return order
