"""Labelled boxes on a picture."""

import io
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

# Told apart by most colour-blind readers, and all dark enough for white text.
PALETTE = (
    "#1f6fb4", "#d55e00", "#00876c", "#b4408a", "#8a6d00",
    "#5b4bb7", "#c62828", "#007c91", "#6d4c41", "#546e7a",
)  # fmt: skip


class Mark(NamedTuple):
    box: Iterable[float]
    text: str
    colour: str
    is_thin: bool = False


def colour_of(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def draw_marks(picture: Image.Image, marks: Iterable[Mark], scale: float = 1) -> Image.Image:
    """Draw on `picture`, later marks on top. Boxes are multiplied by `scale` first."""
    pen, labels = ImageDraw.Draw(picture), []
    line = max(2, round(max(picture.size) / 300))
    font = font_of(max(11, round(max(picture.size) / 45)))
    for box, text, colour, is_thin in marks:
        x1, y1, x2, y2 = (value * scale for value in box)
        corners = x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)
        if not is_thin:  # A white lining sets any colour off from a background like it.
            pen.rectangle(corners, outline="white", width=line + line // 2)
        pen.rectangle(corners, outline=colour, width=line - 1 if is_thin else line)
        labels += [(x1, y1, text, colour)] if text else []
    for x, y, text, colour in labels:  # No box may strike a label out.
        width, height = font.getlength(text) + 2 * line, font.size + 2 * line
        left, top = max(0, min(x, picture.width - width)), max(0, y - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top + height / 2), text, "white", font, anchor="lm")
    return picture


def png_bytes(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=3)
    return file.getvalue()


def jpeg_bytes(picture: Image.Image, quality: int = 90) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    return file.getvalue()


@cache
def font_of(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has far more of the world's letters than Pillow's own. Its own
    lookup would import it, which is slow and wants a folder to write to."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)
