"""Writing detections as other tools exchange them: the devkit's files, and COCO's result list."""

import json
import re
from collections.abc import Sequence

import numpy as np

from ..boxes.detections import Detections
from .dataset import Dataset, Sample

TO_DEVKIT = np.array([1, 1, 0, 0])  # Its corners are one-based and inclusive.

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]')


def file_safe(name: str) -> str:
    """A name that stays one part of a path on every system. `unquote` undoes it."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def devkit_name(split: str, class_name: str) -> str:
    return file_safe(f"comp4_det_{split}_{class_name}.txt")


def devkit_files(
    detections: Detections, ids: Sequence[str], classes: Sequence[str], split: str
) -> dict[str, str]:
    """The text of one file for each class, by name. Nine digits give a float32 back exactly."""
    files = {}
    for label, name in enumerate(classes):
        own = detections[detections.labels == label]
        rows = zip(own.images.tolist(), own.scores.tolist(), (own.boxes + TO_DEVKIT).tolist())
        files[devkit_name(split, name)] = "".join(
            f"{ids[image]} {score:.9g} {x1:.9g} {y1:.9g} {x2:.9g} {y2:.9g}\n"
            for image, score, (x1, y1, x2, y2) in rows
        )
    return files


def coco_results(detections: Detections, samples: Sequence[Sample], dataset: Dataset) -> str:
    """Each detection also has its image's and its class's name, for data that has no numbers."""
    images = [_members(image_id=each.number, file_name=each.file or None) for each in samples]
    classes = [
        _members(category_id=number, category_name=name)
        for number, name in zip(dataset.class_numbers, dataset.classes)
    ]
    lines = (
        f'{{{images[image]}, {classes[label]}, "score": {score:.9g}, '
        f'"bbox": [{x1:.9g}, {y1:.9g}, {x2 - x1:.9g}, {y2 - y1:.9g}]}}'
        for image, label, score, (x1, y1, x2, y2) in zip(
            *(field.tolist() for field in vars(detections).values())
        )
    )
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _members(**values: object) -> str:
    return json.dumps(values)[1:-1]
