"""The cost of duplicates and of misses, as TIDE defines them (Bolya et al., 2020)."""

import numpy as np

from ..datasets.dataset import Metric
from .errors import TOUCHING, Errors
from .precision import average_precisions, class_mean
from .voc import Matches, Outcome


def tide_costs(
    matches: Matches, outcomes: np.ndarray, errors: Errors, match_iou: float, metric: Metric
) -> dict[str, float]:
    """The mAP that is gained by dropping the duplicates, and by not counting the misses.

    An object is no miss if a poor box lies on it, or a good one under the wrong label. Those are
    other errors, and they go first: a second box that also fits another class is no duplicate.
    """
    is_false, counted = outcomes == Outcome.FALSE, matches.truth.counted
    is_poor = is_false & (matches.best_iou >= TOUCHING) & (matches.best_iou < match_iou)
    is_mislabelled = ~is_poor & (errors.mistaken >= 0)
    is_duplicate = is_false & (matches.best_iou >= match_iou) & ~is_mislabelled

    is_seen = np.zeros_like(counted)
    is_seen[matches.best_object[is_poor | (outcomes == Outcome.HIT)]] = True
    is_seen[errors.mistaken[is_mislabelled]] = True

    before = average_precisions(matches, outcomes, metric)
    without_duplicates = np.where(is_duplicate, np.int8(Outcome.IGNORED), outcomes)
    after = {
        "Dupe": average_precisions(matches, without_duplicates, metric),
        "Miss": average_precisions(matches, outcomes, metric, counted & is_seen),
    }
    # A class whose every object was missed has no AP afterwards, and leaves the mean.
    return {name: float(class_mean(own) - class_mean(before)) for name, own in after.items()}
