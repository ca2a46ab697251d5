"""PASCAL VOC folders, and the looser ones that labelImg and its kin leave."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lxml import etree  # type: ignore[attr-defined]

from ..errors import RcnnError, raise_all
from .annotation import Annotation, Object
from .dataset import Metric
from .files import IMAGE_SUFFIXES, is_recent_voc, with_suffix
from .paired_source import PairedSource
from .pairing import by_stem
from .text import number, read_bytes

MAX_XML_BYTES = 20_000_000
MAX_XML_DEPTH = 256  # libxml2's own limit, which we leave on

_FLAGS = {"": False, "unspecified": False, "false": False, "no": False, "true": True, "yes": True}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FIRST_TAG = re.compile(rb"<(?:[\w.-]+:)?([a-z][\w.-]*)")


class VocSource(PairedSource):
    def __init__(self, folder: Path, files: list[Path], labels: list[Path]) -> None:
        super().__init__(folder, files, labels)
        self.metric: Metric = "area" if is_recent_voc(folder) else "11point"

    def read(self, file: Path, id: str, image: Path | None) -> Annotation:
        return read_xml(file, id, image)


def voc_files(files: list[Path]) -> list[Path]:
    """The XML files that are annotations, or that are meant as such and will be found faulty."""
    xml, pictured = with_suffix(files, ".xml"), by_stem(with_suffix(files, *IMAGE_SUFFIXES))
    if not any(root_tag(file) == "annotation" for file in xml):
        return []
    return [f for f in xml if f.stem in pictured or root_tag(f) in ("annotation", None)]


def root_tag(file: Path) -> str | None:
    with file.open("rb") as opened:
        start = re.sub(rb"(?s)<!--.*?(-->|$)", b"", opened.read(4096).replace(b"\0", b"").lower())
    return match[1].decode() if (match := _FIRST_TAG.search(start)) else None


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
