"""Detection on single images."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..boxes.geometry import as_boxes
from ..drawing import Mark, colour_of, draw_marks
from ..errors import RcnnError
from ..images import ImageLike, as_image
from .method import METHODS, method_of
from .model import Model
from .settings import Settings


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels, zero-based and half-open


class Detector:
    """Takes the pipeline's own path. Only the cap across a whole dataset has no part in it."""

    def __init__(
        self, model: Model, device: str | None = None, *, plugins: Collection[str] = ()
    ) -> None:
        if model.kind not in METHODS:
            raise RcnnError(f"this release has no detector {model.kind!r}: upgrade classic-rcnn")
        settings, allowed = Settings.from_json(model.settings), set(plugins)
        if unnamed := [name for name in settings.plugins if name not in allowed]:
            raise RcnnError(
                f"the model needs code that it does not hold: {unnamed}. If you trust that code, "
                "name it with --plugin, or from Python with plugins=[...]"
            )
        self.model, self._method = model, method_of(model.kind)(settings, model.tensors, device)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | None = None,
        *,
        plugins: Collection[str] = (),
    ) -> Self:
        """From a model file alone: no workspace, dataset or download.

        A model that was trained with plug-ins imports them only if `plugins` names them too.
        """
        return cls(Model.load(path), device, plugins=plugins)

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    @property
    def threshold(self) -> float:
        return self.model.threshold

    def __call__(
        self,
        image: ImageLike,
        *,
        threshold: float | None = None,
        proposals: ArrayLike | None = None,
    ) -> list[Detection]:
        """The detections that score `threshold` or more, best first.

        The default threshold is the model's own; `-math.inf` gives every detection.
        `proposals` are boxes to score in place of selective search's.
        """
        image, boxes = as_image(image), None if proposals is None else as_boxes(proposals)
        if boxes is not None and not len(boxes):
            return []
        found = self._method(image, boxes)
        found = found[found.scores >= (self.threshold if threshold is None else threshold)]
        found = found[np.argsort(-found.scores, kind="stable")]
        return [
            Detection(self.classes[label], score, tuple(box))
            for label, score, box in zip(found.labels, found.scores.tolist(), found.boxes.tolist())
        ]

    def draw(self, image: ImageLike, detections: Sequence[Detection]) -> Image.Image:
        """A copy of the image with labelled boxes, the best on top."""
        marks = [
            Mark(box, f"{label} {score:.2f}", colour_of(self.classes.index(label)))
            for label, score, box in reversed(detections)
        ]
        return draw_marks(Image.fromarray(as_image(image)), marks)
