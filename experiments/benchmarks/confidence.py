"""Whether a model's confidences and default threshold hold on the test images."""

from collections.abc import Iterator
from itertools import pairwise

from ...pipeline.detectors.model import Model
from ...pipeline.errors import RcnnError
from ...pipeline.evaluation.threshold import f1_scores, judged
from ...stages.engine.workspace import Workspace
from ...stages.evaluate import scoring_of
from ...stages.results.calibrating import RIGHT_IOU
from .inputs import finished
from .timing import Result

_BANDS = (0.1, 0.3, 0.5, 0.7, 0.9, 1)


def confidence(workspace: Workspace, images: int) -> Iterator[Result]:
    """It takes all the scored images, since their detections are stored."""
    run = finished(workspace)
    model = Model.load(workspace.results / "model.safetensors")
    if not model.calibration:
        raise RcnnError("the model has no confidences")
    matches = scoring_of(run).matches
    scores, right = judged(matches, matches.outcomes(RIGHT_IOU))
    if not right.any():
        raise RcnnError("no detection in the scored images is right")

    confidences = model.calibration(scores)
    for low, high in pairwise(_BANDS):
        if (inside := (confidences > low) & (confidences <= high)).any():
            work = f"confidence, of the {inside.sum()} detections from {low} to {high}"
            note = f"their mean confidence is {confidences[inside].mean():.0%}"
            yield Result(work, 100 * float(right[inside].mean()), unit="% right", note=note)
    f1, shown = 100 * f1_scores(right, matches.truth.counted.sum()), scores >= model.threshold
    ours = float(f1[shown][-1]) if shown.any() else 0.0
    work, baseline = "confidence, at the default threshold", "the best threshold for these images"
    note = f"{ours / f1.max():.0%} of the best"
    yield Result(work, ours, baseline, float(f1.max()), unit="F1", note=note)
