"""Fingerprints of values, of files and of code."""

import ast
import hashlib
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from .atomic import write_atomically

_LENGTH = 24  # hex digits: 96 bits
_CLOCK_TICK_NS = 50_000_000


def fingerprint(*values: object) -> str:
    """A digest of JSON values and arrays, the same on every machine."""
    text = json.dumps(values, sort_keys=True, default=_array_digest)
    return hashlib.sha256(text.encode()).hexdigest()[:_LENGTH]


def _array_digest(array: np.ndarray) -> tuple[str, tuple[int, ...], str]:
    content = array.ravel().view(np.uint8).data
    return array.dtype.str, array.shape, hashlib.sha256(content).hexdigest()


class FileDigests:
    """Digests of files' content, remembered in `memo` for as long as a file is untouched."""

    def __init__(self, memo: Path) -> None:
        self._memo = memo
        self._known: dict[str, list[str]] = {}
        self._grown = False
        with suppress(OSError, ValueError):  # Losing the memo only costs time.
            self._known = json.loads(memo.read_bytes())

    def __call__(self, path: Path | str, limit: float = math.inf) -> str | None:
        """The digest; None if there is no such file, or it is past `limit` and will be refused."""
        try:
            stat = os.stat(path)  # noqa: PTH116 (A Path for each file would be slow.)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.st_size > limit:
            return None
        stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        known_stamp, digest = self._known.get(str(path), (None, None))
        if known_stamp != stamp:
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]
            # A file written this instant could change again and keep its stamp.
            if time.time_ns() - stat.st_ctime_ns > _CLOCK_TICK_NS:
                self._known[str(path)], self._grown = [stamp, digest], True
        return digest

    def save(self) -> None:
        if self._grown:
            with suppress(OSError):
                write_atomically(self._memo, json.dumps(self._known))
            self._grown = False


def code_fingerprint(files: list[Path]) -> str:
    """A digest of what `files` do: comments, docstrings and layout make no difference."""
    return fingerprint(
        [_parsed(file)[0] if file.suffix == ".py" else file.read_text("utf-8") for file in files]
    )


def imported_files(file: Path, folders: tuple[Path, ...]) -> list[Path]:
    """`file` and all that it imports from `folders`, directly or through other files there."""
    found = [file]
    for each in found:
        for other in _parsed(each)[1]:
            if other not in found and any(other.is_relative_to(folder) for folder in folders):
                found.append(other)
    return found


@cache
def _parsed(file: Path) -> tuple[str, list[Path]]:
    tree = ast.parse(file.read_bytes())
    imports = []
    for node in _statements(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            imports += [base.with_suffix(".py"), *(base / f"{a.name}.py" for a in node.names)]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    code = "\n".join(line for line in ast.unparse(tree).splitlines() if line.strip(" \"'"))
    return code, [path for path in imports if path.is_file()]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but several times faster for not entering expressions."""
    for field in ("body", "orelse", "handlers", "finalbody"):
        for child in getattr(node, field, ()):
            yield child
            yield from _statements(child)
