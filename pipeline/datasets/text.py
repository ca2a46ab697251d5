"""Text files and the numbers in them."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import RcnnError
from .files import MAX_FILE_BYTES


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        _require_within(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _not_utf_8(path) from None


def read_json_bytes(path: Path) -> bytes:
    """In UTF-8, whichever of JSON's encodings the file has."""
    content = read_bytes(path)
    if (encoding := json.detect_encoding(content)) == "utf-8":
        return content
    return content.decode(encoding, "replace").encode()


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, counted from 1. A large file is never held whole."""
    try:
        _require_within(path, MAX_FILE_BYTES)
        with path.open(encoding="utf-8-sig") as file:
            yield from ((index, line) for index, line in enumerate(file, 1) if not line.isspace())
    except UnicodeDecodeError:
        raise _not_utf_8(path) from None
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from None


def _require_within(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise RcnnError(f"{path}: larger than the limit of {limit // 10**6} MB")


def _not_utf_8(path: Path) -> RcnnError:
    return RcnnError(f"{path}: not UTF-8 text; save it as UTF-8")


def whole_number(text: object) -> int | None:
    """7 for 7, 7.0 and "007", since ids come through text and through arrays of floats."""
    if isinstance(text, int):
        return text
    match = re.fullmatch(r"\s*(-?\d{1,30})(\.0*)?\s*", str(text))
    return int(match[1]) if match else None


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
