"""A model's confidences and default threshold, from images that its scorer has not trained on.

The model itself learns from every training image. So a twin is trained without some of them, and
its scores on those stand for the model's on new images.
"""

import logging
from dataclasses import replace

from ...pipeline.detectors.calibration import fit_calibration
from ...pipeline.detectors.model import Model
from ...pipeline.evaluation.threshold import best_threshold, judged
from ...pipeline.evaluation.voc import GroundTruth, Matches
from ..engine.run import Run
from .reading import dataset_of, read_detections, split_of

RIGHT_IOU = 0.5
# The flood of weak detections would bend the curve away from those that people look at.
_DETECTIONS_AN_OBJECT = 3
_FEWEST_HITS = 3
# Without calibration. An SVM's own zero will not do: on a small dataset hardly a score reaches it.
_ROUGH_MARGIN, _ROUGH_PROBABILITY = -0.5, 0.3

log = logging.getLogger(__name__)


def twin_of(run: Run) -> Run | None:
    """The run whose detections calibrate this one's model, if it is to have one and can."""
    if not run.params.detect.calibrate:
        return None
    if run.params.evaluate.split != "test":  # It scores training images that it has left out.
        return run
    _, training, scored = split_of(twin := run.variant({"evaluate.split": "calibration"}))
    if not all(any(len(sample.gt_boxes) for sample in part) for part in (training, scored)):
        return None
    if "svm" not in run.stages:
        return twin
    # Margins grow with C times the number of examples, so this keeps them on the model's scale.
    return twin.variant({"svm.c": run.params.svm.c * len(dataset_of(run).train) / len(training)})


def rough_threshold(run: Run) -> float:
    return _ROUGH_PROBABILITY if _gives_probabilities(run) else _ROUGH_MARGIN


def calibrated(model: Model, run: Run) -> Model:
    """The twin must be built."""
    if twin := twin_of(run):
        truth = GroundTruth(split_of(twin).scored, model.classes)
        matches, objects = Matches(read_detections(twin), truth), int(truth.counted.sum())
        ranked = judged(matches, matches.outcomes(RIGHT_IOU))
        scores, right = (each[: _DETECTIONS_AN_OBJECT * objects] for each in ranked)
        if right.sum() >= _FEWEST_HITS:
            calibration = fit_calibration(scores, right, of_probabilities=_gives_probabilities(run))
            # On so few images the F1 of the outcomes is jagged, and that of the curve is not.
            threshold = best_threshold(scores, calibration(scores), objects)
            log.info("detect: calibrated on %d images with %d objects", len(truth.samples), objects)
            return replace(model, threshold=threshold, calibration=calibration)
    if run.params.detect.calibrate:
        log.warning(
            "The model gives no confidences: hardly an object was found in the training images "
            "that could be spared to calibrate on. More images would mend that."
        )
    return model


def _gives_probabilities(run: Run) -> bool:
    return "svm" not in run.stages or run.params.detect.scorer == "softmax"
