"""R-CNN and its successors on one dataset and one backbone: accuracy beside cost."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..pipeline.errors import RcnnError, listed
from ..pipeline.evaluation.intervals import interval
from ..pipeline.evaluation.precision import class_mean
from ..pipeline.hardware.cores import limit_threads
from ..stages.engine.building import build
from ..stages.engine.run import Run
from ..stages.params import METHODS, Params, keys_of
from ..stages.results.reading import split_of
from ..stages.results.records import Scores
from .ablation import resampled_aps
from .presets import PRESETS

# A pass of the network for each of 2,000 regions is the cost that the successors removed.
CLASSIC_PROPOSALS = 50
# With the SVMs of `spp`, on features that are as untuned, that cost is all that parts the two.
_AS_SPP = {"finetune.iterations": 0, "features.layer": "pool5", "svm.c": PRESETS["spp"]["svm.c"]}
_SHARED = ("data", "backbone", "evaluate")
_TIMED_IMAGES = 10
_TRAINING = ("proposals", "finetune", "features", "maps", "svm", "regression", "train")


class Entry(NamedTuple):
    method: str
    map: float | None
    interval: tuple[float, float] | None
    seconds_an_image: float
    training_seconds: float
    disk: int


class Lineage(NamedTuple):
    entries: list[Entry]
    runs: list[Run]


def run_lineage(base: Run, methods: Sequence[str] = ()) -> Lineage:
    """The workspace's own method keeps its settings, and each other one has its preset's."""
    if unknown := sorted(set(methods) - set(METHODS)):
        raise RcnnError(f"{listed(unknown)}: the methods are {listed(METHODS)}")
    runs = [_run_of(base, method) for method in METHODS if method in (methods or METHODS)]
    for run in runs:
        build([run], "evaluate")
    return Lineage(list(map(_entry, runs)), runs)


def _run_of(base: Run, method: str) -> Run:
    if method == base.params.method.name:
        return base
    changes = dict(PRESETS.get(method, {}))
    if method == "rcnn":
        changes = PRESETS["modern"] | _AS_SPP | {"proposals.max_boxes": CLASSIC_PROPOSALS}
        if base.params.backbone.name != changes["backbone.name"]:
            changes["warp.size"] = None
    shared = base.params.flat(*_SHARED, "maps")
    changes |= {key: value for key, value in shared.items() if key in keys_of(method)}
    if method == "rcnn" and changes["backbone.precision"] == "int8":
        changes["backbone.precision"] = "auto"
    return replace(base, params=Params().changed(changes))


def _entry(run: Run) -> Entry:
    records = {stage.name: run.record(stage.name) for stage in run.ancestry("evaluate")}
    return Entry(
        run.params.method.name,
        run.result(Scores).map,
        interval(class_mean(resampled_aps(run))),
        _seconds_an_image(run),
        sum(records[stage].seconds for stage in _TRAINING if stage in records),
        sum(record.size for record in records.values()),
    )


def _seconds_an_image(run: Run) -> float:
    """From decoded pixels to detections, with the model that a run would publish."""
    from ..pipeline.detectors.detector import Detector

    build([run], "detect", whole=run.stages)  # Pretrained weights may have left the store.
    model = run.stages["detect"].module.model_of(run)
    detector = Detector(model, run.machine.device, plugins=run.every_plugin)
    images = [sample.read(run.image_folder) for sample in split_of(run).scored[:_TIMED_IMAGES]]
    ends = []
    with limit_threads(run.machine.cores):
        for image in (images[0], *images):  # The first call also warms up.
            detector(image)
            ends.append(time.perf_counter())
    return float(np.median(np.diff(ends)))
