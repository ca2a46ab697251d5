"""What non-maximum suppression (NMS) did with each candidate, and why."""

from typing import NamedTuple

import numpy as np

from ..boxes.overlap import iou
from ..boxes.suppression import Suppression
from ..detectors.candidates import Scored


class Decision(NamedTuple):
    score: float | None  # None if it was dropped. Only a plug-in's rule lowers a score.
    rival: int | None  # of the better, kept candidates of its class, the one that it overlaps most
    iou: float  # with its rival

    @property
    def is_kept(self) -> bool:
        return self.score is not None


def decisions(
    scored: Scored, labels: np.ndarray, ranks: np.ndarray, suppression: Suppression
) -> list[Decision]:
    """For the best candidates, which go by their `labels` and their `ranks` within the class."""
    scores = suppression(scored.boxes, scored.candidates.scores)[labels, ranks]
    boxes, is_kept = scored.boxes[labels, ranks], np.isfinite(scores)
    is_rival = (labels[:, None] == labels) & (ranks[:, None] > ranks) & is_kept
    overlaps = np.where(is_rival, iou(boxes, boxes), 0)
    return [
        Decision(
            score if kept else None, int(own.argmax()) if own.any() else None, own.max().item()
        )
        for score, kept, own in zip(scores.tolist(), is_kept, overlaps)
    ]
