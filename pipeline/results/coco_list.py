"""COCO's result file: a list of detections, alone or as a document's `annotations`."""

import re
from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..datasets.text import read_json_bytes
from ..errors import RcnnError
from .found import ROWS_AT_A_TIME, Collector, Found


class _Detection(msgspec.Struct, gc=False):
    bbox: tuple[float, float, float, float]
    score: float
    image_id: int | float | str | None = None
    category_id: int | float | str | None = None
    file_name: str | None = None
    category_name: str | None = None


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str | None = None


class _Category(msgspec.Struct):
    id: int | float | str
    name: str | None = None


class _Document(msgspec.Struct):
    annotations: list[msgspec.Raw]
    images: list[_Image] = []
    categories: list[_Category] = []


def read_coco_list(path: Path) -> Found:
    document, collector = _outline(path), Collector()
    files: dict[object, str | None] = {each.id: each.file_name for each in document.images}
    names: dict[object, str | None] = {each.id: each.name for each in document.categories}
    for start in range(0, len(document.annotations), ROWS_AT_A_TIME):

        def place(row: int, start: int = start) -> str:
            return f"{path}, detection {start + row + 1}"

        rows = _decoded(document.annotations[start : start + ROWS_AT_A_TIME], place)
        sides = chain.from_iterable([each.bbox for each in rows])
        boxes = np.fromiter(sides, float, 4 * len(rows)).reshape(-1, 4)
        scores = np.array([each.score for each in rows])
        for is_faulty, fault in (
            (~np.isfinite(scores + boxes.sum(axis=1)), "its score or bbox is not a finite number"),
            ((boxes[:, 2:] < 0).any(axis=1), "its bbox has a negative size"),
        ):
            if is_faulty.any():
                raise RcnnError(f"{place(int(is_faulty.argmax()))}: {fault}")
        boxes[:, 2:] += boxes[:, :2]
        images = _mentions(rows, "file_name", "image_id", files)
        classes = _mentions(rows, "category_name", "category_id", names)
        collector.add(images, classes, scores, boxes, place)
    del document  # With it goes the file's text, before the rows are joined.
    return collector.found("sized")


def _mentions(
    rows: list[_Detection], name: str, number: str, declared: dict[object, str | None]
) -> Iterable[tuple[Any, Any]]:
    """A whole document declares the names that its numbers stand for."""
    pairs = map(attrgetter(name, number), rows)
    return ((name or declared.get(id), id) for name, id in pairs) if declared else pairs


def _outline(path: Path) -> _Document:
    """Its detections are still text."""
    content = read_json_bytes(path)
    try:
        outline = msgspec.json.decode(content, type=list[msgspec.Raw] | _Document)
    except msgspec.ValidationError as error:
        raise RcnnError(f"{path}: not a COCO result file, a list of detections: {error}") from None
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        at = int(match[1]) if (match := re.search(r"byte (\d+)", str(error))) else len(content)
        line, near = content.count(b"\n", 0, at) + 1, content[max(0, at - 20) : at + 20]
        raise RcnnError(
            f"{path}, line {line}: malformed JSON near {near.decode(errors='replace')!r}"
        ) from None
    return outline if isinstance(outline, _Document) else _Document(outline)


def _decoded(rows: list[msgspec.Raw], place: Callable[[int], str]) -> list[_Detection]:
    try:
        return msgspec.json.decode(b"[%b]" % b",".join(rows), type=list[_Detection], strict=False)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        fault, _, path = str(error).partition(" - at `$[")
        row, _, field = path.rstrip("`").partition("]")
        where = f", in {field.lstrip('.')}" if field else ""
        raise RcnnError(f"{place(int(row or 0))}: {fault}{where}") from None
