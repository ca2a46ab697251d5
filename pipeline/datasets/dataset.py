"""A labelled dataset, whatever format it came in."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..images import read_image

Metric = Literal["11point", "area", "coco"]


@dataclass(frozen=True)
class Sample:
    """One image and its objects."""

    id: str
    file: str  # relative to the dataset's folder; empty if there are only annotations
    width: int
    height: int
    upright: bool  # False if the boxes were drawn on the pixels as stored, despite an EXIF turn
    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    # Only scoring reads these. The first is its `image_id` in COCO's result files. The second has
    # each object's corners and area as a COCO file states them, before any clipping.
    number: int | str | None = field(default=None, compare=False)
    as_stated: np.ndarray | None = field(default=None, compare=False)

    @property
    def gt_boxes(self) -> np.ndarray:
        """Difficult objects train, as in the original. Crowds never do."""
        return self.boxes[~self.crowd]

    @property
    def gt_labels(self) -> np.ndarray:
        return self.labels[~self.crowd]

    def read(self, folder: Path) -> np.ndarray:
        return read_image(folder / self.file, upright=self.upright)

    def to_json(self) -> dict[str, Any]:
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(self).items()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Sample":
        arrays = {
            "boxes": np.array(fields["boxes"], np.float64).reshape(-1, 4),
            "labels": np.array(fields["labels"], np.int64),
            "difficult": np.array(fields["difficult"], bool),
            "crowd": np.array(fields["crowd"], bool),
        }
        if (stated := fields.get("as_stated")) is not None:
            arrays["as_stated"] = np.array(stated, np.float64).reshape(-1, 5)
        return cls(**fields | arrays)


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: list[Sample]
    test: list[Sample]
    validation_ids: list[str]  # the part of `train` on which thresholds are chosen
    train_split: str
    test_split: str
    test_is_labelled: bool
    metric: Metric  # what `evaluate.metric=auto` comes to
    notes: list[str]  # what reading it changed or assumed
    is_coco: bool
    class_numbers: list[int | str]  # each one's `category_id` in COCO's result files

    @cached_property
    def validation(self) -> list[Sample]:
        chosen = set(self.validation_ids)
        return [sample for sample in self.train if sample.id in chosen]

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return fields | {part: [s.to_json() for s in fields[part]] for part in ("train", "test")}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Dataset":
        parts: dict[str, Any] = {
            part: [Sample.from_json(sample) for sample in fields[part]]
            for part in ("train", "test")
        }
        return cls(**fields | parts)


def seeded_choice(ids: Sequence[str], count: int, purpose: str) -> list[str]:
    """`count` of `ids`, in their order. A hash chooses, so adding an image moves few others."""
    ranked = sorted(ids, key=lambda id: hashlib.sha256(f"{purpose}/{id}".encode()).digest())
    chosen = set(ranked[:count])
    return [id for id in ids if id in chosen]
