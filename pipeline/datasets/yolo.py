"""YOLO's labels: a text file for each image, with boxes as fractions of its sides."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import RcnnError
from .annotation import Annotation, Box, Object
from .files import IMAGE_SUFFIXES, YAML_SUFFIXES, composed, with_suffix
from .names import split_in
from .paired_source import PairedSource
from .pairing import by_stem, folders_of, place_of
from .source import Numbering
from .text import number, numbered_lines, read_text, whole_number

MAX_YAML_BYTES = 1_000_000
LARGEST_FRACTION = 1.5  # A box may hang over the edge, but pixels are larger still.

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_LABEL_LINE = re.compile(r"\s*\d+(\.0*)?([\s,;]+[-+.\deE]+){4,}\s*")


class YoloSource(PairedSource):
    """Where other images have labels, one without a file is background."""

    def __init__(self, folder: Path, files: list[Path], labels: list[Path], named: Path) -> None:
        """`named` is what the user pointed to, which may be one of several YAML files."""
        super().__init__(folder, files, labels)
        self._file, self._settings = _description([named] if named.is_file() else files)
        self._names = class_names(self._file) if self._file else {}
        self.declared_classes = [self._names[index] for index in sorted(self._names)]
        if not self._names:
            self.notes.append("No data.yaml or classes.txt names the classes, so they are numbers.")
        labelled = [(pair.images or pair.labels)[0] for pair in self.pairs.values() if pair.labels]
        self._labelled_folders = {file.parent for file in labelled}
        self._labelled_places = {place_of(folder, file) for file in labelled}
        if bare := sum(not pair.labels and self.is_labelled(id) for id, pair in self.pairs.items()):
            self.notes.append(f"Images taken as background, for having no label file: {bare}.")

    def read(self, file: Path, id: str, image: Path | None) -> Annotation:
        objects = []
        for line_number, line in numbered_lines(file):
            try:
                label, *fields = line.split()
                if "kpt_shape" in self._settings:  # Keypoints follow the box.
                    fields = fields[:4]
                objects.append(Object(self._name(label), read_fractions(fields)))
            except ValueError as error:
                raise RcnnError(f"{file}, line {line_number}: {error}") from None
        return Annotation(id, str(file), image, None, objects, in_fractions=True)

    def is_labelled(self, id: str) -> bool:
        """Pictures in other folders, such as a training run's plots, are not part of it."""
        if id not in self.pairs or self.pairs[id].labels:
            return id in self.pairs
        place = place_of(self.folder, image := self.pairs[id].images[0])
        is_below = any(place[:end] in self._labelled_places for end in range(1, len(place) + 1))
        return is_below or image.parent in self._labelled_folders

    def split_names(self) -> list[str]:
        taken = {id for ids in self._declared.values() for id in ids}
        found = super().split
        free = [name for name in super().split_names() if taken.isdisjoint(found(name))]
        return list(dict.fromkeys([*self._declared, *free]))

    def split(self, name: str) -> list[str]:
        return self._declared.get(name) or super().split(name)

    def numbering(self, ids: Collection[str]) -> Numbering:
        """A class keeps its own number, plus one, even where others are missing."""
        usual = super().numbering(ids)
        names = self._names or {int(name): name for name in usual.classes.values()}
        return usual._replace(classes={index + 1: names[index] for index in sorted(names)})

    def _name(self, label: str) -> str:
        if (index := whole_number(label)) is None or index < 0:
            raise ValueError(f"its class is {label!r}: expected `number x y width height`")
        if self._names and index not in self._names:
            raise ValueError(f"{self._file} names no class {index}")
        return self._names.get(index, str(index))

    @cached_property
    def _declared(self) -> dict[str, list[str]]:
        """The splits of the YAML file. One without labels, or that repeats another, is none."""
        splits: dict[str, list[str]] = {}
        for name in ("train", "test", "val"):
            entries = self._settings.get(name) or []
            entries = entries if isinstance(entries, list) else [entries]
            ids = list(dict.fromkeys(id for entry in entries for id in self._ids_in(str(entry))))
            if entries and not ids and name != "test":  # Roboflow always names a test folder.
                self.notes.append(f"The YAML file's {name}, {entries[0]}, is not there.")
            if any(map(self.is_labelled, ids)) and all({*ids} != {*own} for own in splits.values()):
                splits[name] = ids
        return splits

    def _ids_in(self, entry: str) -> list[str]:
        """A folder or a list. Its path is often another machine's, so only its end is trusted."""
        parts = tuple(part.lower() for part in PureWindowsPath(composed(entry)).parts)

        def spelled(file: Path) -> str:
            return f"/{composed('/'.join((*folders_of(self.folder, file), file.name))).lower()}/"

        paths = {id: spelled(pair.images[0]) for id, pair in self.pairs.items() if pair.images}
        for ending in (parts[start:] for start in range(len(parts))):
            if split_in(ending[::-1]) != split_in(parts[:-3:-1]):
                continue
            text = f"/{'/'.join(ending)}/"
            for file in self._texts:
                if spelled(file).endswith(text):
                    return self.listed_in(file)
            at_the_root = [id for id, path in paths.items() if path.startswith(text)]
            ids = at_the_root or [id for id, path in paths.items() if text in path]
            if ids := list(filter(self.is_labelled, ids)) or ids:
                return ids
        return []


def yolo_files(files: list[Path]) -> list[Path]:
    """The text files that are labels, if any looks like one."""
    texts, pictured = with_suffix(files, ".txt"), by_stem(with_suffix(files, *IMAGE_SUFFIXES))
    paired = [file for file in texts if composed(file.stem) in pictured]
    if not any(map(_looks_like_labels, paired)):
        return []
    folders, known = {file.parent for file in paired}, set(paired)
    return [f for f in texts if f in known or (f.parent in folders and _looks_like_labels(f))]


def read_fractions(fields: Sequence[str]) -> Box:
    """From a centre and a size, or from a polygon's corners. A score after them is left out."""
    values = [number(field, "a value") for field in fields[: len(fields) // 2 * 2]]
    if len(values) < 4:
        raise ValueError("expected `class x y width height`, parted by spaces")
    if max(map(abs, values)) > LARGEST_FRACTION:
        raise ValueError("its values are pixels; YOLO's are fractions of the image, from 0 to 1")
    if not any(values):
        raise ValueError("its values are all zero")
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError("its size is negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def class_names(file: Path) -> dict[int, str]:
    """By number, from a YAML file's `names` or from a list with one on each line."""
    if file.suffix.lower() not in YAML_SUFFIXES:
        return dict(enumerate(line.strip() for _, line in numbered_lines(file)))
    names = _read_yaml(file).get("names")
    numbered = names.items() if isinstance(names, dict) else enumerate(names or ())
    found = {whole_number(index): name for index, name in numbered}
    if (
        isinstance(names, str)
        or None in found
        or not all(isinstance(n, str) for n in found.values())
    ):
        raise RcnnError(
            f"{file}: `names` should be a list of the classes, or map 0, 1, ... to them"
        )
    return {index: name for index, name in found.items() if index is not None}


def _description(files: list[Path]) -> tuple[Path | None, dict[str, Any]]:
    """The file that names the classes, and the settings of any YAML file."""
    described = {f: _read_yaml(f) for f in with_suffix(files, *YAML_SUFFIXES) if _describes(f)}
    named = [file for file, settings in described.items() if "names" in settings]
    lists = [f for f in files if f.name.lower() in _NAME_LISTS or f.suffix.lower() == ".names"]
    lists = [file for file in lists if file.name != "coco.names"] or lists  # Darknet brings it.
    found = sorted(
        named or lists, key=lambda f: (-len(class_names(f)), len(f.parts), f.stem != "data")
    )
    for other in found[1:]:  # labelImg's list grows as classes are met.
        if not class_names(other).items() <= class_names(found[0]).items():
            raise RcnnError(f"{found[0]} and {other} name different classes: keep one of them")
    settings = described[found[0]] if named else next(iter(described.values()), {})
    return next(iter(found), None), settings


def _describes(file: Path) -> bool:
    return bool(re.search(r"(?:^|[\s{,\"'])(names|train)\W*:", read_text(file)))


def _read_yaml(file: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML, YAMLError  # It is slow to import, and most datasets do without.

    try:  # Every value stays text, since a class may be called "no" or "007".
        content = YAML(typ="base").load(read_text(file, MAX_YAML_BYTES))
    except (YAMLError, RecursionError) as error:
        raise RcnnError(f"{file}: malformed YAML: {' '.join(str(error).split())}") from None
    return content if isinstance(content, dict) else {}


def _looks_like_labels(file: Path) -> bool:
    with suppress(RcnnError):
        return bool(_LABEL_LINE.fullmatch(next(numbered_lines(file), (0, ""))[1]))
    return False
