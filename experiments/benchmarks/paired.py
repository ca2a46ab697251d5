"""Our mAP beside a baseline's, on the same images."""

from collections.abc import Sequence

import numpy as np

from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Sample
from ...pipeline.evaluation.intervals import interval, resamples
from ...pipeline.evaluation.metrics import Scoring
from ...pipeline.evaluation.precision import class_mean
from ...pipeline.evaluation.voc import GroundTruth
from ...stages.engine.run import Run
from ...stages.results.reading import dataset_of, metric_of
from .timing import Result


def compared(
    run: Run, samples: list[Sample], contenders: Sequence[Detections], work: str, baseline: str
) -> Result:
    """Ours is the first contender. The note has their difference, with its paired interval."""
    # The first column is the images as they are.
    draws = np.hstack([np.ones((len(samples), 1), np.int32), resamples(len(samples))])
    truth, maps = GroundTruth(samples, dataset_of(run).classes), []
    for detections in contenders:
        scoring = Scoring(detections, truth, metric_of(run), run.params.evaluate.match_iou)
        maps.append(100 * class_mean(scoring.by_class(draws)))
    ours, theirs = maps
    span = interval((ours - theirs)[1:]) or (np.nan, np.nan)
    note = "change {:+.2f}, 95% interval {:+.2f} to {:+.2f}".format(ours[0] - theirs[0], *span)
    return Result(work, float(ours[0]), baseline, float(theirs[0]), unit="mAP", note=note)
