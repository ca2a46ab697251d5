"""From a result file's own names and numbers to detections on the images that are scored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..boxes.detections import Detections
from ..datasets.coco import as_key, in_key_order
from ..datasets.dataset import Dataset
from ..datasets.names import folded, tidied
from ..datasets.source import Source
from ..datasets.yolo import LARGEST_FRACTION
from ..errors import RcnnError, listed
from ..evaluation.voc import GroundTruth
from . import fit
from .class_numbers import ClassNumbers
from .coco_list import read_coco_list
from .found import Found, Mention
from .images import UNSCORED, ImageFinder
from .text_files import read_text_files


class Results(NamedTuple):
    detections: Detections  # Their labels are positions in `classes`, which may be any.
    classes: list[str]
    notes: list[str]  # each to follow the run's name


class ResultReader:
    def __init__(self, source: Source, dataset: Dataset, numbers: ClassNumbers | None) -> None:
        """`numbers` are the classes as the user numbers them, in the place of the dataset's way."""
        self._source, self._dataset, self._given = source, dataset, numbers
        self._images = ImageFinder(source, dataset.test)
        self._truth = GroundTruth(dataset.test, dataset.classes)
        self._labels = {folded(name): label for label, name in enumerate(dataset.classes)}

    def read(self, path: Path, *, is_ours: bool = False) -> Results:
        """A COCO result file, or a folder of text files. The layout of our own is never doubted."""
        if path.is_file():
            return self._matched(read_coco_list(path), is_ours)
        split, classes = self._dataset.test_split, self._dataset.classes
        return self._matched(read_text_files(path, split, classes, self._images.is_image), is_ours)

    def _matched(self, found: Found, is_ours: bool) -> Results:
        notes: list[str] = []
        detections = self._on_images(found, notes)
        names = self._class_names(found, detections, notes)
        if not is_ours and len(best := fit.best_of(detections, self._truth)):
            self._check_boxes(found, best, notes)
        classes = list(dict.fromkeys(filter(None, names)))
        labels = np.array([classes.index(name) if name else -1 for name in names], np.int32)
        detections = replace(detections, labels=labels[detections.labels])
        is_unnamed, is_unscored = detections.labels < 0, detections.images == UNSCORED
        if len(detections) and is_unscored.all():
            raise RcnnError(f"none of its detections is on an image of {self._dataset.test_split}")
        if count := is_unscored.sum():
            notes.append(f"has {count} detections on images that are not scored here.")
        if count := (is_unnamed & ~is_unscored).sum():
            notes.append(f"has {count} detections of class numbers that the dataset lacks.")
        if (is_left_out := is_unnamed | is_unscored).any():
            detections = detections[~is_left_out]
        notes += self._gaps(detections, classes, found)
        return Results(detections, classes, notes)

    def _on_images(self, found: Found, notes: list[str]) -> Detections:
        ways = [self._placed(found, places) for places in self._images.readings(found)]
        if len(ways) == 1:
            return ways[0]
        own, by_stem = (
            fit.share_on_objects(fit.best_of(w, self._truth), self._truth) for w in ways
        )
        if not fit.is_far_better(by_stem, own):
            return ways[0]
        notes.append(
            "has its files' stems as image_id, which fit far better than the dataset's ids."
        )
        return ways[1]

    def _placed(self, found: Found, places: np.ndarray) -> Detections:
        detections = replace(found.detections, images=places[found.detections.images])
        if found.layout != "fractions":
            return detections
        sizes = np.array([(each.width, each.height) * 2 for each in self._dataset.test])
        if not (sides := sizes[detections.images]).all():
            raise RcnnError("its boxes are fractions, and the dataset lacks some images' sizes")
        return replace(detections, boxes=detections.boxes * sides)

    def _class_names(
        self, found: Found, detections: Detections, notes: list[str]
    ) -> list[str | None]:
        """For each mention; None for a number that stands for no class."""
        names = [self._stated_name(each) for each in found.classes]
        if not (numbered := [index for index, name in enumerate(names) if name is None]):
            return names
        numbers, keys = self._numbers(found), [as_key(each.number) for each in found.classes]
        for index in numbered:
            names[index] = numbers.get(keys[index])
        taken = np.array([self._labels.get(folded(name or ""), -1) for name in names])
        others = {} if self._given else fit.seeming_classes(detections, taken, self._truth)
        seeming = {keys[i]: self._dataset.classes[others[i]] for i in numbered if i in others}
        # One class that is taken for another may be a weak detector's own mistake.
        if len(set(seeming.values())) > 1 or seeming.keys() - numbers.keys():
            raise RcnnError(
                f"its class numbers would be read as {_shown(numbers)}, but they fit the objects "
                f"far better as {_shown(seeming)}: give their names with --classes"
            )
        if seeming:
            notes.append(f"has a class number that fits the objects better as {_shown(seeming)}.")
        if self._given or not (self._source.is_coco and found.layout == "sized"):
            notes.append(f"has class numbers, taken as {_shown(numbers)}. --classes gives others.")
        return names

    def _stated_name(self, mention: Mention) -> str | None:
        """Some tools write a name as the `category_id`."""
        name, number = mention
        if name is None and isinstance(number, str) and folded(number) in self._labels:
            is_an_id = self._source.is_coco and as_key(number) in self._dataset.class_numbers
            name = None if is_an_id else number
        return None if name is None else tidied(name)

    def _numbers(self, found: Found) -> ClassNumbers:
        """Text files count the classes from 0. So does a COCO file that has a 0 for no class."""
        if self._given:
            return self._given
        own = self._source.numbering([each.id for each in self._dataset.test]).classes
        has_zero = any(as_key(each.number) == 0 for each in found.classes)
        if self._source.is_coco:
            return own if found.layout == "sized" else dict(enumerate(own.values()))
        if found.layout != "sized" or has_zero:
            return {int(number) - 1: name for number, name in own.items()}
        return own

    def _check_boxes(self, found: Found, best: Detections, notes: list[str]) -> None:
        in_pixels = found.layout != "fractions"
        if in_pixels and found.detections.boxes.max() <= 2 * LARGEST_FRACTION:
            raise RcnnError("its boxes are fractions of the image, and should be in pixels")
        if in_pixels and (layout := fit.better_layout(best, self._truth, found.layout)):
            wanted = "x y width height" if found.layout == "sized" else "x1 y1 x2 y2"
            raise RcnnError(f"its boxes should be {wanted}, but fit far better as {layout}")
        if not fit.share_on_objects(best, self._truth):
            notes.append("has no good detection on any object: see to its boxes' scale and layout.")

    def _gaps(self, detections: Detections, classes: list[str], found: Found) -> Iterator[str]:
        given, images = set(map(folded, classes)), len(self._dataset.test)
        present = [self._dataset.classes[label] for label in np.unique(self._truth.labels)]
        if absent := [name for name in present if folded(name) not in given]:
            lack = "file for" if found.has_a_file_a_class else "detection of"
            yield f"has no {lack} {listed(absent)}, which therefore score 0."
        if 2 * (seen := np.count_nonzero(np.bincount(detections.images))) < images:
            yield f"has detections on only {seen} of the {images} images."


def _shown(numbers: ClassNumbers) -> str:
    return listed([f"{number}={name}" for number, name in in_key_order(numbers).items()], 20)
