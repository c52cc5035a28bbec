"""Whether the islands of a map are apart in the data.

Each row is linked to its nearest in the data. Two islands are apart if far fewer links cross their border
than would cross it further inside either. A torn curve fails that: it has few links at the tear, but no more
anywhere else. In many dimensions, links reach across even a real gap. There it is enough that the rows thin
out at the border.
"""

import numpy as np

NEIGHBORS = 15
ROWS_PER_LINK = 3  # a row of a small island has few true neighbours
INNER_CUTS = (0.25, 0.5)  # cuts inside an island, with these shares of its rows on the border's side
THIN_BORDER, THICK_BORDER = 0.08, 1.25  # links across a border, relative to those across the inner cuts
SHALLOW = 1.5  # the usual margin, in radii of a neighbourhood
VALLEY = 0.125  # the share of the rows at the border
MOST_LEAKED = 0.35  # of an island's links


def groups_of(islands: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """For each island, its group: those that touch in the data, whose `distances` these are.

    The smallest join first, so that a speck between two large islands does not tie them together.
    """
    is_counted = islands >= 0
    borders = _Borders(distances[np.ix_(is_counted, is_counted)], islands := islands[is_counted])
    groups = np.arange(islands.max() + 1)
    waiting = set(groups.tolist())
    while waiting:
        owners = groups[islands]
        waiting.remove(group := min(waiting, key=np.bincount(owners).__getitem__))
        if (other := borders.touched_by(group, owners)) is not None:
            groups[groups == group] = other
            waiting.add(other)
    return np.unique(groups, return_inverse=True)[1]


class _Borders:
    def __init__(self, distances: np.ndarray, islands: np.ndarray) -> None:
        self.distances = np.nan_to_num(distances, copy=False, nan=2 * np.nanmax(distances))
        np.fill_diagonal(distances, np.inf)
        k = min(NEIGHBORS, len(islands) - 1)
        some = distances.argpartition(k - 1)[:, :k]
        lengths = np.take_along_axis(distances, some, 1)
        self.nearest = np.take_along_axis(some, lengths.argsort(), 1)
        self.radii = lengths.mean(1)

    def touched_by(self, group: int, owners: np.ndarray) -> int | None:
        """Of the groups that it touches, the one that it has the most links with."""
        sizes = np.bincount(owners)
        starts, slots = np.nonzero(np.arange(self.nearest.shape[1]) < sizes[owners, None] // ROWS_PER_LINK)
        ends = self.nearest[starts, slots]
        outward, inward = (
            np.bincount(owners[far[owners[near] == group]], minlength=len(sizes))
            for near, far in ((starts, ends), (ends, starts))
        )
        is_leaky = outward[group] < (1 - MOST_LEAKED) * outward.sum()
        crossing = np.where(np.arange(len(sizes)) == group, 0, outward + inward)
        for other in np.argsort(-crossing, kind="stable")[: np.count_nonzero(crossing)]:
            # A dense cluster holds the nearest rows of much that is not near it. Only links both ways count.
            has_all_links = sizes[[group, other]].min() >= ROWS_PER_LINK * NEIGHBORS
            border = 2 * min(outward[other], inward[other]) if has_all_links else crossing[other]
            if is_leaky or self._touch(owners == group, owners == other, border, starts, ends):
                return int(other)
        return None

    def _touch(
        self, one: np.ndarray, other: np.ndarray, border: int, starts: np.ndarray, ends: np.ndarray
    ) -> bool:
        margins = np.zeros(len(one))  # how much farther the other side is than a row's own
        inner = []
        for own, far in ((one, other), (other, one)):
            margins[own] = self._gaps(own, far) - self._gaps(own, own)
            cuts = np.quantile(margins[own], [min(2 * NEIGHBORS / own.sum(), INNER_CUTS[0]), *INNER_CUTS])
            is_inside = own[starts] & own[ends]
            first, second = (margins[rows[is_inside]] < cuts[:, None] for rows in (starts, ends))
            inner.append((first != second).sum(1))
        if border < THIN_BORDER * np.min(inner):
            return False
        margins = margins[one | other]
        radii = self.radii[one | other]
        is_shallow = np.median(margins) < SHALLOW * np.median(radii)
        is_thick = border >= THICK_BORDER * min(links[1:].mean() for links in inner)
        return is_thick or not (is_shallow and _has_valley(margins))

    def _gaps(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.partition(self.distances[np.ix_(rows, others)], 2)[:, :3].mean(1)


def _has_valley(margins: np.ndarray) -> bool:
    """If rows were as common at the border as behind it, a sixth would lie within a third of the median."""
    chance = 3 * np.sqrt(5 / 36 / len(margins))
    return bool(np.mean(margins < np.median(margins) / 3) < min(VALLEY, 1 / 6 - chance))
