"""What non-maximum suppression (NMS) did with each candidate, and why."""

from collections.abc import Mapping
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
    scored: Scored, labels: np.ndarray, ranks: np.ndarray, rules: Mapping[float, Suppression]
) -> dict[float, list[Decision]]:
    """Under each rule, for the candidates with these `labels` and `ranks` within their class."""
    boxes = scored.boxes[labels, ranks]
    is_better = (labels[:, None] == labels) & (ranks[:, None] > ranks)
    with_better = np.where(is_better, iou(boxes, boxes), 0)
    return {
        key: _decided(rule(scored.boxes, scored.candidates.scores)[labels, ranks], with_better)
        for key, rule in rules.items()
    }


def _decided(scores: np.ndarray, with_better: np.ndarray) -> list[Decision]:
    is_kept = np.isfinite(scores)
    return [
        Decision(
            score if kept else None, int(own.argmax()) if own.any() else None, own.max().item()
        )
        for score, kept, own in zip(scores.tolist(), is_kept, with_better * is_kept)
    ]
