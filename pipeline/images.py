"""The one image decoder, used by every stage."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Union, cast

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .datasets.files import MAX_FILE_BYTES
from .errors import RcnnError, reason

if TYPE_CHECKING:
    from torch import Tensor

MAX_PIXELS = 150_000_000

# Pillow picks a decoder by content, not by name, and some of its others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
# How much a short JPEG may lack: some of its last row of blocks, and no visible part of the whole.
_BLOCK_ROWS, _FEW_PIXELS, _SMALL_SHARE = 16, 1024, 0.002
_ORIENTATIONS = range(1, 9)  # EXIF's; 1 is upright

# Pillow warns of sizes within our limit, and of broken EXIF blocks that it reads past. Images are
# decoded on several threads, where `catch_warnings` would leave its filter behind for all warnings.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|JpegImagePlugin|TiffImagePlugin)$")

T = TypeVar("T")
ImageLike = Union[str, os.PathLike[str], np.ndarray, Image.Image, "Tensor"]


class Header(NamedTuple):
    """An image's (width, height) as stored and as a viewer shows it."""

    stored: tuple[int, int]
    upright: tuple[int, int]
    turned: bool
    is_short: bool  # It is a JPEG without its last few bytes.


def read_image(path: str | os.PathLike[str], *, upright: bool = True) -> np.ndarray:
    """Decode to height x width x 3, RGB, uint8, turned as its EXIF tag says if `upright`."""
    return decode_image(None, Path(path), upright=upright)


def decode_image(content: bytes | None, path: Path, *, upright: bool) -> np.ndarray:
    """As `read_image`, for a file that may be read already."""
    return _decoded(path, content, lambda image: _pixels(image, upright))[0]


def read_header(path: Path, *, check_data: bool) -> Header:
    """The size of an image. `check_data` also finds truncation, at an eighth of a JPEG's size."""

    def inspect(image: Image.Image) -> tuple[tuple[int, int], int]:
        found = image.size, _orientation(image)
        if check_data:
            image.draft(None, (1, 1))
            image.load()
        return found

    (stored, orientation), is_short = _decoded(path, None, inspect)
    upright = (stored[1], stored[0]) if orientation > 4 else stored
    return Header(stored, upright, orientation != 1, is_short)


def as_image(source: ImageLike) -> np.ndarray:
    """Pixels as `read_image` gives them, from a path, a PIL image, an integer array or a tensor."""
    if hasattr(source, "permute"):  # Asking for its type would import torch.
        source = _channels_last(source)
    if isinstance(source, Image.Image):
        return _pixels(source, upright=True)
    if not isinstance(source, np.ndarray):
        return read_image(cast("str | os.PathLike[str]", source))
    shaped = source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (1, 3, 4))
    if not shaped or not source.size or source.dtype not in (np.uint8, np.uint16):
        raise RcnnError(
            "an image array must be uint8 or uint16, and height x width with 1, 3 (RGB) or 4 "
            f"channels last; this is {source.dtype} of shape {source.shape}"
        )
    if source.dtype == np.uint16:
        source = (source >> 8).astype(np.uint8)
    colours = np.atleast_3d(source)[..., :3]
    return np.ascontiguousarray(colours if colours.shape[2] == 3 else colours.repeat(3, axis=2))


def _channels_last(tensor: Any) -> np.ndarray:
    """From torchvision's convention: channels first, as bytes or as fractions of 1."""
    if tensor.ndim != 3 or tensor.shape[0] not in (1, 3, 4) or not tensor.numel():
        shape = tuple(tensor.shape)
        raise RcnnError(f"an image tensor must be channels x height x width; this is {shape}")
    if tensor.is_floating_point():
        tensor = (tensor.detach().float() * 255).round()
        if not 0 <= tensor.min() <= tensor.max() <= 255:
            raise RcnnError("an image tensor of floats must lie from 0 to 1: do not normalise it")
        tensor = tensor.byte()
    return tensor.permute(1, 2, 0).cpu().numpy()


def _decoded(path: Path, content: bytes | None, use: Callable[[Image.Image], T]) -> tuple[T, bool]:
    """Also returns whether the file's end had to be added."""
    try:
        with _opened(path, content) as image:
            return use(image), False
    except RcnnError as error:
        if "truncated" not in str(error.__context__):
            raise
        if not _lacks_only_its_tail(path, content := content or path.read_bytes()):
            raise
    with _opened(path, content + _JPEG_END) as image:
        return use(image), True


def _lacks_only_its_tail(path: Path, content: bytes) -> bool:
    """Two different endings change just the pixels that are missing."""
    if not content.startswith(_JPEG_START):
        return False
    pictures = []
    for ending in (b"", bytes(range(1, 255)) * 64):
        with _opened(path, content + ending + _JPEG_END) as image:
            pictures.append(np.asarray(image.convert("L")))
    missing = pictures[0] != pictures[1]
    # Smoothing the colours carries a change into the row above.
    is_at_the_end = not missing[: -_BLOCK_ROWS - 1].any()
    return is_at_the_end and missing.sum() <= max(_FEW_PIXELS, _SMALL_SHARE * missing.size)


def _formats(path: Path, content: bytes | None) -> tuple[str, ...]:
    """HEIC needs a library that most users do without."""
    with path.open("rb") if content is None else io.BytesIO(content) as file:
        start = file.read(32)
    if start[8:12] not in _HEIC_BRANDS or b"avif" in start:
        return _FORMATS
    if not find_spec("pillow_heif"):
        raise RcnnError(f"{path}: to read HEIC, `pip install pillow-heif`; or convert it to JPEG")
    import_module("pillow_heif").register_heif_opener()
    return ("HEIF",)


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    file = path if content is None else io.BytesIO(content)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RcnnError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        formats = _formats(path, content)
        with Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise RcnnError(
            f"{path}: more than the limit of {MAX_PIXELS // 10**6} megapixels"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise RcnnError(f"{path}: not a readable image ({reason(error)})") from None


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself, and reports their upright size.
        return 1
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError:  # Viewers show an image with a broken EXIF block as it is stored.
        return 1
    return value if isinstance(value, int) and value in _ORIENTATIONS else 1


def _pixels(image: Image.Image, upright: bool) -> np.ndarray:
    if upright and (orientation := _orientation(image)) != 1:
        # Pillow also rewrites the other tags, and fails on broken ones, so it gets only this one.
        image = image.copy()
        image.info = {}
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's convert() would clip these.
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
            raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
        return as_image(levels.astype(np.uint16))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
