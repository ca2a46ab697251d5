"""Detections as a file has them, before its names and numbers are matched to the dataset's."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..boxes.detections import Detections
from ..boxes.geometry import as_boxes

ROWS_AT_A_TIME = 8192  # More would take fresh memory from the system each time, which is slow.


class Mention(NamedTuple):
    """How a file speaks of an image or a class: by a name, by a number, or by both."""

    name: str | None
    number: int | str | None = None


@dataclass
class Found:
    """The detections' `images` and `labels` are positions in the lists of mentions."""

    detections: Detections
    images: list[Mention]
    classes: list[Mention]
    places: list[str]  # where each image is first mentioned, for messages
    layout: str  # "corners" or "sized", in pixels; or "fractions" of the image, as corners
    has_a_file_a_class: bool = False


class Collector:
    """Takes a few rows at a time, so that a large file is never held as Python's objects."""

    def __init__(self) -> None:
        nothing = np.empty(0, np.int32)
        self._parts = [Detections(nothing, nothing, np.empty(0), np.empty((0, 4)))]
        # Each new mention takes the next position.
        self._images: dict[tuple[Any, Any], int] = defaultdict(count().__next__)
        self._classes: dict[tuple[Any, Any], int] = defaultdict(count().__next__)
        self._places: list[str] = []

    def add(
        self,
        images: Iterable[tuple[Any, Any]],
        classes: Iterable[tuple[Any, Any]],
        scores: ArrayLike,
        boxes: ArrayLike,
        place: Callable[[int], str],
    ) -> None:
        """`images` and `classes` have a name and a number for each row. `place` describes a row."""
        known = len(self._images)
        rows, labels = _positions(images, self._images), _positions(classes, self._classes)
        if len(self._images) > known:
            firsts = np.unique(rows, return_index=True)[1][known - len(self._images) :]
            self._places += map(place, firsts.tolist())
        self._parts.append(Detections(rows, labels, np.array(scores, float), as_boxes(boxes)))

    def declare(self, class_name: str) -> None:
        _positions([(class_name, None)], self._classes)

    def found(self, layout: str, *, has_a_file_a_class: bool = False) -> Found:
        images, classes = (
            [Mention(name or None, number) for name, number in own]
            for own in (self._images, self._classes)
        )
        detections, self._parts = Detections.join(self._parts), []
        return Found(detections, images, classes, self._places, layout, has_a_file_a_class)


def _positions(keys: Iterable[tuple[Any, Any]], known: dict[tuple[Any, Any], int]) -> np.ndarray:
    return np.fromiter(map(known.__getitem__, keys), np.int32)
