"""Scoring any number of runs, from any detector, against one split."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..pipeline.datasets.annotation import folded
from ..pipeline.datasets.coco import CocoSource
from ..pipeline.datasets.dataset import Dataset, Metric
from ..pipeline.datasets.reading import all_classes, open_source, read_dataset, read_truth
from ..pipeline.datasets.results import Found, as_detections, read_coco_results, read_devkit
from ..pipeline.datasets.source import Source
from ..pipeline.errors import RcnnError, listed
from ..pipeline.evaluation.voc import GroundTruth
from ..stages.engine.manifests import Document, Manifest, manifest_path
from ..stages.results.reading import dataset_of, metric_of, split_of
from ..stages.results.records import ProposalScores
from .assessment import Assessment, assess
from .provenance import provenance
from .workspaces import open_workspace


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


class _StageCost(BaseModel):
    fingerprint: str
    seconds: float
    bytes: int


class _Details(Document):
    """A workspace's results/details.json."""

    split: str
    images: list[str]
    notes: Sequence[str] = ()
    map_no_regression: float | None
    proposals: ProposalScores | None
    mining: Sequence[list[float]] = ()
    finetune: Sequence[list[float | None]] = ()
    training: Sequence[list[float]] = ()
    stages: dict[str, _StageCost]
    params: dict[str, dict[str, Any]]
    versions: dict[str, str]


def compare(
    paths: Sequence[Path],
    data: Path | None = None,
    *,
    split: str | None = None,
    metric: Metric | None = None,
    match_iou: float = 0.5,
) -> Comparison:
    """Score workspaces, devkit folders and COCO result files. A bad run joins `failures`.

    Without `data`, the truth is what the first workspace among `paths` was scored on.
    """
    if not 0 < match_iou <= 1:
        raise RcnnError(f"the matching IoU is {match_iou}, but should be above 0 and at most 1")
    source, dataset = _truth(paths, data, split)
    metric = metric or dataset.metric
    read, failures = {}, {}
    for name, path in zip(_names(paths), paths):
        try:
            read[name] = _read(path, source, dataset)
        except RcnnError as error:
            failures[name] = str(error)

    # A class may be detected without having an object in this split.
    classes = {folded(name): name for found, _ in read.values() for name in found}
    annotated = set(map(folded, dataset.classes))
    extra = sorted(name for key, name in classes.items() if key not in annotated)
    truth = GroundTruth(dataset.test, [*dataset.classes, *extra])
    notes = [*provenance(each.id for each in truth.samples), *dataset.notes]
    if extra:
        notes.append(f"Detected, but not in the annotations, so not scored: {listed(extra)}.")
    notes += [
        f"{name} is out of date: these are the results of its last run."
        for name, path in zip(_names(paths), paths)
        if name in read and _is_workspace(path) and _is_stale(path)
    ]
    for name, (found, _) in read.items():
        given = set(map(folded, found))
        if absent := [each for each in dataset.classes if folded(each) not in given]:
            notes.append(f"{name} has no file for {listed(absent)}, which therefore score 0.")

    detections = {name: as_detections(found, truth.classes) for name, (found, _) in read.items()}
    details = {name: own for name, (_, own) in read.items()}
    runs = assess(detections, details, truth, metric, match_iou)
    return Comparison(
        truth, source.folder, dataset.test_split, metric, match_iou, runs, notes, failures
    )


def _is_workspace(path: Path) -> bool:
    return (path / "params.yaml").is_file()


def _is_stale(folder: Path) -> bool:
    try:
        workspace = open_workspace(folder)
        manifest = workspace.manifest("detect")
        return not manifest or manifest.fingerprint != workspace.run.key("detect")
    except RcnnError:  # It came from another machine, without its data.
        return False


def _truth(paths: Sequence[Path], data: Path | None, split: str | None) -> tuple[Source, Dataset]:
    if data:
        source = open_source(data)
        return source, read_truth(source, split)
    if not (folder := next(filter(_is_workspace, paths), None)):
        raise RcnnError("name the dataset with --data: none of the runs is a workspace")
    run = open_workspace(folder).run
    source = open_source(run.data_path)
    if split:
        return source, read_truth(source, split)
    if run.is_built("prepare"):
        dataset = dataset_of(run)
    else:
        settings = run.params.data.model_dump(exclude={"path"})
        dataset = read_dataset(source, **settings, need_images=False)
    name, _, scored = split_of(run, dataset)
    return source, replace(dataset, test=scored, test_split=name, metric=metric_of(run, dataset))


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


def _read(path: Path, source: Source, dataset: Dataset) -> tuple[dict[str, Found], dict[str, Any]]:
    ids = [sample.id for sample in dataset.test]
    if not path.exists():
        raise RcnnError(f"{path} does not exist")
    if path.is_file():
        return read_coco_results(path, *_coco_numbering(source, dataset)), {}
    if not _is_workspace(path):
        return read_devkit(path, ids, dataset.classes, dataset.test_split), {}

    details = _Details.read(path / "results" / "details.json")
    detected = Manifest.read(path / manifest_path("detect"))
    scored = details and details.stages.get("detect")
    if not details or not scored or (detected and detected.fingerprint != scored.fingerprint):
        raise RcnnError(f"{path} has no finished results: run `rcnn run` there")
    if differing := sorted(set(details.images) ^ set(ids)):
        raise RcnnError(
            f"{path} was run on other images than those scored here: only one of the two has "
            f"{listed(differing, 3)}"
        )
    return read_devkit(
        path / "results" / "detections", ids, [], details.split
    ), details.model_dump()


def _coco_numbering(source: Source, dataset: Dataset) -> tuple[dict[str, int], dict[str, str]]:
    """What a result file's `image_id` and `category_id` stand for."""
    places = {sample.id: place for place, sample in enumerate(dataset.test)}
    if isinstance(source, CocoSource):
        split = next(
            name
            for name in (dataset.test_split, *source.split_names())
            if name in source.split_names() and places.keys() <= set(source.split(name))
        )
        images = source.image_ids[split].items()
        return {key: places[id] for key, id in images if id in places}, source.categories[split]
    # VOC has no numbers. Converters read an id's digits as one, and count sorted classes from 1.
    digits = {id: id.replace("_", "") for id in places}
    numbers = {
        str(int(digits[id])): place for id, place in places.items() if digits[id].isdecimal()
    }
    classes = all_classes(source)
    categories = {str(number): name for number, name in enumerate(classes, start=1)}
    return numbers | places, categories | {name: name for name in classes}
