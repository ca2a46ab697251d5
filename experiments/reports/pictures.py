"""Hits, false positives and misses, drawn on their images."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...pipeline.boxes.geometry import area
from ...pipeline.drawing import Mark, draw_marks, jpeg_bytes
from ...pipeline.errors import RcnnError
from ...pipeline.evaluation.errors import ERRORS
from ...pipeline.evaluation.voc import Outcome
from ..assessment import Diagnosis

_THUMBNAIL = (260, 195)
_HIT, _FALSE, _MISSED, _TRUTH = "#00876c", "#c62828", "#b26a00", "#ffffff"

_Shown = tuple[int, int, Mark]  # an image, a class, and what to draw


class Picture(NamedTuple):
    uri: str
    caption: str


def jpeg_uri(picture: Image.Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_bytes(picture, quality=72)).decode()


def gallery(
    run: Diagnosis, folder: Path, label: int | None, count: int
) -> dict[str, list[Picture]]:
    """Up to `count` pictures under each heading, of one class or of all."""
    truth, ranked, matches = run.matches.truth, run.matches.ranked, run.matches

    def first(mask: np.ndarray, labels: np.ndarray, merit: np.ndarray) -> list[int]:
        """The best of `mask`. Among all classes, each gets one place before any gets two."""
        rows = np.flatnonzero(mask if label is None else mask & (labels == label))
        rows = rows[np.argsort(-merit[rows], kind="stable")]
        leaders = np.sort(np.unique(labels[rows], return_index=True)[1])
        return np.concatenate([rows[leaders], np.delete(rows, leaders)])[:count].tolist()

    def pictures(marks: list[_Shown]) -> Iterator[Picture]:
        for image, own, mark in marks:
            sample = truth.samples[image]
            try:
                picture = Image.fromarray(sample.read(folder))
            except RcnnError:  # Scoring needs only annotations; the images may be elsewhere.
                continue
            picture.thumbnail(_THUMBNAIL)
            objects = [Mark(box, "", _TRUTH) for box in sample.boxes[sample.labels == own]]
            draw_marks(picture, [*objects, mark], picture.width / sample.width)
            yield Picture(jpeg_uri(picture), f"{truth.classes[own]} · {sample.id}")

    def detections(outcome: Outcome, colour: str) -> list[_Shown]:
        marks = []
        for row in first(run.outcomes == outcome, ranked.labels, ranked.scores):
            kind = f" {ERRORS[run.kinds[row]]}" if outcome == Outcome.FALSE else ""
            mark = Mark(ranked.boxes[row], f"{ranked.scores[row]:.2f}{kind}", colour)
            marks.append((ranked.images[row], ranked.labels[row], mark))
        return marks

    missed = truth.counted.copy()
    missed[matches.best_object[run.outcomes == Outcome.HIT]] = False
    misses = [
        (truth.images[row], truth.labels[row], Mark(truth.boxes[row], "missed", _MISSED))
        for row in first(missed, truth.labels, area(truth.boxes))
    ]
    return {
        "Best hits": list(pictures(detections(Outcome.HIT, _HIT))),
        "Worst false positives": list(pictures(detections(Outcome.FALSE, _FALSE))),
        "Largest misses": list(pictures(misses)),
    }
