"""Finding the groups of new rows that are unlike the old ones, and room for them on the map."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from torchreduce.dissimilarities.spaces import Space
from torchreduce.runtime.random_streams import Purpose, RandomStream

JUDGES, SMALLEST_GROUP = 10, 6
LEAD = 0.6  # a group's rows have this much of the way from chance's share of new neighbours to all
SHORE = 1.5  # the distance from an island's centre to the old points, in its own radii
MAP_SAMPLE, CANDIDATES, MOST_ISLANDS = 20_000, 4000, 200


def with_islands(
    y: Tensor, first: int, indices: Tensor, distances: Tensor, seed: int, own: Space, old_rows: int
) -> tuple[Tensor, Tensor]:
    """A start in which each such group has moved to the nearest place that has room for it; and their rows.

    Forces alone would leave it inside an old cluster, whose points cannot make way.
    """
    groups = groups_of(indices, distances, first, old_rows)
    is_on_island = torch.zeros(len(indices), dtype=torch.bool, device="cpu")
    if not groups:
        return y, is_on_island.to(y.device)
    draws = RandomStream(seed, Purpose.EXTENSION).generator
    start = y.cpu().numpy().copy()
    old = start[draws.choice(first, min(first, MAP_SAMPLE), replace=False)]
    tree, probes = KDTree(old), old[:200]
    is_active = np.ptp(old, axis=0) > 0
    islands: list[tuple[np.ndarray, float]] = []
    for rows in groups[:MOST_ISLANDS]:
        wanted = len(rows) * len(old) / first  # of the sampled points would cover its area
        count = int(np.clip(wanted, 2, max(2, len(old) // 50)))
        spacing = float(np.median(tree.query(probes, [min(count + 1, len(old))])[0]))
        radius = spacing * (wanted / count) ** (1 / max(1, int(is_active.sum())))
        home = np.median(start[first + rows], axis=0)
        rays = draws.normal(size=(CANDIDATES, len(home))) * is_active
        rays /= np.linalg.norm(rays, axis=1, keepdims=True).clip(1e-30)
        taken = [np.linalg.norm(centre - home) + size for centre, size in islands]
        reach = max([np.linalg.norm(old - home, axis=1).max(), *taken]) + SHORE * radius
        places = home + rays * np.linspace(0, reach, CANDIDATES)[:, None]
        # A few stray points, as t-SNE leaves between its clusters, do not take the room.
        room = tree.query(places, [min(len(old), 1 + int(wanted / 50))], distance_upper_bound=SHORE * radius)[
            0
        ][:, 0]
        for centre, size in islands:
            room = np.minimum(room, np.linalg.norm(places - centre, axis=1) - size)
        is_free = np.r_[room[:-1] >= SHORE * radius, True]
        is_on_island[rows] = True
        islands.append((places[is_free.argmax()], radius))
        start[first + rows] = islands[-1][0] + radius / 2 * _shape(own, rows, len(home)) * is_active
    return torch.from_numpy(start).to(y), is_on_island.to(y.device)


def groups_of(indices: Tensor, distances: Tensor, first: int, old_rows: int) -> list[np.ndarray]:
    """New rows whose neighbours are mostly each other, with the largest group first."""
    among, is_related = (
        indices[:, :JUDGES].cpu().numpy() - first,
        distances[:, :JUDGES].isfinite().cpu().numpy(),
    )
    count = len(among)
    is_new = (among >= 0) & is_related
    shares = is_new.mean(1)
    shares = (shares + np.where(is_new, shares[among.clip(0)], 0).mean(1)) / 2  # less noisy than a row's own
    chance = count / (count + old_rows)
    is_member = shares >= chance + LEAD * (1 - chance)
    rows, places = (is_new & is_member[:, None] & is_member[among.clip(0)]).nonzero()
    links = scipy.sparse.coo_array((np.ones(len(rows)), (rows, among[rows, places])), (count, count))
    pieces = connected_components(links, directed=False)[1]
    sizes = np.bincount(pieces)
    return [
        np.flatnonzero(pieces == piece)
        for piece in np.argsort(-sizes, kind="stable")
        if sizes[piece] >= SMALLEST_GROUP
    ]


def _shape(own: Space, rows: np.ndarray, k: int) -> np.ndarray:
    """A rough map of those rows with unit deviations: the main axes of their distances to a few of them."""
    members = torch.from_numpy(rows).to(own.rows.device)
    gaps = (
        own.to_rows(own.take(members[:: 1 + len(rows) // 32]), members).nan_to_num().double().cpu().numpy().T
    )
    gaps = gaps - gaps.mean(0)
    axes = np.linalg.svd(gaps - gaps.mean(1, keepdims=True), full_matrices=False).U[:, :k]
    return (
        np.pad(axes, ((0, 0), (0, k - axes.shape[1]))).clip(-2 / len(rows) ** 0.5, 2 / len(rows) ** 0.5)
        * len(rows) ** 0.5
    )
