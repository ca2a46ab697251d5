"""Labelled, scored boxes: what every detector gives and every evaluator takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detections:
    """Parallel arrays. `images` and `labels` are positions in a list of samples and of classes."""

    images: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(*(np.concatenate(field) for field in zip(*(vars(p).values() for p in parts))))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | np.ndarray) -> "Detections":
        return Detections(*(field[rows] for field in vars(self).values()))
