"""Everything that a report says of one run's detections."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from ..pipeline.datasets.dataset import Metric
from ..pipeline.evaluation.confusion import confusion_matrix
from ..pipeline.evaluation.errors import (
    ERRORS,
    SIZES,
    error_costs,
    error_shares,
    find_errors,
    mean_ap_by_size,
)
from ..pipeline.evaluation.intervals import interval, resamples
from ..pipeline.evaluation.metrics import Scoring
from ..pipeline.evaluation.precision import average_precisions, class_mean, defined, sampled_curves
from ..pipeline.evaluation.threshold import best_threshold, judged
from ..pipeline.evaluation.tide import tide_costs
from ..pipeline.hardware.cores import usable_cores

RECALLS = np.arange(201) / 200
MATCH_IOUS = np.arange(6, 20) / 20
ERROR_COUNTS = np.array([1, 2, 4, 8, 12, 25, 50, 100, 200, 400, 800, 1600, 3200, 6400])
_THREADS = 4


class Diagnosis:
    """Where a run gains and loses its AP. It always goes by VOC's matching, at one threshold."""

    def __init__(self, scoring: Scoring) -> None:
        self.matches, self.outcomes = matches, outcomes = scoring.matches, scoring.outcomes
        metric: Metric = "area" if scoring.metric == "coco" else scoring.metric
        self.curves = sampled_curves(matches, outcomes, RECALLS)
        self.map_by_iou = [
            float(class_mean(average_precisions(matches, matches.outcomes(iou), metric)))
            for iou in MATCH_IOUS
        ]
        self.map_by_size = mean_ap_by_size(matches, scoring.match_iou, metric)
        self.errors = find_errors(matches, outcomes, scoring.match_iou)
        self.kinds = self.errors.kinds
        self.error_shares = error_shares(matches, self.kinds, ERROR_COUNTS)
        self.error_costs = error_costs(matches, outcomes, self.kinds, metric)
        self.tide_costs = tide_costs(matches, outcomes, self.errors, scoring.match_iou, metric)

    @cached_property
    def threshold(self) -> float:
        """The score with the best F1 on these images. It only decides what the page shows."""
        objects = self.matches.truth.counted.sum()
        return best_threshold(*judged(self.matches, self.outcomes), objects)

    @property
    def confusion(self) -> np.ndarray:
        return confusion_matrix(self.matches, self.outcomes, self.errors, self.threshold)

    def to_json(self) -> dict[str, Any]:
        counts = np.bincount(self.kinds[self.kinds >= 0], minlength=len(ERRORS))
        return {
            "map_by_match_iou": dict(zip(map(str, MATCH_IOUS), map(defined, self.map_by_iou))),
            "map_by_size": dict(zip(SIZES, map(defined, self.map_by_size))),
            "false_positives": dict(zip(ERRORS, counts.tolist())),
            "error_costs": dict(zip(ERRORS, map(defined, self.error_costs))),
            "tide_costs": {name: defined(cost) for name, cost in self.tide_costs.items()},
        }


class Assessment:
    def __init__(
        self, name: str, scoring: Scoring, details: dict[str, Any], weights: np.ndarray | None
    ) -> None:
        """Without `weights`, it has no intervals."""
        self.name, self.scoring, self.details = name, scoring, details
        self.ap = scoring.by_class()
        self.map = float(class_mean(self.ap))
        resampled = np.empty((len(self.ap), 0)) if weights is None else scoring.by_class(weights)
        self.ap_intervals = [interval(values) for values in resampled]
        self.resampled_ap, self.resampled_map = resampled, class_mean(resampled)
        self.map_interval = interval(self.resampled_map)
        self.coco: dict[str, float | None] | None = None

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self.scoring)

    def to_json(self, baseline: "Assessment", *, diagnosed: bool) -> dict[str, Any]:
        classes = self.scoring.truth.classes
        return {
            "name": self.name,
            "map": defined(self.map),
            "ap": dict(zip(classes, map(defined, self.ap))),
            "map_interval": self.map_interval,
            "ap_intervals": dict(zip(classes, self.ap_intervals)),
            "change": defined(self.map - baseline.map),
            "change_interval": interval(self.resampled_map - baseline.resampled_map),
            "ap_changes": dict(zip(classes, map(defined, self.ap - baseline.ap))),
            "ap_change_intervals": dict(
                zip(classes, map(interval, self.resampled_ap - baseline.resampled_ap))
            ),
            **({"coco": self.coco} if self.coco else {}),
            **(self.diagnosis.to_json() if diagnosed else {}),
        }


def assess(
    scorings: Mapping[str, Scoring],
    details: Mapping[str, dict[str, Any]],
    *,
    is_coco: bool,
    thorough: bool = True,
) -> list[Assessment]:
    """One assessment for each name. All share their resamples, so differences are paired.

    Unless it is `thorough`, errors are not diagnosed, and a run alone gets no intervals.
    """
    images = max((len(each.truth.samples) for each in scorings.values()), default=0)
    weights = resamples(images) if images and (thorough or len(scorings) > 1) else None

    def one(name: str) -> Assessment:
        run = Assessment(name, scoring := scorings[name], details[name], weights)
        if is_coco or scoring.metric == "coco":
            run.coco = scoring.coco_figures()
        if thorough:
            _ = run.diagnosis  # It is computed here, beside the other runs'.
        return run

    with ThreadPoolExecutor(min(_THREADS, usable_cores()) if len(scorings) > 1 else 1) as executor:
        return list(executor.map(one, scorings))
