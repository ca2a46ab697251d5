"""Synthetic scenes for the demo and the tests: drawn shapes, saved as a VOC folder."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..cache.atomic import write_atomically
from ..pipeline.boxes.overlap import iou
from ..pipeline.drawing import jpeg_bytes
from .provenance import SYNTHETIC

_SIZE = np.array([320, 240])
_OVERSAMPLING = 3
_TEST_SHARE = 1 / 3


def _ring(radii: list[float], start: float = -np.pi / 2) -> np.ndarray:
    angles = start + np.arange(len(radii)) * 2 * np.pi / len(radii)
    return np.transpose([np.cos(angles), np.sin(angles)]) * np.array(radii)[:, None]


_BITE = np.array([0.5, 0])
_OUTLINES = {
    "ball": _ring([1] * 48),
    "house": np.array(
        [(0, -1), (1, -0.1), (0.7, -0.1), (0.7, 1), (-0.7, 1), (-0.7, -0.1), (-1, -0.1)]
    ),
    "moon": np.vstack([_ring([1] * 32, 0)[5:28], _ring([0.84] * 32, 0)[8:25][::-1] + _BITE]),
    "star": _ring([1, 0.45] * 5),
}


def draw_scenes(folder: Path, images: int) -> None:
    """The same `images` scenes every time. The last third of them is the test split."""
    ids = [f"{SYNTHETIC}{index:04d}" for index in range(images)]
    for index, id in enumerate(ids):
        picture, objects = _scene(index)
        write_atomically(folder / "JPEGImages" / f"{id}.jpg", jpeg_bytes(picture))
        write_atomically(folder / "Annotations" / f"{id}.xml", _xml(objects))
    first_test = images - max(1, round(images * _TEST_SHARE))
    for split, part in (("trainval", ids[:first_test]), ("test", ids[first_test:])):
        write_atomically(folder / "ImageSets" / "Main" / f"{split}.txt", "\n".join(part) + "\n")


def _scene(index: int) -> tuple[Image.Image, list[tuple[str, np.ndarray]]]:
    rng = np.random.default_rng(index)

    def colour(saturation: float, value: float) -> tuple[int, ...]:
        return tuple(int(255 * v) for v in colorsys.hsv_to_rgb(rng.random(), saturation, value))

    patches = np.array([[colour(0.25, 0.85) for _ in range(4)] for _ in range(3)], np.uint8)
    canvas = Image.fromarray(patches).resize(tuple(_SIZE * _OVERSAMPLING), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(canvas)

    def fill(points: np.ndarray, inside: tuple[int, ...], edge: str | None = None) -> None:
        pen.polygon((points * _OVERSAMPLING).ravel().tolist(), inside, edge, _OVERSAMPLING)

    for _ in range(14):  # Clutter, so that there are hard negatives to mine.
        corners = rng.random(2) * _SIZE + rng.normal(0, 24, (rng.integers(3, 5), 2))
        fill(corners, colour(rng.uniform(0.1, 0.7), rng.uniform(0.5, 0.95)))

    names, objects = list(_OUTLINES), []
    for attempt in range(rng.integers(2, 6)):
        # Each class leads in turn, so that even a handful of scenes has them all.
        name = names[index % len(names)] if attempt == 0 else names[rng.integers(len(names))]
        turn, radius = rng.normal(0, 0.2), rng.uniform(20, 52)
        rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        points = _OUTLINES[name] @ rotation * radius * rng.uniform(0.85, 1.15, 2)
        points += rng.uniform(-points.min(axis=0), _SIZE - points.max(axis=0))
        box = np.concatenate([np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))])
        if all(iou(box[None], other[None]) < 0.1 for _, other in objects):
            fill(points, colour(rng.uniform(0.5, 1), rng.uniform(0.6, 1)), "#333")
            objects.append((name, box.astype(int)))

    pixels = np.asarray(canvas.reduce(_OVERSAMPLING)) + rng.normal(0, 3, (*_SIZE[::-1], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects


def _xml(objects: list[tuple[str, np.ndarray]]) -> str:
    lines = [
        f"  <object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2) in objects
    ]
    size = f"  <size><width>{_SIZE[0]}</width><height>{_SIZE[1]}</height></size>\n"
    return f"<annotation>\n{size}{''.join(lines)}</annotation>\n"
