"""Random numbers as a pure function of their coordinates.

Episode i then depends on no other episode, and on no library's generator, so suites never drift.
"""

import numpy as np


def _mix(value: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def uniform(*coordinates: int | np.ndarray) -> np.ndarray:
    """Numbers in [0, 1), one for each combination of the broadcast integer coordinates."""
    state = np.zeros(1, np.uint64)
    for coordinate in coordinates:
        state = _mix(state + np.asarray(coordinate).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return (state >> np.uint64(11)) / 2.0**53


def distinct(sizes: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Sample without replacement: turn uniform draws [M, ...] into different numbers below `sizes` [...].

    The first m results do not depend on M. Where a size runs out, the rest are -1.
    """
    left = sizes - np.arange(len(draws)).reshape(-1, *[1] * (draws.ndim - 1))
    picks = (draws * left).astype(np.int32)
    for place in range(len(picks) - 2, -1, -1):  # each pick counts only the numbers not taken before it
        picks[place + 1 :] += picks[place + 1 :] >= picks[place]
    return np.where(left > 0, picks, -1)
