"""Digests of the files that a run reads, and making sure that it reads what it hashed."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ..pipeline.errors import RcnnError, listed
from ..pipeline.sources import Stamp, stamp
from .atomic import write_atomically
from .fingerprint import LENGTH

IN_KEYS = False

_CLOCK_TICK_NS = 50_000_000


class FileDigests:
    """Digests of files' content, remembered in `memo` for as long as a file is untouched."""

    def __init__(self, memo: Path) -> None:
        self._memo = memo
        self._known: dict[str, tuple[str, str]] = {}
        self._grown = False
        with suppress(OSError, ValueError, TypeError, AttributeError):  # Losing it only costs time.
            self._known = {path: (a, b) for path, (a, b) in json.loads(memo.read_bytes()).items()}

    def __call__(self, path: Path | str) -> str | None:
        """The digest, or None if there is no such file."""
        return self.of(str(path), stamp(path))

    def of(self, path: str, now: Stamp | None, limit: float = math.inf) -> str | None:
        """The same given its stamp. A file past `limit` will be refused, and is not read."""
        if now is None or now[0] > limit:
            return None
        text = " ".join(map(str, now))
        known, digest = self._known.get(path, (None, None))
        if known != text:
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]
            # A file written this instant could change again and keep its stamp.
            if time.time_ns() - now[2] > _CLOCK_TICK_NS:
                self._known[path], self._grown = (text, digest), True
        return digest

    def save(self) -> None:
        if self._grown:
            with suppress(OSError):
                write_atomically(self._memo, json.dumps(self._known))
            self._grown = False


class Snapshot:
    """The files below `folder` that `find` lists, as they were when they were hashed."""

    def __init__(
        self, folder: Path, find: Callable[[], Iterable[str]], digests: FileDigests, limit: float
    ) -> None:
        self.folder, self._find = folder, find
        self._stamps = {file: stamp(file) for file in find()}
        start = len(str(folder)) + 1
        self.digests = {
            file[start:].replace(os.sep, "/"): digests.of(file, now, limit)
            for file, now in self._stamps.items()
        }

    def verify(self) -> None:
        now = {file: stamp(file) for file in self._find()}
        if changed := sorted({file for file, _ in now.items() ^ self._stamps.items()}):
            raise changed_meanwhile(listed(changed, 3))


def changed_meanwhile(what: object) -> RcnnError:
    return RcnnError(f"{what} changed during the run. Run again: what was finished before is kept")
