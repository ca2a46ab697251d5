"""COCO's JSON annotations."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from os.path import splitext
from pathlib import Path
from typing import Any

from ..errors import RcnnError, listed, raise_all
from .annotation import Annotation, Object
from .dataset import Metric
from .files import IMAGE_SUFFIXES, composed, with_suffix
from .names import VALIDATION_NAMES, split_in, tidied
from .pairing import folders_of
from .source import Numbering
from .text import number, read_json_bytes, whole_number

_SIDES = ("width", "height")


def coco_files(files: list[Path]) -> list[Path]:
    """The JSON files that are annotations. COCO's own root also has captions and keypoints."""
    documents = with_suffix(files, ".json")
    instances = [file for file in documents if file.name.lower().startswith("instances_")]
    if not instances:
        return [file for file in documents if has_keys(file, "images", "categories")]
    splits = {None, *(split_in((file.stem,)) for file in instances)}
    others = [file for file in documents if split_in((file.stem,)) not in splits]
    return instances + [f for f in others if has_keys(f, "images", "categories", "annotations")]


def has_keys(file: Path, *keys: str) -> bool:
    content = read_json_bytes(file)
    return all(f'"{key}"'.encode() in content for key in keys)


def in_key_order(names: dict[int | str, str]) -> dict[int | str, str]:
    """Numbers go before text."""
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def as_key(id: object) -> int | str:
    """An id as a number, where it was written as 7, 7.0 or "7"."""
    if isinstance(id, int):
        return id
    found = whole_number(id)
    return str(id) if found is None or (isinstance(id, str) and id != str(found)) else found


class CocoSource:
    """Each JSON file is a split. An image's id is its file's stem, or its path if need be."""

    is_coco = True

    def __init__(self, folder: Path, files: list[Path], documents: list[Path]) -> None:
        self.folder = folder
        self.metric: Metric = "11point"
        self.declared_classes: list[str] = []
        self.notes: list[str] = []
        self._numberings: dict[Path, Numbering] = {}  # of the files that have been read
        self._annotations: dict[str, Annotation] = {}
        self._unlabelled: set[str] = set()
        images = with_suffix(files, *IMAGE_SUFFIXES)
        self._image_count = len(images)
        self._by_name = defaultdict(list)  # with and without its folder's
        for file in images:
            self._by_name[composed(file.name)].append(file)
            self._by_name[composed(f"{file.parent.name}/{file.name}")].append(file)
        self._documents = defaultdict(list)
        for file in documents:
            own_name = file.stem.lower().removeprefix("instances_")
            self._documents[self._split_of(file, file.stem) or own_name].append(file)

    def split_names(self) -> list[str]:
        """COCO keeps its test labels to itself, and everyone scores on val."""
        names = [name for name in self._documents if split_in((name,))]
        has_both = "test" in names and any(name in VALIDATION_NAMES for name in names)
        if has_both and not any(map(self.is_labelled, self.split("test"))):
            names.remove("test")
        return names

    def other_groups(self) -> list[str]:
        return [name for name in self._documents if name not in self.split_names()]

    def split(self, name: str) -> list[str]:
        path, *others = self._documents[name]
        if others:
            raise self._ambiguous([path, *others])
        if path not in self._numberings:
            try:
                self._numberings[path] = self._read(path, name)
            except (KeyError, TypeError, AttributeError) as error:
                fault = f"{error} is missing" if isinstance(error, KeyError) else error
                raise RcnnError(f"{path}: not COCO annotations: {fault}") from None
        return list(self._numberings[path].images.values())

    def ids(self) -> list[str]:
        """Files that nothing else needs may be of any kind, or repeat the others."""
        if len(self._documents) > 1 and not (self._numberings or self.split_names()):
            raise self._ambiguous([file for files in self._documents.values() for file in files])
        for name in self._documents:
            with suppress(RcnnError) if self._numberings else nullcontext():
                self.split(name)
        return list(self._annotations)

    def labelled_ids(self) -> list[str]:
        return sorted(filter(self.is_labelled, self.ids()))

    def unlabelled_count(self) -> int:
        return self._image_count - len(self._annotations)

    def is_labelled(self, id: str) -> bool:
        return id in self._annotations and id not in self._unlabelled

    def image(self, id: str) -> Path | None:
        return self._annotations[id].image

    def annotation(self, id: str) -> Annotation:
        return self._annotations[id]

    def numbering(self, ids: Collection[str]) -> Numbering:
        wanted = set(ids)
        own = max(self._numberings.values(), key=lambda n: len(wanted & {*n.images.values()}))
        others = {k: id for each in self._numberings.values() for k, id in each.images.items()}
        return own._replace(images=others | own.images)

    def _split_of(self, file: Path, *more: str) -> str | None:
        return split_in((*folders_of(self.folder, file), *more)[::-1])

    def _ambiguous(self, files: list[Path]) -> RcnnError:
        return RcnnError(
            f"cannot tell which of {listed([str(file) for file in files])} to use; name them "
            "instances_train.json and instances_val.json, or point to a single file"
        )

    def _read(self, path: Path, split: str) -> Numbering:
        try:
            document = json.loads(read_json_bytes(path))
        except (ValueError, RecursionError) as error:
            raise RcnnError(f"{path}: malformed JSON: {error}") from None
        names = {as_key(item["id"]): item["name"] for item in document["categories"]}
        if unnamed := [key for key, name in names.items() if name is None or not tidied(str(name))]:
            raise RcnnError(f"{path}: the category {unnamed[0]} has no name")
        names = {key: str(name) for key, name in names.items()}
        found, faults = self._images(document["images"], path, split), []
        for index, item in enumerate(document.get("annotations") or [], start=1):
            try:
                _add_object(item, found, names)
            except ValueError as error:
                faults.append(f"{path}: annotation {item.get('id', index)}: {error}")
        by_id: dict[str, Annotation] = {}
        for each in found.values():
            if (
                twin := self._annotations.get(each.id) or by_id.setdefault(each.id, each)
            ) is not each:
                faults.append(f"{twin.source} and {each.source} share a name")
        raise_all(faults)
        self._annotations |= by_id
        self.declared_classes += names.values()
        if not document.get("annotations"):
            self._unlabelled.update(by_id)
        return Numbering({str(key): each.id for key, each in found.items()}, in_key_order(names))

    def _images(self, entries: list[Any], path: Path, split: str) -> dict[int | str, Annotation]:
        found, faults = {}, []
        paths = [composed(each["file_name"]).replace("\\", "/") for each in entries]
        uses = Counter(each.rpartition("/")[2] for each in paths)
        for image, listed_as in zip(entries, paths):
            source, key = f"{path}, image {image['file_name']}", as_key(image["id"])
            try:
                if key in found:
                    raise ValueError(f"its id {image['id']} is used twice")
                width, height = (round(number(image.get(side) or 0, side)) for side in _SIDES)
                name, file = listed_as.rpartition("/")[2], self._file(listed_as, path, split)
            except ValueError as error:
                faults.append(f"{source}: {error}")
                continue
            if file and len(self._by_name[name]) > 1:
                name = file.relative_to(self.folder).as_posix()
            elif uses[name] > 1 and not file:
                name = listed_as
            size, id = (width, height) if width and height else None, splitext(name)[0]  # noqa: PTH122
            found[key] = Annotation(id, source, file, size, [], number=key, areas=[])
        raise_all(faults)
        return found

    def _file(self, listed_as: str, document: Path, split: str) -> Path | None:
        parts = listed_as.split("/")
        files = self._by_name.get("/".join(parts[-2:])) or self._by_name.get(parts[-1], [])
        for fits in (
            lambda file: f"/{composed(file.as_posix())}".endswith(f"/{listed_as}"),
            lambda file: split in (self._split_of(file), file.parent.name.lower()),
            lambda file: file.is_relative_to(document.parent),
        ):
            if len(files) > 1:
                files = list(filter(fits, files)) or files
        if len(files) > 1:
            raise ValueError(f"it could be any of {listed([str(file) for file in files])}")
        return files[0] if files else None


def _add_object(
    item: Any, images: dict[int | str, Annotation], names: dict[int | str, str]
) -> None:
    image, name = (
        images.get(as_key(item.get("image_id"))),
        names.get(as_key(item.get("category_id"))),
    )
    if image is None or name is None:
        key = "category_id" if image else "image_id"
        raise ValueError(f"its {key} {item.get(key)!r} is not declared")
    if not isinstance(bbox := item.get("bbox"), list) or len(bbox) != 4:
        raise ValueError(f"its bbox is {bbox!r}, not [x, y, width, height]")
    # It is zero-based and continuous, like our corners.
    x, y, width, height = [number(value, "a value of its bbox") for value in bbox]
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {bbox} has a negative size")
    if max(x, y, width, height) <= 1:
        fault = "in fractions of the image; COCO's is in pixels" if any(bbox) else "all zeros"
        raise ValueError(f"its bbox {bbox} is {fault}")
    crowd = number(item.get("iscrowd") or 0, "iscrowd") != 0
    image.objects.append(Object(name, (x, y, x + width, y + height), False, crowd))
    assert image.areas is not None
    is_stated = isinstance(area := item.get("area"), int | float) and area >= 0
    image.areas.append(area if is_stated else width * height)
