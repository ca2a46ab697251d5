"""Everything that a report says of one run's detections."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..pipeline.boxes.detections import Detections
from ..pipeline.datasets.dataset import Metric
from ..pipeline.evaluation.errors import (
    ERRORS,
    SIZES,
    error_costs,
    error_kinds,
    error_shares,
    mean_ap_by_size,
)
from ..pipeline.evaluation.intervals import interval, resamples
from ..pipeline.evaluation.precision import average_precisions, class_mean, defined, sampled_curves
from ..pipeline.evaluation.voc import GroundTruth, Matches
from ..pipeline.hardware.cores import usable_cores

RECALLS = np.arange(201) / 200
MATCH_IOUS = np.arange(6, 20) / 20
ERROR_COUNTS = np.array([1, 2, 4, 8, 12, 25, 50, 100, 200, 400, 800, 1600, 3200, 6400])
_THREADS = 4  # Each holds a few tables of hits by resamples.


class Assessment:
    def __init__(
        self,
        name: str,
        matches: Matches,
        details: dict[str, Any],
        metric: Metric,
        match_iou: float,
        weights: np.ndarray,
    ) -> None:
        self.name, self.matches, self.details = name, matches, details
        self.outcomes = outcomes = matches.outcomes(match_iou)
        self.ap = average_precisions(matches, outcomes, metric)
        self.map = float(class_mean(self.ap))
        resampled = average_precisions(matches, outcomes, metric, weights=weights)
        self.ap_intervals = [interval(values) for values in resampled]
        self.resampled_map = class_mean(resampled)
        self.map_interval = interval(self.resampled_map)

        self.curves = sampled_curves(matches, outcomes, RECALLS)
        self.map_by_iou = [
            float(class_mean(average_precisions(matches, matches.outcomes(iou), metric)))
            for iou in MATCH_IOUS
        ]
        self.map_by_size = mean_ap_by_size(matches, match_iou, metric)
        self.kinds = error_kinds(matches, outcomes)
        self.error_shares = error_shares(matches, self.kinds, ERROR_COUNTS)
        self.error_costs = error_costs(matches, outcomes, self.kinds, metric)

    def to_json(self, baseline: "Assessment") -> dict[str, Any]:
        classes = self.matches.truth.classes
        counts = np.bincount(self.kinds[self.kinds >= 0], minlength=len(ERRORS))
        return {
            "name": self.name,
            "map": defined(self.map),
            "ap": dict(zip(classes, map(defined, self.ap))),
            "map_interval": self.map_interval,
            "ap_intervals": dict(zip(classes, self.ap_intervals)),
            "change": defined(self.map - baseline.map),
            "change_interval": interval(self.resampled_map - baseline.resampled_map),
            "map_by_match_iou": dict(zip(map(str, MATCH_IOUS), map(defined, self.map_by_iou))),
            "map_by_size": dict(zip(SIZES, map(defined, self.map_by_size))),
            "false_positives": dict(zip(ERRORS, counts.tolist())),
            "error_costs": dict(zip(ERRORS, map(defined, self.error_costs))),
        }


def assess(
    detections: Mapping[str, Detections],
    details: Mapping[str, dict[str, Any]],
    truth: GroundTruth,
    metric: Metric,
    match_iou: float,
) -> list[Assessment]:
    """One assessment for each name. All share their resamples, so differences are paired."""
    weights = resamples(len(truth.samples))

    def one(name: str) -> Assessment:
        matches = Matches(detections[name], truth)
        return Assessment(name, matches, details[name], metric, match_iou, weights)

    with ThreadPoolExecutor(
        min(_THREADS, usable_cores()) if len(detections) > 1 else 1
    ) as executor:
        return list(executor.map(one, detections))
