"""Intervals from resampling images."""

import numpy as np

RESAMPLES = 1000
_COVERAGE = (2.5, 97.5)


def resamples(images: int) -> np.ndarray:
    """Images x resamples: how often each is drawn. The draw is fixed, so runs are paired."""
    rng, counts = np.random.default_rng(0), np.empty((RESAMPLES, images), np.uint8)
    for own in counts:
        own[:] = np.bincount(rng.integers(images, size=images), None, images)
    return np.ascontiguousarray(counts.T)


def interval(values: np.ndarray) -> tuple[float, float] | None:
    """The central 95% of a statistic's resampled values, where it is defined."""
    if not len(values := values[~np.isnan(values)]):
        return None
    low, high = np.percentile(values, _COVERAGE)
    return float(low), float(high)
