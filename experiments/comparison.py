"""Scoring any number of runs, from any detector, against one split."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ..pipeline.boxes.detections import Detections
from ..pipeline.datasets.dataset import Dataset, Metric
from ..pipeline.datasets.names import folded
from ..pipeline.datasets.reading import open_source, read_truth
from ..pipeline.datasets.source import Source
from ..pipeline.errors import RcnnError, listed
from ..pipeline.evaluation.metrics import Scoring
from ..pipeline.evaluation.voc import GroundTruth
from ..pipeline.results.class_numbers import ClassNumbers
from ..pipeline.results.matching import ResultReader, Results
from .assessment import Assessment, assess
from .provenance import provenance

if TYPE_CHECKING:
    from .own_runs import OwnRun

_USUAL_IOU = 0.5


@dataclass(frozen=True)
class Comparison:
    truth: GroundTruth
    image_folder: Path
    split: str
    metric: Metric
    match_iou: float
    runs: list[Assessment]
    notes: list[str]
    failures: dict[str, str] = field(default_factory=dict)  # why, by name of the run
    is_thorough: bool = True


def compare(
    paths: Sequence[Path],
    data: Path | None = None,
    *,
    split: str | None = None,
    metric: Metric | None = None,
    match_iou: float | None = None,
    class_numbers: ClassNumbers | None = None,
    thorough: bool = True,
) -> Comparison:
    """Score workspaces, studies, revisions and other tools' files. A bad run joins `failures`.

    What is not given is as the first of our own runs among `paths` was scored.
    """
    if match_iou is not None and not 0 < match_iou <= 1:
        raise RcnnError(f"the matching IoU is {match_iou}, but should be above 0 and at most 1")
    runs, failures = _find(paths), {}
    own = {name: run for name, run in runs.items() if not isinstance(run, Path | RcnnError)}
    first = next(iter(own.values()), None)
    if not (data or first):
        errors = (run for run in runs.values() if isinstance(run, RcnnError))
        raise next(errors, RcnnError("name the dataset with --data: no run is a workspace"))
    source, dataset = _truth(data, split, first)
    metric = metric or (first and first.metric) or dataset.metric
    if metric == "coco" and match_iou not in (None, _USUAL_IOU):
        raise RcnnError("COCO's metric has its own ten thresholds, so it takes no matching IoU")
    match_iou = match_iou or (first.match_iou if first and metric != "coco" else _USUAL_IOU)

    reader, read = ResultReader(source, dataset, class_numbers), {}
    for name, run in runs.items():
        try:
            if isinstance(run, RcnnError):
                raise run
            if isinstance(run, Path):
                read[name] = reader.read(run)
            else:
                read[name] = run.read(reader, source, dataset)
        except RcnnError as error:
            failures[name] = str(error)

    # A class may be detected without having an object in this split.
    classes = {folded(name): name for results in read.values() for name in results.classes}
    annotated = set(map(folded, dataset.classes))
    extra = sorted(name for key, name in classes.items() if key not in annotated)
    truth = GroundTruth(dataset.test, [*dataset.classes, *extra])
    notes = [*provenance(each.id for each in truth.samples), *dataset.notes]
    if extra:
        notes.append(f"Detected, but not in the annotations, so not scored: {listed(extra)}.")
    notes += [f"{name} {note}" for name, results in read.items() for note in results.notes]

    details = {name: own[name].details if name in own else {} for name in read}
    scorings = {
        name: Scoring(_relabelled(read.pop(name), truth), truth, metric, match_iou)
        for name in list(read)
    }
    assessed = assess(scorings, details, is_coco=dataset.is_coco, thorough=thorough)
    question = truth, source.folder, dataset.test_split, metric, match_iou
    return Comparison(*question, assessed, notes, failures, thorough)


def _find(paths: Sequence[Path]) -> dict[str, "Path | OwnRun | RcnnError"]:
    """By name: another tool's files, a run of our own, or why it is neither."""
    runs = {}
    for name, path in zip(_names(paths), paths):
        marks = (path / each for each in ("params.yaml", "manifest.json"))
        if path.exists() and not any(map(Path.is_file, marks)):
            runs[name] = path
            continue
        from .own_runs import own_runs  # Other tools' files do without all that it imports.

        try:
            runs |= own_runs(path, name)
        except RcnnError as error:
            runs[name] = error
    return runs


def _truth(data: Path | None, split: str | None, first: "OwnRun | None") -> tuple[Source, Dataset]:
    source = open_source(data or cast("OwnRun", first).data_path())
    if split or not first:
        return source, read_truth(source, split)
    dataset = read_truth(source, first.details["split"], first.details["images"])
    return source, replace(dataset, notes=list(first.details["dataset_notes"]) or dataset.notes)


def _relabelled(results: Results, truth: GroundTruth) -> Detections:
    places = {folded(name): label for label, name in enumerate(truth.classes)}
    labels = np.array([places[folded(name)] for name in results.classes], np.int32)
    return replace(results.detections, labels=labels[results.detections.labels])


def _names(paths: Sequence[Path]) -> list[str]:
    """The last part of each path, or as many parts as it takes to tell them apart."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (Links keep their names.)
    parts = [(path.with_suffix("") if path.is_file() else path).parts for path in whole]
    names, seen = [], Counter()
    for own in parts:
        rivals = [other for other in parts if other != own]
        depth = next(
            (d for d in range(1, len(own)) if all(other[-d:] != own[-d:] for other in rivals)), 0
        )
        name = "/".join(own[-depth:])
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
