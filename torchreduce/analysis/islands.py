"""The islands that the eye sees on a map, and whether they are apart in the data.

Each row is linked to its nearest in the data. Two islands are apart if far fewer links cross their border
than would cross it further inside either. A torn curve fails that: it has few links at the tear, but no more
anywhere else. In many dimensions, links reach across even a real gap. There it is enough that the rows thin
out at the border.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

CLOSE_NEIGHBOUR, LINK_LENGTH = 5, 1.6  # a link is at most so many times the distance to that neighbour
UNSEEN_GAP = 0.025  # of the map's width
FEWEST_ROWS, LEAST_SHARE = 6, 0.005  # of an island
NEIGHBOURS = 15
INNER_CUTS = (0.25, 0.5)  # the shares of an island's rows that they leave on the border's side
THIN_BORDER = 0.12  # of the links across those
SHALLOW = 1.5  # the usual margin, in radii of a neighbourhood
VALLEY = 0.11  # the share of the rows at the border
MOST_LEAKED = 0.3  # of an island's links


def islands_on(points: np.ndarray) -> np.ndarray:
    """Each point's island, counted from 0. Specks, and the points between islands, have -1."""
    n, width = len(points), np.ptp(points, axis=0).max()
    if n <= FEWEST_ROWS or width == 0:
        return np.zeros(n, int)
    points = (points - points.min(0)) / width
    lengths, others = KDTree(points).query(points, min(n, 3 * CLOSE_NEIGHBOUR))
    radii = lengths[:, CLOSE_NEIGHBOUR]
    # By the denser end, so that a few stray points make no bridge.
    own, slots = np.nonzero(lengths <= LINK_LENGTH * np.minimum(radii[:, None], radii[others]))
    spots, spot_of = np.unique(np.round(points * 4 / UNSEEN_GAP), axis=0, return_inverse=True)
    near_spots = n + KDTree(spots).query_pairs(4, output_type="ndarray")
    pieces = _joined(
        np.r_[own, np.arange(n), near_spots[:, 0]],
        np.r_[others[own, slots], n + spot_of.ravel(), near_spots[:, 1]],
        n + len(spots),
    )[:n]
    is_island = np.bincount(pieces) >= max(FEWEST_ROWS, LEAST_SHARE * n)
    return np.where(is_island, is_island.cumsum() - 1, -1)[pieces]


def groups_of(islands: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For each island, its group: the islands that touch in the data. `distances` are those of the data."""
    distances, islands = distances[np.ix_(islands >= 0, islands >= 0)], islands[islands >= 0]
    np.fill_diagonal(np.nan_to_num(distances, copy=False, nan=2 * np.nanmax(distances)), np.inf)
    members, k = (
        [np.flatnonzero(islands == i) for i in range(islands.max() + 1)],
        min(NEIGHBOURS, len(islands) - 1),
    )
    nearest = _nearest(distances, k)
    is_linked = np.zeros(distances.shape, bool)
    # A row of a small island has few true neighbours.
    np.put_along_axis(is_linked, nearest, np.arange(k) < np.bincount(islands)[islands, None] // 3, 1)
    first, second = np.nonzero(is_linked)
    links = np.zeros((len(members), len(members)))
    np.add.at(links, (islands[first], islands[second]), 1)
    radii = np.take_along_axis(distances, nearest, 1).mean(1)
    gaps = np.stack([np.partition(distances[:, rows], 2)[:, :3].mean(1) for rows in members], axis=1)
    margins = gaps - gaps[np.arange(len(islands)), islands, None]  # how much farther each other island is

    def touch(one: int, other: int) -> bool:
        sides = [(members[a], margins[members[a], b]) for a, b in ((one, other), (other, one))]
        inner = np.array([_links_across(is_linked[np.ix_(rows, rows)], depths) for rows, depths in sides])
        border = links[one, other] + links[other, one]
        if border < THIN_BORDER * inner.min():
            return False
        rows, depths = (np.concatenate(parts) for parts in zip(*sides, strict=True))
        is_shallow = np.median(depths) < SHALLOW * np.median(radii[rows])
        return not (is_shallow and border < inner[:, 1:].mean(1).min() and _has_valley(depths))

    borders = (links + links.T) * (1 - np.eye(len(links)))
    pairs = [pair for pair in np.argwhere(np.triu(borders) > 0).tolist() if touch(*pair)]
    leaky = np.flatnonzero(links.diagonal() < (1 - MOST_LEAKED) * links.sum(1))
    pairs += np.c_[leaky, borders[leaky].argmax(1)].tolist()
    ends = np.array(pairs, int).reshape(-1, 2)
    return _joined(ends[:, 0], ends[:, 1], len(members))


def _nearest(distances: np.ndarray, k: int) -> np.ndarray:
    some = distances.argpartition(k - 1)[:, :k]
    return np.take_along_axis(some, np.take_along_axis(distances, some, 1).argsort(), 1)


def _links_across(is_linked: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The links that a border would cut if it lay just inside the island, and at each of `INNER_CUTS`."""
    first, second = np.nonzero(is_linked)
    cuts = np.quantile(depths, [min(2 * NEIGHBOURS / len(depths), INNER_CUTS[0]), *INNER_CUTS])[:, None]
    return ((depths[first] < cuts) != (depths[second] < cuts)).sum(1)


def _has_valley(depths: np.ndarray) -> bool:
    """If rows were as common at the border as behind it, a sixth would lie within a third of the median."""
    chance = 3 * np.sqrt(5 / 36 / len(depths))
    return bool(np.mean(depths < np.median(depths) / 3) < min(VALLEY, 1 / 6 - chance))


def _joined(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    links = scipy.sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(links, directed=False)[1]
