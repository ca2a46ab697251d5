"""Detections as other tools exchange them: the devkit's files, and COCO's result list."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from ..boxes.detections import Detections
from ..errors import RcnnError, listed
from .annotation import folded
from .coco import read_box, read_json
from .files import visible_files
from .text import number, read_text

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]')
_DEVKIT_NAME = re.compile(r"(?:^|_)det_([^_]+)_(.+)", re.IGNORECASE)
_TO_DEVKIT = np.array([1, 1, 0, 0])  # Its corners are one-based and inclusive.
_FIELDS = ("the score", "x1", "y1", "x2", "y2")

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # the images, scores and boxes of one class


def file_safe(name: str) -> str:
    """A name that stays one part of a path on every system. `unquote` undoes it."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def devkit_files(
    detections: Detections, ids: Sequence[str], classes: Sequence[str], split: str
) -> dict[str, str]:
    """The text of one file for each class, by name. Nine digits give a float32 back exactly."""
    files = {}
    for label, name in enumerate(classes):
        own = detections[detections.labels == label]
        rows = zip(own.images.tolist(), own.scores.tolist(), (own.boxes + _TO_DEVKIT).tolist())
        files[file_safe(f"comp4_det_{split}_{name}.txt")] = "".join(
            f"{ids[image]} {score:.9g} {x1:.9g} {y1:.9g} {x2:.9g} {y2:.9g}\n"
            for image, score, (x1, y1, x2, y2) in rows
        )
    return files


def read_devkit(
    folder: Path, ids: Sequence[str], classes: Sequence[str], split: str
) -> dict[str, Found]:
    """Each class's detections, from files named `..._det_<split>_<class>.txt` or `<class>.txt`."""
    known = {folded(name): name for name in classes}
    own_name = re.compile(rf"(?:^|_)det_{re.escape(split)}_(.+)", re.IGNORECASE)
    files: dict[str, Path] = {}
    other_splits = set()
    for file in visible_files(folder, (".txt",)):
        stem = unquote(file.stem)
        if match := own_name.search(stem):
            stem = match[1]
        elif folded(stem) not in known:
            other_splits.update(split for split, _ in _DEVKIT_NAME.findall(stem))
            continue
        name = known.get(folded(stem), stem)
        if (twin := files.setdefault(name, file)) != file:
            raise RcnnError(f"{twin} and {file} both hold detections of {name}")
    if not files:
        hint = f"; its files are for --split {listed(sorted(other_splits))}" if other_splits else ""
        raise RcnnError(f"{folder}: has no file like comp4_det_{split}_<class>.txt{hint}")
    places = {id: place for place, id in enumerate(ids)}
    return {name: _read_lines(file, places) for name, file in files.items()}


def _read_lines(file: Path, places: Mapping[str, int]) -> Found:
    images, rows = [], []
    for line_number, line in enumerate(read_text(file).splitlines(), start=1):
        if not (fields := line.strip().rsplit(maxsplit=5)):  # From the right: ids may hold spaces.
            continue
        try:
            if len(fields) < 6:
                raise ValueError("expected `image_id score x1 y1 x2 y2`, parted by spaces")
            if fields[0] not in places:
                raise ValueError(f"the image {fields[0]!r} is not in the split")
            row = _numbers(fields[1:])
            if row[3] < row[1] - 1 or row[4] < row[2] - 1:
                raise ValueError("its corners are inverted; they should be x1 y1 x2 y2")
        except ValueError as error:
            raise RcnnError(f"{file}, line {line_number}: {error}") from None
        images.append(places[fields[0]])
        rows.append(row)
    table = np.array(rows).reshape(-1, 5)
    return np.array(images, np.int32), table[:, 0], table[:, 1:] - _TO_DEVKIT


def _numbers(fields: list[str]) -> list[float]:
    try:
        row = list(map(float, fields))
        if math.isfinite(sum(row)):
            return row
    except ValueError:
        pass
    return list(map(number, fields, _FIELDS))  # Slower, but it names the fault.


def read_coco_results(
    path: Path, places: Mapping[str, int], categories: Mapping[str, str]
) -> dict[str, Found]:
    """Each class's detections. Both mappings take an `image_id` or `category_id` as text."""
    results = read_json(path)
    if not isinstance(results, list):
        raise RcnnError(f"{path}: not a COCO result file, which is a list of detections")
    found: dict[str, list[tuple[float, ...]]] = {name: [] for name in categories.values()}
    for index, item in enumerate(results, start=1):
        try:
            if not isinstance(item, dict):
                raise ValueError("it is not an object")
            for key, known in (("image_id", places), ("category_id", categories)):
                if str(item.get(key)) not in known:
                    raise ValueError(f"its {key} {item.get(key)!r} is not in the split")
            score, box = number(item.get("score"), "its score"), read_box(item.get("bbox"))
        except ValueError as error:
            raise RcnnError(f"{path}, detection {index}: {error}") from None
        image = places[str(item["image_id"])]
        found[categories[str(item["category_id"])]].append((image, score, *box))
    tables = {name: np.array(rows).reshape(-1, 6) for name, rows in found.items()}
    return {name: (t[:, 0].astype(np.int32), t[:, 1], t[:, 2:]) for name, t in tables.items()}


def as_detections(found: Mapping[str, Found], classes: Sequence[str]) -> Detections:
    """Those of `found` that belong to one of `classes`."""
    labels = {folded(name): label for label, name in enumerate(classes)}
    parts = [
        Detections(images, np.full_like(images, labels[folded(name)]), scores, boxes)
        for name, (images, scores, boxes) in found.items()
        if folded(name) in labels
    ]
    nothing = np.empty(0, np.int32)
    return Detections.join([Detections(nothing, nothing, np.empty(0), np.empty((0, 4))), *parts])
