"""Which of an NMF's starts leads, and which may stop. `size` is the loss of predicting nothing.

This runs after every pass, on a few numbers, for which NumPy's calls are far cheaper than torch's.
"""

import numpy as np

WINDOW = 5  # passes over which progress is judged
CATCH_UP_PASSES = 200


def best_start(losses: np.ndarray, size: float) -> int:
    """Among near-equals the first wins, so that rounding does not choose."""
    return int((losses <= losses.min() + _slack(losses, size)).argmax())


def settled_starts(
    recent: np.ndarray, size: float, tolerance: float, is_float64: bool, is_race: bool
) -> np.ndarray:
    """`recent` has a row of losses for each pass.

    In a race, a start also ends when it agrees with the best, or would not catch up with it.
    """
    latest = recent[-1]
    change = (recent.max(0) - recent.min(0)) / WINDOW
    is_done = change <= tolerance * latest + (1e-14 if is_float64 else 1e-8) * size
    if is_race and len(latest) > 1:
        best = best_start(latest, size)
        lag = latest - latest[best]
        is_idle = (lag > CATCH_UP_PASSES * change) | (abs(lag) <= _slack(latest, size))
        is_idle[best] = False
        is_done |= is_idle
    return is_done & (len(recent) > WINDOW)


def _slack(losses: np.ndarray, size: float) -> float:
    return 1e-5 * (abs(losses.min()) + 1e-6 * size)
