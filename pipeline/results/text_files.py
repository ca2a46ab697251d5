"""Results as text: the devkit's file for each class, or a file for each image as YOLO writes."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..datasets.files import visible_files
from ..datasets.names import folded
from ..datasets.pairing import place_of
from ..datasets.results import TO_DEVKIT
from ..datasets.text import number, numbered_lines, whole_number
from ..datasets.yolo import LARGEST_FRACTION, read_fractions
from ..errors import RcnnError, listed
from .found import ROWS_AT_A_TIME, Collector, Found

_DEVKIT_NAME = re.compile(r"(?:^|_)det_([^_]+)_(.+)", re.IGNORECASE)
_ROW = re.compile(r".+?(\s+[-+.\deE]+){5}\s*")
_FIELDS = ("the score", "x1", "y1", "x2", "y2")


def read_text_files(
    folder: Path, split: str, classes: Collection[str], is_image: Callable[[str], bool]
) -> Found:
    files, known = list(visible_files(folder, (".txt",))), set(map(folded, classes))
    by_class = _devkit_files(files, split)
    bare = [(file.stem, file) for file in files if folded(unquote(file.stem)) in known]
    by_image = [] if by_class else [file for file in files if is_image(file.stem)]
    # In a set of digits, a file's name may be both an image's and a class's. Then its lines tell.
    if (is_yolos := any(map(_is_yolos, by_image))) or len(by_image) > len(bare):
        # One for an image that the dataset lacks must be an error, and so is read too.
        folders = {file.parent for file in by_image}
        others = [f for f in set(files) - set(by_image) if f.parent in folders and _has_rows(f)]
        return _read_by_image(folder, sorted([*by_image, *others]), is_yolos)
    if not (by_class := [*by_class, *((unquote(stem), file) for stem, file in bare)]):
        lists = [str(file) for file in visible_files(folder, (".json",))]
        hint = f"; to score {listed(lists, 1)}, name that file" if lists else ""
        kinds = f"comp4_det_{split}_<class>.txt, <class>.txt or <image>.txt"
        raise RcnnError(f"{folder}: has no file like {kinds}{hint}")
    collector, seen = Collector(), {}
    for name, file in by_class:
        if (twin := seen.setdefault(folded(name), file)) != file:
            raise RcnnError(f"{twin} and {file} both hold detections of {name}")
        collector.declare(name)
        _read_lines(
            file, collector, lambda first, name=name: ((first, None), (name, None)), "image_id"
        )
    return collector.found("corners", has_a_file_a_class=True)


def _devkit_files(files: list[Path], split: str) -> list[tuple[str, Path]]:
    """With each one's class. Darknet calls every split "test", so one other name will do."""
    own_name = re.compile(rf"(?:^|_)det_{re.escape(split)}_(.+)", re.IGNORECASE)
    if own := [(m[1], file) for file in files if (m := own_name.search(unquote(file.stem)))]:
        return own
    others = {file: m for file in files if (m := _DEVKIT_NAME.search(unquote(file.stem)))}
    if len(splits := sorted({match[1] for match in others.values()})) > 1:
        raise RcnnError(f"{files[0].parent}: its files are for --split {listed(splits)}")
    return [(match[2], file) for file, match in others.items()]


def _has_rows(file: Path) -> bool:
    with suppress(RcnnError):
        return bool(_ROW.fullmatch(next(numbered_lines(file), (0, ""))[1]))
    return False


def _is_yolos(file: Path) -> bool:
    label, *fields = next(numbered_lines(file), (0, "empty"))[1].split()
    with suppress(ValueError):
        are_fractions = all(abs(float(each)) <= LARGEST_FRACTION for each in fields)
        return are_fractions and len(fields) >= 4 and whole_number(label) is not None
    return False


def _read_by_image(folder: Path, files: list[Path], is_yolos: bool) -> Found:
    collector = Collector()
    for file in files:
        image = "/".join((*place_of(folder, file), file.stem)), None
        if is_yolos:
            _read_yolos(file, image, collector)
        else:
            _read_lines(file, collector, lambda first, image=image: (image, _class(first)), "class")
    return collector.found("fractions" if is_yolos else "corners")


def _class(text: str) -> tuple[str | None, int | None]:
    return (text, None) if (index := whole_number(text)) is None else (None, index)


def _read_yolos(file: Path, image: tuple[str, None], collector: Collector) -> None:
    classes, scores, boxes = [], [], []
    for line_number, line in numbered_lines(file):
        label, *fields = line.split()
        try:
            boxes.append(read_fractions(fields))
            if not len(fields) % 2:
                raise ValueError("it has no score; save the results with save_conf=True")
            scores.append(number(fields[-1], "its score"))
        except ValueError as error:
            raise RcnnError(f"{file}, line {line_number}: {error}") from None
        classes.append(_class(label))
    collector.add([image] * len(boxes), classes, scores, boxes, lambda _: str(file))


def _read_lines(
    file: Path, collector: Collector, meaning: Callable[[str], tuple[Any, Any]], what: str
) -> None:
    """Each line has `what`, then a score and corners. `meaning` gives its image and its class."""
    lines = numbered_lines(file)
    while block := list(islice(lines, ROWS_AT_A_TIME)):

        def place(row: int, block: list[tuple[int, str]] = block) -> str:
            return f"{file}, line {block[row][0]}"

        rows = [line.strip().rsplit(maxsplit=5) for _, line in block]  # Names may hold spaces.
        table = _numbers(rows, place, what)
        if (is_inverted := (table[:, 3:] < table[:, 1:3] - 1).any(axis=1)).any():
            where = place(int(is_inverted.argmax()))
            raise RcnnError(f"{where}: its corners are inverted; they should be x1 y1 x2 y2")
        images, classes = zip(*(meaning(row[0]) for row in rows))
        collector.add(images, classes, table[:, 0], table[:, 1:] - TO_DEVKIT, place)


def _numbers(rows: list[list[str]], place: Callable[[int], str], what: str) -> np.ndarray:
    with suppress(ValueError):
        table = np.array([row[1:] for row in rows], float)
        if table.shape[1] == len(_FIELDS) and np.isfinite(table).all():
            return table
    table = np.empty((len(rows), len(_FIELDS)))
    for index, row in enumerate(rows):  # Slower, but it names the fault.
        try:
            if len(row) <= len(_FIELDS):
                raise ValueError(f"expected `{what} score x1 y1 x2 y2`, parted by spaces")
            table[index] = list(map(number, row[1:], _FIELDS))
        except ValueError as error:
            raise RcnnError(f"{place(index)}: {error}") from None
    return table
