"""What the page's error browser knows. Every verdict is reached here, and the page looks it up."""

import base64
from typing import Any

import numpy as np

from ...pipeline.evaluation.errors import ERRORS
from ...pipeline.evaluation.voc import Outcome
from ..assessment import Assessment, Diagnosis
from ..comparison import Comparison
from .pictures import picture_name

KINDS = (*ERRORS, "Dupe", "hit", "ignored")
_MOST_DETECTIONS = 300_000  # of all runs together, at 32 bytes of the page each


def browser_data(comparison: Comparison) -> dict[str, Any]:
    truth, runs = comparison.truth, comparison.runs
    return {
        "classes": truth.classes,
        "kinds": KINDS,
        "matchIou": comparison.match_iou,
        "images": [
            (each.id, each.width, each.height, picture_name(each, comparison.image_folder))
            for each in truth.samples
        ],
        "objects": {
            "image": _packed(truth.images, "u4"),
            "label": _packed(truth.labels, "u2"),
            "box": _packed(_pixels(truth.boxes), "u2"),
            "counts": _packed(truth.counted, "u1"),
        },
        "runs": [_run(run, _MOST_DETECTIONS // len(runs)) for run in runs],
    }


def _run(run: Assessment, most: int) -> dict[str, Any]:
    own = run.diagnosis
    ranked, (kinds, objects, ious) = own.matches.ranked, _verdicts(own, run.scoring.match_iou)
    rows = np.argsort(-ranked.scores, kind="stable")[:most]
    return {
        "name": run.name,
        "threshold": float(np.float32(own.threshold)),
        "leftOut": len(ranked) - len(rows),
        "detections": {
            "image": _packed(ranked.images[rows], "u4"),
            "label": _packed(ranked.labels[rows], "u2"),
            "score": _packed(ranked.scores[rows], "f4"),
            "box": _packed(_pixels(ranked.boxes[rows]), "u2"),
            "kind": _packed(kinds[rows], "u1"),
            "object": _packed(objects[rows], "i4"),
            "iou": _packed(_hundredths(ious[rows]), "u1"),
        },
        "objects": _fates(own),
    }


def _verdicts(own: Diagnosis, match_iou: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each detection's place in `KINDS`, the object that decided it or -1, and their IoU."""
    kinds, is_on_target = own.errors.kinds.copy(), own.matches.best_iou >= match_iou
    kinds[is_on_target] = KINDS.index("Dupe")
    kinds[own.outcomes == Outcome.HIT] = KINDS.index("hit")
    kinds[own.outcomes == Outcome.IGNORED] = KINDS.index("ignored")
    objects = np.where(is_on_target, own.matches.best_object, own.errors.culprits)
    return kinds, objects, np.where(is_on_target, own.matches.best_iou, own.errors.culprit_ious)


def _fates(own: Diagnosis) -> dict[str, tuple[str, str]]:
    """For each object, the score of its hit or NaN, and the best IoU of a box of its class."""
    matches, is_hit = own.matches, own.outcomes == Outcome.HIT
    scores = np.full(len(matches.truth.boxes), np.nan)
    scores[matches.best_object[is_hit]] = matches.ranked.scores[is_hit]
    ious = _hundredths(own.errors.object_ious)
    return {"score": _packed(scores, "f4"), "iou": _packed(ious, "u1")}


def _pixels(boxes: np.ndarray) -> np.ndarray:
    return boxes.round().clip(0, 2**16 - 1)


def _hundredths(ious: np.ndarray) -> np.ndarray:
    """Rounded down, so that a box that falls short of 0.5 never reads 0.50."""
    return np.floor(ious * 100 + 1e-9)


def _packed(values: np.ndarray, dtype: str) -> tuple[str, str]:
    """JSON's own numbers would take three times the room."""
    return dtype, base64.b64encode(values.astype(f"<{dtype}").tobytes()).decode()
