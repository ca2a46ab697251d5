"""COCO's metric: its matching, and its twelve figures.

Within an image and a class, the best 100 detections take objects in turn. Each takes the free one
that it overlaps most, or failing that one that does not count. Unlike in VOC, a detection whose
best object is taken tries the next. This is done for ten thresholds of IoU and four sizes of
object, all at once: each of those 40 settings is a bit.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ..boxes.detections import Detections
from ..boxes.geometry import area, as_boxes
from ..boxes.overlap import overlap
from ..hardware.compiling import compiled
from .precision import RECALL_LEVELS, class_mean, ranked_aps
from .voc import GroundTruth, Outcome, by_class_and_score, in_order_of

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_SIZES = np.array([(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)])  # all, s, m, l
_CAPS = np.array([1, 10, 100])
_STEPS, _LEVELS = len(THRESHOLDS), RECALL_LEVELS["coco"]
_AT_50, _AT_75, _EVERY_STEP = 0, 5, 2**_STEPS - 1


class CocoMatches:
    """A difficult object is one that counts at no size."""

    def __init__(self, detections: Detections, truth: GroundTruth) -> None:
        self.truth, classes, images = truth, len(truth.classes), len(truth.samples)
        order = by_class_and_score(detections, classes, _turns(truth))
        own = np.asarray(detections.labels, np.int32), np.asarray(detections.images, np.int32)
        self._labels, self._images = own[0][order], own[1][order]
        objects = _as_stated(truth)
        self._counted = _sizes_of(objects[:, 4].copy()) * truth.counted
        self._hits, self._ignored, self._ranks, self._sizes = _match(
            *(as_boxes(detections.boxes), order, own[0], own[1]),
            in_order_of(self._images, images),
            *(as_boxes(objects[:, :4]), truth.labels, truth.crowd, self._counted),
            *(truth.starts, truth.counts),
        )

    def figures(self) -> dict[str, float]:
        """NaN where no object is of a size."""
        precision, recall = self._tables
        by_size = precision.mean(axis=2)
        return {
            name: float(class_mean(values))
            for name, values in {
                "AP": by_size[:, 0],
                "AP50": precision[:, 0, _AT_50],
                "AP75": precision[:, 0, _AT_75],
                **{f"AP{size}": by_size[:, i] for i, size in enumerate("sml", start=1)},
                **{f"AR{cap}": recall[:, 0, i] for i, cap in enumerate(_CAPS)},
                **{f"AR{size}": recall[:, i, -1] for i, size in enumerate("sml", start=1)},
            }.items()
        }

    def average_precisions(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Over all thresholds and sizes: by class, or classes x resamples with `weights`."""
        if weights is None:
            return self._tables[0][:, 0].mean(axis=1)
        counted, tables = self._counted & 1 > 0, []
        for bit in 1 << np.arange(_STEPS):
            outcomes = np.full(len(self._labels), Outcome.FALSE, np.int8)
            outcomes[(self._ignored & bit > 0) | (self._ranks >= _CAPS[-1])] = Outcome.IGNORED
            outcomes[self._hits & bit > 0] = Outcome.HIT
            rows = self._labels, self._images, outcomes
            tables.append(ranked_aps(*rows, self.truth, counted, "coco", weights))
        return np.mean(tables, axis=0)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Classes x sizes x thresholds of AP, and classes x sizes x caps of mean recall."""
        classes, labels = len(self.truth.classes), self.truth.labels
        objects = [
            np.bincount(labels[self._counted >> size & 1 > 0], None, classes)
            for size in range(len(_SIZES))
        ]
        starts = np.searchsorted(self._labels, np.arange(classes + 1))
        rows = self._hits, self._ignored, self._ranks, self._sizes
        return _accumulate(*rows, starts, np.ascontiguousarray(np.transpose(objects)))


def _turns(truth: GroundTruth) -> np.ndarray:
    """Equal scores go by the order of their images' numbers, as in pycocotools."""
    keys = [(not isinstance(each.number, int), each.number or 0) for each in truth.samples]
    keys = [(is_text, str(number) if is_text else number) for is_text, number in keys]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _as_stated(truth: GroundTruth) -> np.ndarray:
    """Each object's corners and area. A COCO file states the area of the object's outline."""
    if stated := [each.as_stated for each in truth.samples if each.as_stated is not None]:
        return np.concatenate(stated)
    return np.column_stack([truth.boxes, area(truth.boxes)])


@compiled(inline="always")
def _size_bits(area: float) -> int:
    bits = 0
    for size in range(len(_SIZES)):
        bits |= (_SIZES[size, 0] <= area <= _SIZES[size, 1]) << size
    return bits


@compiled()
def _sizes_of(areas: np.ndarray) -> np.ndarray:
    sizes = np.empty(len(areas), np.uint8)
    for i in range(len(areas)):
        sizes[i] = _size_bits(areas[i])
    return sizes


@compiled()
def _match(
    boxes: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    by_image: np.ndarray,
    objects: np.ndarray,
    object_labels: np.ndarray,
    crowd: np.ndarray,
    counted: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each ranked detection: the settings in which it hits an object that counts, those in
    which it takes one that does not, its rank in its image and class, and its own sizes."""
    hits, ignored = np.zeros(len(order), np.int64), np.zeros(len(order), np.int64)
    ranks, sizes = np.empty(len(order), np.uint8), np.empty(len(order), np.uint8)
    taken = np.zeros(len(objects), np.int64)
    own, near = np.empty(len(objects), np.int64), np.empty(len(objects), np.int64)
    ious = np.empty(len(objects))
    image = label = -1
    rank = owned = 0
    for row in by_image:
        i = int(order[row])
        if images[i] != image or labels[i] != label:
            image, label, rank, owned = images[i], labels[i], 0, 0
            for j in range(starts[image], starts[image] + counts[image]):
                own[owned] = j
                owned += object_labels[j] == label
        ranks[row] = min(rank, _CAPS[-1])
        sizes[row] = _size_bits((boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1]))
        nearby = 0
        for k in range(owned if rank < _CAPS[-1] else 0):
            j = int(own[k])
            iou = overlap(boxes, i, objects, j, crowd[j])
            if iou >= THRESHOLDS[0]:
                _insert(near, ious, nearby, j, iou)
                nearby += 1
        rank += 1
        hit = other = 0
        for k in range(nearby):
            won = _settings(ious[k], counted[near[k]]) & ~taken[near[k]] & ~hit
            hit |= won
            taken[near[k]] |= won
        for k in range(nearby):
            won = _settings(ious[k], ~counted[near[k]]) & ~taken[near[k]] & ~hit & ~other
            other |= won
            taken[near[k]] |= 0 if crowd[near[k]] else won
        if nearby:
            hits[row], ignored[row] = hit, other
    return hits, ignored, ranks, sizes


@compiled()
def _insert(near: np.ndarray, ious: np.ndarray, place: int, new: int, iou: float) -> None:
    """The highest IoU stays first; of equals, the later object."""
    while place and ious[place - 1] <= iou:
        near[place], ious[place] = near[place - 1], ious[place - 1]
        place -= 1
    near[place], ious[place] = new, iou


@compiled()
def _settings(iou: float, sizes: Any) -> int:
    """Those whose threshold `iou` reaches, and whose size is among `sizes`."""
    steps = settings = 0
    for step in range(_STEPS):
        steps |= (iou >= THRESHOLDS[step]) << step
    for size in range(len(_SIZES)):
        settings |= (steps << size * _STEPS) * (int(sizes) >> size & 1)
    return settings


@compiled(error_model="numpy")
def _accumulate(
    hits: np.ndarray,
    ignored: np.ndarray,
    ranks: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    objects: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A detection that takes no object is false at its own sizes, and ignored at the others."""
    classes, kinds = objects.shape
    precision, recall = np.zeros((classes, kinds, _STEPS)), np.zeros((classes, kinds, len(_CAPS)))
    for label in range(classes):
        for size in range(kinds):
            wanted, of_size = objects[label, size], 0
            at_hits = np.empty((_STEPS, wanted))
            found, not_false = np.zeros(_STEPS, np.int64), np.zeros(_STEPS, np.int64)
            for row in range(starts[label], starts[label + 1] if wanted else 0):
                is_of_size = sizes[row] >> size & (ranks[row] < _CAPS[-1])
                of_size += is_of_size
                own_hits = hits[row] >> size * _STEPS & _EVERY_STEP
                matched = own_hits | ignored[row] >> size * _STEPS & _EVERY_STEP
                for step in range(_STEPS if matched else 0):
                    not_false[step] += is_of_size & matched >> step
                    if own_hits >> step & 1:
                        found[step] += 1
                        judged = found[step] + of_size - not_false[step]
                        at_hits[step, found[step] - 1] = found[step] / judged
                        for cap in range(len(_CAPS)):
                            recall[label, size, cap] += ranks[row] < _CAPS[cap]
            for step in range(_STEPS):
                precision[label, size, step] = _at_levels(at_hits[step, : found[step]], wanted)
            for cap in range(len(_CAPS)):
                recall[label, size, cap] /= wanted * _STEPS
    return precision, recall


@compiled(inline="always")
def _at_levels(at_hits: np.ndarray, objects: int) -> float:
    """The mean, over levels of recall, of the best precision at or past each."""
    total, best, hit = 0.0, 0.0, len(at_hits)
    for level in _LEVELS[::-1]:
        while hit and hit / objects >= level:
            hit -= 1
            best = max(best, at_hits[hit])
        total += best
    return total / len(_LEVELS) if objects else np.nan
