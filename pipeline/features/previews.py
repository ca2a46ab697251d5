"""Pictures of regions as the network sees them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from .units import TOP, Grid, Response, Unit
from .warp import Warp

_COLUMNS = 8
_TILE, _GAP = 96, 2
# Pixels of the input that one unit sees. In deeper networks it sees them all.
_RECEPTIVE_FIELDS = {"alexnet": 195, "vgg16": 212}


def contact_sheet(warp: Warp, rows: Sequence[tuple[np.ndarray, np.ndarray]]) -> Image.Image:
    """A row for each image, of the first of its boxes."""
    step = warp.size + _GAP
    sheet = Image.new("RGB", (_COLUMNS * step, len(rows) * step), "white")
    for row, (image, boxes) in enumerate(rows):
        for column, picture in enumerate(warp.pictures(image, boxes[:_COLUMNS])):
            sheet.paste(Image.fromarray(picture), (column * step, row * step))
    return sheet


def unit_strip(
    warp: Warp, backbone: str, grid: Grid, unit: Unit, responses: Sequence[Response], folder: Path
) -> Image.Image:
    """A unit's top regions, each with the activation and the receptive field."""
    half = _RECEPTIVE_FIELDS.get(backbone, 0) / 2 * _TILE / warp.size
    centre = (np.array([unit.column, unit.row]) + 0.5) * _TILE / grid[1]
    field = np.clip([*centre - half, *centre + half], 0, _TILE - 1).tolist()

    strip = Image.new("RGB", (TOP * (_TILE + _GAP), _TILE + _GAP), "white")
    for place, (activation, sample, box) in enumerate(responses):
        seen = warp.pictures(sample.read(folder), box[None])[0]
        tile = Image.fromarray(seen).resize((_TILE, _TILE), Image.Resampling.LANCZOS)
        pen = ImageDraw.Draw(tile)
        if half:
            pen.rectangle(field, outline="white")
        pen.text((3, 2), f"{activation:.2f}", "white", stroke_width=1, stroke_fill="black")
        strip.paste(tile, (place * (_TILE + _GAP), 0))
    return strip
