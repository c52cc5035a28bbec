"""The islands that the eye sees on a map: patches of ink with a clear valley around them."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

PIXELS = 200
BLUR = 0.012  # of the map's width, or more if the points are few
CLOSE_NEIGHBOR = 5
MOST_ROWS = 20_000
SURROUNDINGS = 5  # times the blur
SHORE = 0.2  # of the greatest density in the surroundings
FEWEST_ROWS = 6  # in an island
LEAST_SHARE = 0.01  # of all the rows, in an island


def islands_on(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The island of each of those rows on the first two axes, counted from 0. A speck has -1."""
    points = np.zeros((len(z), 2))
    points[:, : z.shape[1]] = z[:, :2] - z[:, :2].min(0)
    if len(rows) < 2 * FEWEST_ROWS or not points.any():
        return np.zeros(len(rows), int)
    points /= points.max()
    drawn = (
        points[rows]
        if len(points) == len(rows)
        else points[np.random.default_rng(0).permutation(len(z))[:MOST_ROWS]]
    )
    spacing = np.median(KDTree(drawn).query(points[rows], CLOSE_NEIGHBOR + 1)[0][:, -1])
    blur = max(BLUR, 0.8 * spacing)
    pixels = tuple((drawn * (PIXELS - 1)).round().astype(int).T)
    ink = np.zeros((PIXELS, PIXELS))
    np.add.at(ink, pixels, 1)
    density = ndimage.gaussian_filter(ink, blur * PIXELS, mode="constant")
    is_land = density > SHORE * ndimage.maximum_filter(density, 1 + 2 * round(SURROUNDINGS * blur * PIXELS))
    patches = ndimage.label(is_land, np.ones((3, 3)))[0][pixels]
    is_on_island = (patches > 0) & (
        np.bincount(patches)[patches] >= max(FEWEST_ROWS, LEAST_SHARE * len(drawn))
    )
    if not is_on_island.any():
        return np.zeros(len(rows), int)
    # The rows in a valley must count too, or every border would seem clean.
    gaps, nearest = KDTree(drawn[is_on_island]).query(points[rows])
    islands = np.where(gaps <= SURROUNDINGS * blur, patches[is_on_island][nearest], 0)
    is_kept = (np.bincount(islands) >= FEWEST_ROWS) & (np.arange(islands.max() + 1) > 0)
    return np.where(is_kept, is_kept.cumsum() - 1, -1)[islands]
