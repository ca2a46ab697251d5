"""The score from which detections make a sensible picture."""

import numpy as np

from .voc import Matches, Outcome

# A model is surer on its training images than elsewhere, so precision counts for more than recall.
_BETA = 0.5


def display_threshold(matches: Matches) -> float:
    """The one threshold for all classes with the best F-score on a model's training images.

    The SVM's own zero will not do: on a small dataset hardly a score reaches it.
    """
    outcomes = matches.outcomes(0.5)
    judged = outcomes != Outcome.IGNORED
    scores, hit = matches.ranked.scores[judged], outcomes[judged] == Outcome.HIT
    if not hit.any():
        return 0.0
    order = np.argsort(-scores, kind="stable")
    shown = np.arange(1, len(order) + 1)
    f_score = np.cumsum(hit[order]) / (_BETA**2 * matches.truth.counted.sum() + shown)
    return float(scores[order[f_score.argmax()]])
