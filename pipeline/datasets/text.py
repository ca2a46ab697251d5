"""Text files and the numbers in them."""

import math
from pathlib import Path

from ..errors import RcnnError
from .files import MAX_FILE_BYTES


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise RcnnError(f"{path}: larger than the limit of {limit // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RcnnError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def number(text: object, what: str) -> float:
    """A finite number, or a ValueError that says what is wrong with `what`."""
    try:
        value = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        advice = "; write decimals with a point and no separators" if "," in str(text) else ""
        raise ValueError(f"{what} is {text!r}, which is not a finite number{advice}")
    return value
