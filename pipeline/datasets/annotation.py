"""What a reader finds about one image, and the checks that turn it into a `Sample`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import RcnnError
from ..images import Header, read_header
from .dataset import Sample
from .names import folded, tidied

# With no stated size to confirm the frame, a box this far out was drawn on another image.
_OVERHANG_SHARE, _OVERHANG_PIXELS = 0.05, 8
_ROUNDING = 0.01  # Float boxes miss the edge by so much, which is not worth a mention.

Box = tuple[float, float, float, float]
Size = tuple[int, int]


class Object(NamedTuple):
    name: str
    box: Box
    difficult: bool = False
    crowd: bool = False


class Annotation(NamedTuple):
    id: str
    source: str  # where it was read, for messages
    image: Path | None
    size: Size | None
    objects: list[Object]
    in_fractions: bool = False  # of the image's sides
    number: int | str | None = None
    areas: list[float] | None = None


class Checked(NamedTuple):
    sample: Sample
    clipped: int
    turn_assumed: bool  # It has an EXIF turn, and nothing shows which way the annotator saw it.
    is_short: bool  # Its file lacks the last few bytes.


def classes_of(annotations: Iterable[Annotation], declared: Iterable[str] = ()) -> list[str]:
    """Each class once, in its most common spelling, in alphabetical order."""
    uses = Counter(tidied(item.name) for each in annotations for item in each.objects)
    uses.update(map(tidied, declared))
    spellings = {folded(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return [spellings[key] for key in sorted(spellings)]


def check(
    annotation: Annotation, folder: Path, labels: Mapping[str, int], *, check_pixels: bool
) -> Checked:
    """Settle the image's size and orientation, and clip the boxes that hang over its edge."""
    objects, size, upright, turn_assumed = annotation.objects, annotation.size, True, False
    stated = [item.box for item in objects]
    header = annotation.image and read_header(annotation.image, check_data=check_pixels)
    if annotation.in_fractions and objects:
        if not header:
            raise RcnnError(f"{annotation.source}: its image is missing, and with it its size")
        stated = [_in_pixels(box, header.upright) for box in stated]
    boxes = [(x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)) for x1, y1, x2, y2 in stated]
    if header:
        size, turn_assumed = _frame(annotation, header, boxes)
        upright = size == header.upright

    inside, clipped = [_clipped(box, size) for box in boxes] if size else boxes, 0
    for index, (box, kept) in enumerate(zip(boxes, inside)):
        if size and kept != box:
            is_astray = kept[2] <= kept[0] or kept[3] <= kept[1]
            if is_astray or (not annotation.size and _is_far_outside(box, size)):
                raise RcnnError(
                    f"{annotation.source}: object {index + 1} ({objects[index].name}) lies outside "
                    f"the {size[0]} x {size[1]} image"
                )
            clipped += any(abs(a - b) > _ROUNDING for a, b in zip(box, kept))

    areas = annotation.areas
    sample = Sample(
        annotation.id,
        annotation.image.relative_to(folder).as_posix() if annotation.image else "",
        *size or (0, 0),
        upright=upright,
        boxes=np.array(inside, np.float64).reshape(-1, 4),
        labels=np.array([labels[folded(item.name)] for item in objects], np.int64),
        difficult=np.array([item.difficult for item in objects], bool),
        crowd=np.array([item.crowd for item in objects], bool),
        number=annotation.number,
        as_stated=np.array([(*box, area) for box, area in zip(stated, areas)]) if areas else None,
    )
    return Checked(sample, clipped, turn_assumed, bool(header and header.is_short))


def _in_pixels(box: Box, size: Size) -> Box:
    return box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1]


def _clipped(box: Box, size: Size) -> Box:
    (x1, y1, x2, y2), (width, height) = box, size
    if x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height:
        return box
    return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)


def _frame(annotation: Annotation, header: Header, boxes: list[Box]) -> tuple[Size, bool]:
    """The size of the picture on which the boxes were drawn, and whether that is an assumption."""
    frames = [header.upright, header.stored] if header.turned else [header.upright]
    if annotation.in_fractions:
        return header.upright, header.turned and len(boxes) > 0
    if not annotation.size:
        fitting = [size for size in frames if not any(_is_far_outside(b, size) for b in boxes)]
        frames = fitting or frames[:1]
    elif not (frames := [size for size in frames if size == annotation.size]):
        raise RcnnError(
            f"{annotation.source}: states a size of {annotation.size[0]} x {annotation.size[1]}, "
            f"but {annotation.image} is {header.upright[0]} x {header.upright[1]}"
        )
    return frames[0], len(frames) > 1 and len(boxes) > 0


def _is_far_outside(box: Box, size: Size) -> bool:
    return any(
        abs(corner - kept) > max(side * _OVERHANG_SHARE, _OVERHANG_PIXELS)
        for corner, kept, side in zip(box, _clipped(box, size), size * 2)
    )
