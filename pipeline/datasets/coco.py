"""COCO's JSON annotations."""

import json
import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import RcnnError, listed, raise_all
from .annotation import Annotation, Object
from .dataset import Metric
from .files import IMAGE_SUFFIXES, composed
from .text import number, read_bytes

_SIDES = ("width", "height")
_SPLIT = re.compile(r"(?<![a-z])(trainval|train|validation|valid|val|test)(?![a-z])")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise RcnnError(f"{path}: malformed JSON: {error}") from None


def read_box(bbox: Any) -> tuple[float, float, float, float]:
    """COCO's (x, y, width, height) is zero-based and continuous, like our corners."""
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"its bbox is {bbox!r}, not [x, y, width, height]")
    x, y, width, height = (number(value, "a value of its bbox") for value in bbox)
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {bbox} has a negative size")
    return x, y, x + width, y + height


class CocoSource:
    """Each JSON file is a split. An image's id is its file's stem, or its path if need be."""

    def __init__(self, folder: Path, files: list[Path], documents: list[Path]) -> None:
        self.folder = folder
        self.metric: Metric = "11point"
        self.declared_classes: list[str] = []
        # COCO's numbers for each split that was read, which result files refer to.
        self.image_ids: dict[str, dict[str, str]] = {}
        self.categories: dict[str, dict[str, str]] = {}
        self._annotations: dict[str, Annotation] = {}
        self._unlabelled: set[str] = set()
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        self._image_count = len(images)
        self._by_ending = defaultdict(list)  # by the last parts of a path, however many
        for file in images:
            parts = tuple(map(composed, file.parts))
            for start in range(len(folder.parts) - 1, len(parts)):
                self._by_ending[parts[start:]].append(file)

        instances = [file for file in documents if file.name.lower().startswith("instances_")]
        self._documents = defaultdict(list)
        for file in instances or documents:
            words = _SPLIT.findall(file.relative_to(folder).as_posix().lower())
            self._documents[words[-1] if words else file.stem.lower()].append(file)

    def split_names(self) -> list[str]:
        return list(self._documents)

    def split(self, name: str) -> list[str]:
        if name not in self.image_ids:
            path, *others = self._documents[name]
            if others:
                raise self._ambiguous([path, *others])
            try:
                self._read(path, name)
            except (KeyError, TypeError, AttributeError) as error:
                fault = f"{error} is missing" if isinstance(error, KeyError) else error
                raise RcnnError(f"{path}: not COCO annotations: {fault}") from None
        return list(self.image_ids[name].values())

    def labelled_ids(self) -> list[str]:
        if len(self._documents) > 1:
            raise self._ambiguous([file for files in self._documents.values() for file in files])
        return sorted(self.split(self.split_names()[0]))

    def unlabelled_count(self) -> int:
        return self._image_count - len(self._annotations)

    def is_labelled(self, id: str) -> bool:
        return id not in self._unlabelled

    def annotation(self, id: str) -> Annotation:
        return self._annotations[id]

    def _ambiguous(self, files: list[Path]) -> RcnnError:
        return RcnnError(
            f"cannot tell which of {listed([str(file) for file in files])} to use; name them "
            "instances_train.json and instances_val.json, or point to a single file"
        )

    def _read(self, path: Path, split: str) -> None:
        document = read_json(path)
        names = {str(item["id"]): str(item["name"]) for item in document["categories"]}
        self.categories[split] = names
        self.declared_classes += names.values()

        found, faults = {}, []
        for image in document["images"]:
            source = f"{path}, image {image['file_name']}"
            try:
                if str(image["id"]) in found:
                    raise ValueError(f"its id {image['id']} is used twice")
                width, height = (round(number(image.get(side) or 0, side)) for side in _SIDES)
                id, file = self._find_image(image["file_name"], path, split)
            except ValueError as error:
                faults.append(f"{source}: {error}")
                continue
            size = (width, height) if width and height else None
            found[str(image["id"])] = Annotation(id, source, file, size, [])
        raise_all(faults)

        for index, item in enumerate(document.get("annotations") or [], start=1):
            try:
                for key, known in (("image_id", found), ("category_id", names)):
                    if str(item.get(key)) not in known:
                        raise ValueError(f"its {key} {item.get(key)!r} is not declared")
                x1, y1, x2, y2 = read_box(item.get("bbox"))
                box = x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)
                crowd = number(item.get("iscrowd") or 0, "iscrowd") != 0
                found[str(item["image_id"])].objects.append(
                    Object(names[str(item["category_id"])], box, crowd=crowd)
                )
            except ValueError as error:
                faults.append(f"{path}: annotation {item.get('id', index)}: {error}")

        for annotation in found.values():
            if (twin := self._annotations.setdefault(annotation.id, annotation)) is not annotation:
                faults.append(f"{twin.source} and {annotation.source} share a name")
        raise_all(faults)
        self.image_ids[split] = {key: annotation.id for key, annotation in found.items()}
        if not document.get("annotations"):
            self._unlabelled.update(self.image_ids[split].values())

    def _find_image(self, file_name: str, document: Path, split: str) -> tuple[str, Path | None]:
        """An image's id, and its file if that is there."""
        listed_as = PureWindowsPath(composed(file_name))  # It splits at either slash.
        namesakes = self._by_ending.get((listed_as.name,), [])
        files = self._by_ending.get(listed_as.parts, namesakes)
        for fits in (
            lambda file: file.parts[-len(listed_as.parts) :] == listed_as.parts,
            lambda file: split in _SPLIT.findall(file.relative_to(self.folder).as_posix().lower()),
            lambda file: file.is_relative_to(document.parent),
        ):
            files = list(filter(fits, files)) or files
        if len(files) > 1:
            raise ValueError(f"it could be any of {listed([str(file) for file in files])}")
        if len(namesakes) > 1:
            return files[0].relative_to(self.folder).with_suffix("").as_posix(), files[0]
        return listed_as.stem, files[0] if files else None
