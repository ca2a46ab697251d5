"""Box regression's examples, kept in a file: a large dataset's would not fit in memory."""

from array import array
from collections.abc import Iterator
from typing import IO

import numpy as np

from ..features.quantised import Features


class ExampleFile:
    """Rows of features with their targets, to be read back class by class."""

    def __init__(self, file: IO[bytes], width: int) -> None:
        self._file, self.width = file, width
        fields = [("codes", "u1", width), ("scale", "f4"), ("offset", "f4"), ("targets", "f8", 4)]
        self._record = np.dtype(fields)
        self._labels = array("i")

    @property
    def labels(self) -> np.ndarray:
        return np.frombuffer(self._labels, np.intc)

    def add(self, features: Features, targets: np.ndarray, labels: np.ndarray) -> None:
        """All adding comes before any reading."""
        records = np.empty(len(labels), self._record)
        for name, values in (vars(features) | {"targets": targets}).items():
            records[name] = values
        self._file.write(records.tobytes())
        self._labels.extend(labels.tolist())

    def blocks(self, label: int, size: int) -> Iterator[tuple[Features, np.ndarray]]:
        """One class's features and targets, `size` examples at a time."""
        rows, length = np.flatnonzero(self.labels == label), self._record.itemsize
        for start in range(0, len(rows), size):
            content = bytearray()
            for row in rows[start : start + size].tolist():
                self._file.seek(row * length)
                content += self._file.read(length)
            records = np.frombuffer(content, self._record)
            fields = (records[name].copy() for name in ("codes", "scale", "offset"))
            yield Features(*fields), records["targets"].copy()
