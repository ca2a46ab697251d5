"""Detection on single images."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from .boxes import as_boxes
from .detections import Candidates
from .drawing import Mark, colour_of, draw_marks
from .images import ImageLike, as_image
from .model import Model
from .network.extractor import Extractor
from .search.budget import within_budget
from .search.selective import selective_search


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels, zero-based and half-open


class Detector:
    """Takes the pipeline's own path. Only the cap across a whole dataset has no part in it."""

    def __init__(self, model: Model, device: str | None = None) -> None:
        self.model = model
        self._extractor = Extractor(model.network, model.weights, [model.layer], device)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str | None = None) -> "Detector":
        """From a model file alone: no workspace, dataset or download."""
        return cls(Model.load(path), device)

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
        model, image = self.model, as_image(image)
        height, width = image.shape[:2]
        if proposals is None:
            prior = None if model.shape_prior is None else np.array(model.shape_prior)
            ranked = selective_search(image, **model.search)
            proposals = within_budget(ranked, model.max_boxes, prior, width, height)
        if not len(boxes := as_boxes(proposals)):
            return []
        features = self._extractor(image, boxes)
        scores = model.scorer(features[model.layer].decode())
        candidates = Candidates(scores, boxes, model.max_per_image)
        moved = candidates.regressed(model.regressor, features["pool5"], width, height)
        found = candidates.suppressed(moved, model.nms_iou)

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
