"""Scoring and NMS of one image for very many classes, on synthetic features and weights."""

from collections.abc import Iterator

import numpy as np

from ...pipeline.boxes.detections import Detections
from ...pipeline.boxes.suppression import create_suppression
from ...pipeline.detectors.candidates import Candidates
from ...pipeline.heads.scorer import Scorer
from ...stages.engine.workspace import Workspace
from .hardware import least_seconds
from .inputs import sizes
from .timing import TURNS, Result, Turns

_CLASSES_A_UNIT = 100  # for each of `--images`
_REGIONS, _WIDTH = 2000, 4096


def classes(workspace: Workspace, images: int) -> Iterator[Result]:
    rng, settings = np.random.default_rng(0), workspace.run.params.detect
    values = rng.random((_REGIONS, _WIDTH), np.float32)
    corners = rng.uniform(0, 300, (_REGIONS, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 200, (_REGIONS, 2))])
    greedy = create_suppression("greedy", settings.nms_iou, {})

    def detect(scorer: Scorer) -> Detections:
        candidates = Candidates(scorer(values), boxes, settings.max_per_image)
        return candidates.suppressed(candidates.boxes, greedy).detections

    for count in sizes(images * _CLASSES_A_UNIT):
        weights = rng.standard_normal((count, _WIDTH), np.float32)
        scorer = Scorer(weights, np.zeros(count, np.float32), np.ones(count, bool))
        detect(scorer)  # Compiling is not part of it.
        flops = 2 * _REGIONS * weights.size
        yield Turns([scorer] * TURNS, detect).result(
            f"classes, scores and NMS of {_REGIONS} synthetic regions for {count} classes",
            limit=least_seconds(flops=flops, cores=workspace.run.machine.cores),
        )
