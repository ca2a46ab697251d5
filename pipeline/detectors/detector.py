"""Detection on single images."""

import math
import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..boxes.geometry import as_boxes
from ..drawing import Mark, colour_of, draw_marks
from ..errors import RcnnError
from ..images import ImageLike, as_image
from .detection import Detection
from .method import METHODS, Trace, method_of
from .model import Model
from .settings import Settings

if TYPE_CHECKING:
    from ..explanation.explanation import Explanation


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
        self.model, self._settings = model, settings
        self._method = method_of(model.kind)(settings, model.tensors, device)
        self._suppression = settings.create_suppression()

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

    @overload
    def __call__(
        self,
        image: ImageLike,
        *,
        threshold: float | None = None,
        min_confidence: float | None = None,
        proposals: ArrayLike | None = None,
    ) -> list[Detection]: ...

    @overload
    def __call__(
        self,
        image: list[Any] | tuple[Any, ...],
        *,
        threshold: float | None = None,
        min_confidence: float | None = None,
        proposals: Sequence[ArrayLike] | None = None,
    ) -> list[list[Detection]]: ...

    def __call__(
        self,
        image: Any,
        *,
        threshold: float | None = None,
        min_confidence: float | None = None,
        proposals: Any = None,
    ) -> list[Any]:
        """The detections that score `threshold` or more, best first.

        The default threshold is the model's own; `-math.inf` gives every detection.
        `min_confidence` takes its place. `proposals` are boxes to score in place of the model's.
        A list or a batch of images gives a list for each, and takes proposals for each.
        """
        lowest = self.lowest_score(threshold, min_confidence)
        if not isinstance(image, list | tuple) and getattr(image, "ndim", 0) != 4:
            return self._detect(image, proposals, lowest)
        proposals = [None] * len(image) if proposals is None else proposals
        if len(proposals) != len(image):
            raise RcnnError(f"{len(image)} images need as many sets of proposals")
        return [self._detect(each, own, lowest) for each, own in zip(image, proposals)]

    def lowest_score(self, threshold: float | None, min_confidence: float | None) -> float:
        if min_confidence is None:
            if threshold is not None and math.isnan(threshold):
                raise RcnnError("the threshold is not a number")
            return self.threshold if threshold is None else threshold
        if threshold is not None:
            raise RcnnError("give a threshold or a lowest confidence, not both")
        if not 0 <= min_confidence <= 1:
            raise RcnnError(f"a confidence lies from 0 to 1, and {min_confidence} does not")
        if not self.model.calibration:
            raise RcnnError("the model has no confidences: train it with detect.calibrate=true")
        return self.model.calibration.score_at(min_confidence)

    def explain(self, image: ImageLike) -> "Explanation":
        """Every step from the image to its detections, as plain data."""
        from ..explanation.explanation import explained  # It brings OpenCV, which is slow.

        trace = self._method(image := as_image(image))
        detections = self._listed(trace, self.threshold)
        return explained(image, self.model, self._settings, trace, detections)

    def draw(self, image: ImageLike, detections: Sequence[Detection] | ArrayLike) -> Image.Image:
        """A copy of the image with the detections labelled, the best on top, or with bare boxes."""
        try:
            marks = [self._mark(each) for each in cast(Any, detections)]
        except (TypeError, ValueError):
            raise RcnnError("draw takes this model's detections, or N x 4 boxes") from None
        return draw_marks(Image.fromarray(as_image(image)), reversed(marks))

    def _detect(self, image: ImageLike, proposals: Any, lowest: float) -> list[Detection]:
        image, boxes = as_image(image), None if proposals is None else as_boxes(proposals)
        if boxes is not None and not len(boxes):
            return []
        return self._listed(self._method(image, boxes), lowest)

    def _listed(self, trace: Trace, lowest: float) -> list[Detection]:
        _, candidates, boxes = trace.scored
        found = candidates.suppressed(boxes, self._suppression).detections
        found = found[found.scores >= lowest]
        found = found[np.argsort(-found.scores, kind="stable")]
        labels = (self.classes[label] for label in found.labels)
        boxes, confidences = map(tuple, found.boxes.tolist()), self.model.confidences(found.scores)
        return list(map(Detection, labels, found.scores.tolist(), boxes, confidences))

    def _mark(self, item: Any) -> Mark:
        if len(item) == 4:
            return Mark([float(value) for value in item], "", colour_of(0))
        found = item if isinstance(item, Detection) else Detection(*item)
        return Mark(found.box, found.caption, colour_of(self.classes.index(found.label)))
