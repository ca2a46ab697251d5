"""Every step from one image to its detections."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ..boxes.anchors import anchors
from ..detectors.detection import Box, Detection
from ..detectors.method import Trace
from ..detectors.model import Model
from ..detectors.settings import Settings
from ..features.maps import FeatureMap
from .decisions import Decision, decisions
from .hierarchy import Hierarchy, hierarchy_of

_CANDIDATES = 300
_WARPS = 12
_NMS_IOUS = (np.arange(21) / 20).tolist()


class Candidate(NamedTuple):
    """One region as one class, before NMS."""

    label: str
    score: float
    confidence: float | None
    region: int  # its column of `Explanation.scores`
    start: Box  # the region, or in a one-stage method the anchor
    box: Box  # after regression


@dataclass(frozen=True)
class Explanation:
    """Boxes are in the image's own pixels. A step that the method lacks is None, or empty."""

    image: np.ndarray
    method: str
    classes: list[str]
    threshold: float
    nms_iou: float
    hierarchy: Hierarchy | None
    feature_map: np.ndarray | None  # rows x columns x channels
    anchors: np.ndarray | None  # rows x columns x anchors x 4. YOLO's are the cells of its grid.
    regions: np.ndarray | None  # N x 4, proposed or learned
    warps: dict[int, np.ndarray]  # what the network saw of some regions, by their place
    scores: np.ndarray  # classes x regions, or x anchors in a one-stage method
    candidates: list[Candidate]  # best first: all that reach the threshold, and at least 300
    decisions_by_iou: dict[float, list[Decision]]  # for each candidate, at each NMS threshold
    detections: list[Detection]

    @property
    def decisions(self) -> list[Decision]:
        """At the model's own threshold."""
        return self.decisions_by_iou[self.nms_iou]


def explained(
    image: np.ndarray, model: Model, settings: Settings, trace: Trace, detections: list[Detection]
) -> Explanation:
    (scores, best, boxes), search = trace.scored, settings.search
    order = np.argsort(-best.scores, axis=None, kind="stable")
    order = order[np.isfinite(best.scores.flat[order])]  # An untrained class has no scores.
    order = order[: max(_CANDIDATES, np.sum(best.scores >= model.threshold))]
    chosen = labels, ranks = np.unravel_index(order, best.scores.shape)

    own_anchors = trace.feature_map and _anchors(model.kind, trace.feature_map, image)
    starts = np.reshape(own_anchors if trace.regions is None else trace.regions, (-1, 4))  # type: ignore
    candidates = [
        Candidate(model.classes[label], score, confidence, row, (*starts[row].tolist(),), (*box,))
        for label, score, confidence, row, box in zip(
            labels,
            best.scores[chosen].tolist(),
            model.confidences(best.scores[chosen]),
            best.rows[chosen].tolist(),
            boxes[chosen].tolist(),
        )
    ]
    rules = {
        iou: replace(settings, nms_iou=iou).create_suppression()
        for iou in sorted({*_NMS_IOUS, settings.nms_iou})
    }
    is_searched = search and search.method == "selective"
    return Explanation(
        image=image,
        method=model.kind,
        classes=model.classes,
        threshold=model.threshold,
        nms_iou=settings.nms_iou,
        hierarchy=hierarchy_of(image, search.working_size) if search and is_searched else None,
        feature_map=trace.feature_map and trace.feature_map.decode(),
        anchors=own_anchors,
        regions=trace.regions,
        warps=_warps(trace, candidates),
        scores=scores,
        candidates=candidates,
        decisions_by_iou=decisions(trace.scored, labels, ranks, rules),
        detections=detections,
    )


def _warps(trace: Trace, candidates: list[Candidate]) -> dict[int, np.ndarray]:
    """Half are the best regions. The others are a draw from the rest, which is mostly clutter."""
    if trace.warp is None or trace.regions is None:
        return {}
    best = [*dict.fromkeys(each.region for each in candidates)][: _WARPS // 2]
    drawn = np.random.default_rng(0).permutation(len(trace.regions)).tolist()
    rows = [*dict.fromkeys(best + drawn)][:_WARPS]
    return dict(zip(rows, trace.warp(trace.regions[rows])))


def _anchors(method: str, cells: FeatureMap, image: np.ndarray) -> np.ndarray | None:
    from ..heads import dense, grid, rpn  # They bring torchvision, which AlexNet does without.

    layouts = {
        "faster": (cells.rows, cells.columns, rpn.SIDES, rpn.SHAPES),
        "focal": (cells.rows, cells.columns, [dense.ANCHOR_SIDE], [1]),
        "yolo": (grid.SIDE, grid.SIDE, [1], [1]),
    }
    if method not in layouts:
        return None
    (rows, columns, sides, shapes), (height, width) = layouts[method], image.shape[:2]
    in_cells = anchors(rows, columns, sides, shapes, torch.device("cpu")).numpy()
    return in_cells.reshape(rows, columns, -1, 4) * np.tile((width / columns, height / rows), 2)
