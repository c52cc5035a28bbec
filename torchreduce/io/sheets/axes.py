"""Telling the axis of a spectrum or a time course, such as its wavelengths, from what was measured on it."""

import numpy as np

SHORTEST_AXIS = 6
ROUNDING = 0.02  # of a step, as a share of it
FAR = 100  # times the largest measurement


def are_monotone(lines: np.ndarray) -> np.ndarray:
    steps = np.diff(lines)
    return np.asarray((steps > 0).all(-1) | (steps < 0).all(-1))


def is_evenly_spaced(line: np.ndarray) -> bool:
    steps = np.diff(line)
    return bool(are_monotone(line) and np.allclose(steps, steps.mean(), ROUNDING, 0))


def is_in_other_units(line: np.ndarray, axis: np.ndarray) -> bool:
    """Whether `line` is `axis` again, as wavenumbers are wavelengths, or minutes are seconds."""
    if len(line) < SHORTEST_AXIS or not (are_monotone(line) and are_monotone(axis)):
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = [np.diff(line) / np.diff(form) for form in (axis, 1 / axis)]
    return any(np.isfinite(slope).all() and np.allclose(slope, slope.mean(), ROUNDING, 0) for slope in slopes)


def looks_like_axis(line: np.ndarray, others: np.ndarray) -> bool:
    """`others` has a row for each of the lines beside it."""
    if len(line) < SHORTEST_AXIS or not len(others) or not are_monotone(line):
        return False
    is_far = np.median(np.abs(line)) > FAR * np.nan_to_num(np.abs(others)).max()
    return bool(are_monotone(others).mean() < 0.5 and (is_far or is_evenly_spaced(line)))
