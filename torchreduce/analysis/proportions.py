"""Whether a map's long distances, and its islands' sizes, are in proportion to the data's."""

import math

import numpy as np

KEPT_SHARE = 0.9  # of the gaps or the sizes, which a distortion must cover
MOST_DISTORTION = 100.0


def gap_distortion(in_data: np.ndarray, on_map: np.ndarray, islands: np.ndarray) -> float:
    """The factor by which gaps are drawn too long or too short, once the map has its best scale.

    The gaps are those between the centres of three or more islands. On a map with fewer, they are the
    distances that are in the longer half in the data or on the map. The first two arguments are square.
    """
    if islands.max() >= 2:
        d, e = (_between_centres(_mean_squares(distances, islands)) for distances in (in_data, on_map))
    else:
        step = 1 + len(in_data) // 500
        pairs = np.triu_indices(len(in_data[::step]), 1)
        d, e = (distances[::step, ::step][pairs] for distances in (in_data, on_map))
        d, e = d[~np.isnan(d)], e[~np.isnan(d)]
        if len(d):
            is_long = (d >= np.median(d)) | (e >= np.median(e))
            d, e = d[is_long], e[is_long]
    return _distortion(d, e)


def size_distortion(in_data: np.ndarray, on_map: np.ndarray, islands: np.ndarray) -> float:
    """The same for the islands' radii. NaN if there are not two to compare."""
    if islands.max() < 1:
        return math.nan
    return _distortion(*(np.sqrt(_mean_squares(d, islands).diagonal()) for d in (in_data, on_map)))


def _mean_squares(distances: np.ndarray, islands: np.ndarray) -> np.ndarray:
    """For each two islands, over the known pairs of their rows."""
    members = (islands == np.arange(islands.max() + 1)[:, None]).astype(distances.dtype)
    sums, counts = (
        members @ part @ members.T for part in (np.nan_to_num(distances) ** 2, ~np.isnan(distances))
    )
    return sums.astype(float) / counts.clip(1)


def _between_centres(squares: np.ndarray) -> np.ndarray:
    own = squares.diagonal() / 2
    return np.sqrt((squares - own[:, None] - own).clip(0))[np.triu_indices(len(squares), 1)]


def _distortion(wanted: np.ndarray, drawn: np.ndarray) -> float:
    """The ratio of the most stretched to the most shrunken, without the few extremes of a long list."""
    is_seen = (wanted > 0) | (drawn > 0)
    if not is_seen.any():
        return 1.0 if len(wanted) else math.nan
    if not (wanted.any() and drawn.any()):
        return MOST_DISTORTION
    stretches = np.sort((drawn / drawn.max() + 1e-6)[is_seen] / (wanted / wanted.max() + 1e-6)[is_seen])
    spared = int(len(stretches) * (1 - KEPT_SHARE) / 2)
    return min(float(stretches[-1 - spared] / stretches[spared]), MOST_DISTORTION)
