"""AP from synthetic detections, beside the usual loop over them."""

from collections.abc import Iterator

import numpy as np

from ...pipeline.boxes.detections import Detections
from ...pipeline.evaluation.precision import average_precisions
from ...pipeline.evaluation.voc import GroundTruth, Matches
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import (
    dataset_of,
)
from .hardware import least_seconds
from .inputs import sizes
from .timing import TURNS, Result, Turns

_DETECTIONS_A_UNIT = 1000  # for each of `--images`
_MATCH_IOU = 0.5
_JITTER, _WRONG_CLASS = 0.4, 0.5


def scoring(workspace: Workspace, images: int) -> Iterator[Result]:
    workspace.update("prepare")
    dataset = dataset_of(workspace.run)
    truth = GroundTruth(
        dataset.test if dataset.test_is_labelled else dataset.train, dataset.classes
    )

    def ours(found: Detections) -> np.ndarray:
        matches = Matches(found, truth)
        return average_precisions(matches, matches.outcomes(_MATCH_IOU), "11point")

    for count in sizes(images * _DETECTIONS_A_UNIT):
        found = _near_objects(truth, count)
        ours(found)  # Compiling is not part of it.
        turns = Turns([found] * TURNS, ours, lambda found: _one_by_one(found, truth))
        gap = np.nanmax(abs(turns.answers[0] - turns.answers[1]))
        yield turns.result(
            f"scoring, {count} synthetic detections on {len(truth.samples)} images",
            "a loop over detections",
            limit=least_seconds(moved=2 * sum(field.nbytes for field in vars(found).values())),
            note=f"APs differ by at most {gap:.0e}",
        )


def _near_objects(truth: GroundTruth, count: int) -> Detections:
    rng = np.random.default_rng(0)
    objects = np.sort(rng.integers(len(truth.boxes), size=count))
    boxes, labels = truth.boxes[objects], truth.labels[objects]
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    guesses = rng.integers(len(truth.classes), size=count)
    return Detections(
        truth.images[objects],
        np.where(rng.random(count) < _WRONG_CLASS, guesses, labels),
        rng.random(count, np.float32),
        boxes + sides * rng.uniform(-_JITTER, _JITTER, boxes.shape),
    )


def _one_by_one(found: Detections, truth: GroundTruth) -> np.ndarray:
    aps = []
    for label in range(len(truth.classes)):
        objects: dict[int, list[int]] = {}
        for index in np.flatnonzero((truth.labels == label) & ~truth.crowd).tolist():
            objects.setdefault(int(truth.images[index]), []).append(index)
        boxes = {image: truth.boxes[own] for image, own in objects.items()}
        own = found[found.labels == label]
        own = own[np.argsort(-own.scores, kind="stable")]
        taken, hits = set(), []
        for image, box in zip(own.images.tolist(), own.boxes):
            best = None
            if image in objects:
                rivals = boxes[image]
                width = np.minimum(rivals[:, 2], box[2]) - np.maximum(rivals[:, 0], box[0])
                height = np.minimum(rivals[:, 3], box[3]) - np.maximum(rivals[:, 1], box[1])
                shared = np.maximum(width, 0) * np.maximum(height, 0)
                areas = (rivals[:, 2] - rivals[:, 0]) * (rivals[:, 3] - rivals[:, 1])
                overlaps = shared / (areas + (box[2] - box[0]) * (box[3] - box[1]) - shared)
                if overlaps.max() >= _MATCH_IOU:
                    best = objects[image][overlaps.argmax()]
            if best is None or truth.counted[best]:
                hits.append(best is not None and best not in taken)
                taken.add(best)
        wanted = np.count_nonzero(truth.counted & (truth.labels == label))
        recall = np.cumsum(hits) / max(wanted, 1)
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        levels = [precision[recall >= step * 0.1].max(initial=0) for step in range(11)]
        aps.append(np.mean(levels) if wanted else np.nan)
    return np.array(aps)
