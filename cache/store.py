"""The store: HDF5 files named by fingerprint, each sealed with its format and a checksum."""

import io
import json
import logging
import os
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..pipeline.errors import RcnnError, refuse_newer
from .atomic import write_atomically
from .fingerprint import LENGTH
from .libraries import library_versions

IN_KEYS = False  # What is saved comes back as it was. A change of layout has a version.

# The version of each kind of artefact's layout, where it is past 1.
_LAYOUTS = {"result": 2}

# HDF5 leaves the start of a file to its user. The seal goes there, so that damage is found
# before the library, which may crash on it, sees the file.
_SEAL_BYTES = 512
_SEAL = re.compile(rb"classic-rcnn format (\d+)\ncrc32 (\w+) bytes (\d+) time (\d+)\n\0+")

log = logging.getLogger(__name__)


class MissingArtefact(RcnnError):
    """An artefact is gone or was damaged. Running its stage again rebuilds it."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)  # Both must survive the way back from a worker.
        self.name, self.message = name, message

    def __str__(self) -> str:
        return self.message


@dataclass
class Artefact:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Store:
    """An artefact's name is "<stage>/<kind>/<fingerprint>". No file is ever changed or locked."""

    root: Path
    spare: "Store | None" = None  # What is missing here is copied from there.

    def path(self, name: str) -> Path:
        return self.root / f"{name}.h5"

    def names(self, folder: str = "*/*/") -> list[str]:
        files = self.root.glob(folder + "[0-9a-f]" * LENGTH + ".h5")
        return [file.relative_to(self.root).with_suffix("").as_posix() for file in files]

    def save(self, name: str, artefact: Artefact) -> None:
        # Built in memory, since HDF5 does not survive a full disk.
        buffer, layout = io.BytesIO(), _layout(name)
        with h5py.File(buffer, "w", userblock_size=_SEAL_BYTES) as file:
            file.attrs.update(format=layout, fingerprint=name.rpartition("/")[2])
            file.attrs["libraries"] = json.dumps(library_versions())
            file["meta"] = json.dumps(artefact.meta, allow_nan=False)
            for key, array in artefact.arrays.items():
                file[key] = array
        content, now = buffer.getbuffer(), int(time.time())
        checksum = zlib.crc32(content[_SEAL_BYTES:])
        seal = (
            f"classic-rcnn format {layout}\ncrc32 {checksum:08x} bytes {len(content)} time {now}\n"
        )
        content[:_SEAL_BYTES] = seal.encode().ljust(_SEAL_BYTES, b"\0")
        write_atomically(self.path(name), content)
        _stamp(self.path(name), now)

    def load(self, name: str) -> Artefact:
        with h5py.File(io.BytesIO(self.content(name)), "r") as file:
            datasets: Any = file
            arrays = {key: np.asarray(datasets[key][()]) for key in datasets if key != "meta"}
            return Artefact(arrays, json.loads(datasets["meta"][()]))

    def has(self, name: str) -> bool:
        """Whether it is there and whole. Only a file changed since its seal is read through."""
        try:
            with self.path(name).open("rb") as file:
                seal, stat = _SEAL.fullmatch(file.read(_SEAL_BYTES)), os.fstat(file.fileno())
            found = _layout(name), stat.st_size, stat.st_mtime
            if not seal or found != (int(seal[1]), int(seal[3]), int(seal[4])):
                self._verified(name)
        except (FileNotFoundError, MissingArtefact):
            return self._restore(name)
        return True

    def content(self, name: str) -> bytes:
        """The whole file."""
        try:
            return self._verified(name)
        except MissingArtefact:
            if not self._restore(name):
                raise
        return self._verified(name)

    def _restore(self, name: str) -> bool:
        if self.spare is None or not self.spare.has(name):
            return False
        write_atomically(self.path(name), self.spare.content(name))
        return True

    def _verified(self, name: str) -> bytes:
        path = self.path(name)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise MissingArtefact(name, f"{path} is missing: run again") from None
        seal = _SEAL.fullmatch(content[:_SEAL_BYTES])
        if version := re.match(rb"classic-rcnn format (\d+)\n", content):
            refuse_newer(path, int(version[1]), _layout(name))
        if not seal or seal[2] != b"%08x" % zlib.crc32(memoryview(content)[_SEAL_BYTES:]):
            log.warning("%s is damaged and will be rebuilt", path)
            path.unlink(missing_ok=True)
            raise MissingArtefact(name, f"{path} was damaged: run again")
        if path.stat().st_mtime != int(seal[4]):
            _stamp(path, int(seal[4]))
        return content


def kind_of(name: str) -> str:
    return name.split("/")[1]


def _layout(name: str) -> int:
    return _LAYOUTS.get(kind_of(name), 1)


def _stamp(path: Path, sealed_at: int) -> None:
    """Give a whole file its seal's time, which any later write will disturb."""
    with suppress(OSError):  # In someone else's store, checks merely stay slow.
        os.utime(path, (sealed_at, sealed_at))
