"""PASCAL VOC folders, and the looser ones that labelImg and its kin leave."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lxml import etree  # type: ignore[attr-defined]

from ..errors import RcnnError, listed, raise_all
from .annotation import Annotation, Object
from .dataset import Metric
from .files import IMAGE_SUFFIXES, composed, is_recent_voc
from .text import number, read_bytes, read_text

MAX_XML_BYTES = 20_000_000
MAX_XML_DEPTH = 256  # libxml2's own limit, which we leave on

_SPLITS = ("trainval", "train", "val", "valid", "validation", "test")
_IMAGE_FOLDERS = ("jpegimages", "images")
_FLAGS = {"": False, "unspecified": False, "false": False, "no": False, "true": True, "yes": True}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocSource:
    """Images and XML files are paired by stem, wherever they lie below the folder."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self.folder = folder
        self.declared_classes: list[str] = []
        self.metric: Metric = "area" if is_recent_voc(folder) else "11point"
        self._xml = _by_stem(file for file in files if file.suffix.lower() == ".xml")
        # Segmentation masks have their images' names.
        self._images = {
            id: [file for file in found if file.parent.name.lower() in _IMAGE_FOLDERS] or found
            for id, found in _by_stem(
                f for f in files if f.suffix.lower() in IMAGE_SUFFIXES
            ).items()
        }
        self._lists = self._find_lists([file for file in files if file.suffix.lower() == ".txt"])
        self._split_folders = {} if self._lists else self._find_split_folders()

    def _find_lists(self, texts: list[Path]) -> dict[str, Path]:
        # VOC repeats the names under ImageSets/Layout and ImageSets/Segmentation.
        main = [file for file in texts if file.parent.name.lower() == "main"]
        loose = [file for file in texts if file.stem.lower() in _SPLITS]
        lists = _by_stem(main or loose)
        return {name.lower(): self._only(files) for name, files in lists.items()}

    def _find_split_folders(self) -> dict[str, list[str]]:
        """Exports often split by folder: train/a.xml, or annotations/train/a.xml."""
        splits = defaultdict(list)
        for id, files in self._xml.items():
            parts = [part.lower() for part in files[0].relative_to(self.folder).parts[:-1]]
            splits[next((part for part in parts if part in _SPLITS), None)].append(id)
        return {} if None in splits else splits

    def split_names(self) -> list[str]:
        return list(self._lists or self._split_folders)

    def split(self, name: str) -> list[str]:
        if not self._lists:
            return self._split_folders[name]
        lines = (line.strip() for line in read_text(self._lists[name]).splitlines())
        return list(dict.fromkeys(self._id(line) for line in lines if line))

    def _id(self, line: str) -> str:
        """Lists hold ids, file names or whole paths."""
        name = composed(re.split(r"[/\\]", line)[-1])
        stem, _, suffix = name.rpartition(".")
        is_stem = name in self._xml or name in self._images
        return stem if not is_stem and f".{suffix.lower()}" in (*IMAGE_SUFFIXES, ".xml") else name

    def labelled_ids(self) -> list[str]:
        return sorted(self._xml)

    def unlabelled_count(self) -> int:
        return len(self._images.keys() - self._xml.keys())

    def is_labelled(self, id: str) -> bool:
        return id in self._xml

    def annotation(self, id: str) -> Annotation:
        image = self._only(self._images[id]) if id in self._images else None
        if id not in self._xml:
            return Annotation(id, id, image, None, [])
        return read_xml(self._only(self._xml[id]), id, image)

    def _only(self, files: list[Path]) -> Path:
        if len(files) > 1:
            raise RcnnError(
                f"{listed([str(file) for file in files])} share a name; rename or remove all but "
                "one, or point to the folder of a single dataset"
            )
        return files[0]


def read_xml(path: Path, id: str, image: Path | None) -> Annotation:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_bytes(path, MAX_XML_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        too_deep = "depth" in error.msg
        reason = f"nested past the limit of {MAX_XML_DEPTH} levels" if too_deep else error.msg
        raise RcnnError(f"{path}: malformed XML: {reason}") from None
    if next(root.iter(etree.Entity), None) is not None:
        raise RcnnError(f"{path}: uses XML entities, which are never expanded; write their text")
    if _tag(root) != "annotation":
        raise RcnnError(f"{path}: not a VOC annotation: its root is <{_tag(root)}>")

    objects, faults, size = [], [], None
    for index, element in enumerate(_objects_below(root), start=1):
        try:
            objects.append(_object(element))
        except ValueError as error:
            name = _text(_children(element).get("name")) or "unnamed"
            faults.append(f"{path}: object {index} ({name}): {error}")
    try:
        size = _size(_children(_children(root).get("size")))
    except ValueError as error:
        faults.append(f"{path}: {error}")
    raise_all(faults)
    return Annotation(id, str(path), image, size, objects)


def _objects_below(element: Any) -> Iterable[Any]:
    """Objects, also inside a wrapper such as <objects>; never what is inside an object."""
    for child in element:
        yield from [child] if _tag(child) == "object" else _objects_below(child)


def _object(element: Any) -> Object:
    fields = _children(element)
    if not (name := _text(fields.get("name"))):
        raise ValueError("it has no <name>")
    if (count := sum(_tag(child) == "bndbox" for child in element)) != 1:
        raise ValueError(f"it has {count or 'no'} <bndbox>, and needs one")
    corners = _children(fields["bndbox"])
    x1, y1, x2, y2 = (number(_text(corners.get(tag)), f"<{tag}>") for tag in _CORNERS)
    if x2 < x1 or y2 < y1:
        raise ValueError(f"its corners are inverted: ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})")
    if max(x2, y2) <= 1 and min(x1, y1) < 1:
        raise ValueError("its corners are fractions of the image; VOC's are in pixels")

    flag = _text(fields.get("difficult")).lower()
    difficult = _FLAGS[flag] if flag in _FLAGS else number(flag, "<difficult>") != 0
    # VOC's corners are one-based and inclusive: (1, 1, W, H) is our (0, 0, W, H).
    return Object(name, (x1 - 1, y1 - 1, max(x2, 1), max(y2, 1)), difficult)


def _size(fields: dict[str, Any]) -> tuple[int, int] | None:
    texts = {tag: _text(fields.get(tag)) for tag in ("width", "height")}
    if not all(re.search(r"\d", text) for text in texts.values()):
        return None
    width, height = (round(number(text, f"<{tag}>")) for tag, text in texts.items())
    return (width, height) if width > 0 and height > 0 else None


def _tag(element: Any) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Any) -> dict[str, Any]:
    return {} if element is None else {_tag(child): child for child in element}


def _text(element: Any) -> str:
    return "" if element is None else (element.text or "").strip()


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in files:
        found[composed(file.stem)].append(file)
    return dict(found)
