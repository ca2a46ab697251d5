"""What a reader finds about one image, and the checks that turn it into a `Sample`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import RcnnError
from ..images import Header, read_header
from .dataset import Sample
from .files import composed

# With no stated size to confirm the frame, a box this far out was drawn on another image.
_OVERHANG_SHARE, _OVERHANG_PIXELS = 0.05, 8


class Object(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    difficult: bool = False
    crowd: bool = False


class Annotation(NamedTuple):
    id: str
    source: str  # where it was read, for messages
    image: Path | None
    size: tuple[int, int] | None
    objects: list[Object]


class Checked(NamedTuple):
    sample: Sample
    clipped: int
    turn_assumed: bool  # It has an EXIF turn, and nothing shows which way the annotator saw it.


def folded(name: str) -> str:
    """Names that differ only in case, outer spaces or Unicode form are the same name."""
    return composed(name.strip()).casefold()


def check(
    annotation: Annotation, folder: Path, labels: Mapping[str, int], *, check_pixels: bool
) -> Checked:
    """Settle the image's size and orientation, and clip the boxes that hang over its edge."""
    objects = annotation.objects
    boxes = np.array([item.box for item in objects], np.float64).reshape(-1, 4)
    size, upright, turn_assumed = annotation.size, True, False
    if annotation.image:
        header = read_header(annotation.image, check_data=check_pixels)
        size, turn_assumed = _frame(annotation, header, boxes)
        upright = size == header.upright

    inside = boxes
    if size:
        inside = np.clip(boxes, 0, size * 2)
        astray = (inside[:, 2:] <= inside[:, :2]).any(axis=1)
        if not annotation.size:
            astray |= _far_outside(boxes, size)
        if astray.any():
            index = int(astray.argmax())
            raise RcnnError(
                f"{annotation.source}: object {index + 1} ({objects[index].name}) lies outside "
                f"the {size[0]} x {size[1]} image"
            )

    sample = Sample(
        annotation.id,
        annotation.image.relative_to(folder).as_posix() if annotation.image else "",
        *size or (0, 0),
        upright=upright,
        boxes=inside,
        labels=np.array([labels[folded(item.name)] for item in objects], np.int64),
        difficult=np.array([item.difficult for item in objects], bool),
        crowd=np.array([item.crowd for item in objects], bool),
    )
    # Float boxes miss the edge by rounding alone, which is not worth a mention.
    return Checked(sample, int((abs(inside - boxes) > 0.01).any(axis=1).sum()), turn_assumed)


def _frame(
    annotation: Annotation, header: Header, boxes: np.ndarray
) -> tuple[tuple[int, int], bool]:
    """The size of the picture on which the boxes were drawn, and whether that is an assumption."""
    frames = [header.upright, header.stored] if header.turned else [header.upright]
    if not annotation.size:
        frames = [size for size in frames if not _far_outside(boxes, size).any()] or frames[:1]
    elif not (frames := [size for size in frames if size == annotation.size]):
        raise RcnnError(
            f"{annotation.source}: states a size of {annotation.size[0]} x {annotation.size[1]}, "
            f"but {annotation.image} is {header.upright[0]} x {header.upright[1]}"
        )
    return frames[0], len(frames) > 1 and len(boxes) > 0


def _far_outside(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    overhang = abs(boxes - np.clip(boxes, 0, size * 2))
    allowed = np.maximum(np.array(size * 2) * _OVERHANG_SHARE, _OVERHANG_PIXELS)
    return (overhang - allowed).max(axis=1) > 0
