"""What every method's detect stage does with the detections of single images."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ...cache.code import Code, code_of
from ...cache.store import Artefact
from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Sample
from ...pipeline.datasets.results import coco_results, devkit_files
from ...pipeline.detectors.candidates import DatasetCap, Found, Selection
from ...pipeline.detectors.model import Model
from ...pipeline.detectors.settings import Settings
from ...pipeline.features.spec import Weights
from ..engine.run import Run
from .calibrating import calibrated, rough_threshold
from .reading import dataset_of, read_detections, split_of
from .records import Proposals

_OBJECTS_UNDER_THE_PLAIN_CAP = 4  # of one class, an image. VOC has at most 1.1.


class Gathered:
    """One run's detections in `samples`, of each kind that `Found` has."""

    def __init__(self, run: Run, samples: Sequence[Sample]) -> None:
        self._run, self.places = run, {sample.id: place for place, sample in enumerate(samples)}
        quota, classes = _mean_per_image(run) * len(samples), dataset_of(run).classes
        self._caps = {kind: DatasetCap(len(classes), quota) for kind in Found._fields}

    def add(self, id: str, found: Found) -> None:
        for cap, survivors in zip(self._caps.values(), found):
            cap.add(self.places[id], survivors)

    def detections(self, kind: str = "regressed") -> Detections:
        return self._caps[kind].detections()

    def save(self) -> str:
        """Returns their name in the store."""
        arrays = {
            f"{kind}.{field}": array
            for kind in self._caps
            for field, array in vars(self.detections(kind)).items()
        }
        self._run.store.save(name := f"detect/boxes/{self._run.key('detect')}", Artefact(arrays))
        return name


def _mean_per_image(run: Run) -> int:
    """The cap counts an object's many candidates, so where a class is crowded it must grow."""
    training, own = dataset_of(run).train, run.params.detect
    commonest = np.bincount(np.concatenate([each.gt_labels for each in training])).max()
    grown = round(own.mean_per_image * commonest / len(training) / _OBJECTS_UNDER_THE_PLAIN_CAP)
    return max(own.mean_per_image, min(grown, own.max_per_image))


def selection_of(run: Run) -> Selection:
    own = run.params.detect
    return Selection(
        max_per_image=own.max_per_image,
        nms_iou=own.nms_iou,
        suppression=own.suppression,
        suppression_options=own.options,
    )


def code_for(runs: Sequence[Run]) -> Code:
    """What a worker runs for them all, each one's plug-in included."""
    entries = dict.fromkeys(entry for run in runs for entry in run.code("detect").entries)
    return code_of(*entries, folders=runs[0].folders)


def assembled(run: Run, tensors: dict[str, Weights], **parts: Any) -> Model:
    """The model, not yet calibrated. `parts` are the method's own `Settings`."""
    if "proposals" in run.stages:
        proposals, max_boxes = run.result(Proposals), run.params.proposals.max_boxes
        parts.update(
            search=proposals.search, max_boxes=max_boxes, shape_prior=proposals.shape_prior
        )
        tensors = tensors | {k: run.store.load(v).arrays for k, v in proposals.tensors.items()}
    settings = asdict(Settings(**vars(selection_of(run)), **parts))
    kind, classes = run.params.method.name, dataset_of(run).classes
    return Model(kind, classes, rough_threshold(run), run.key("detect"), settings, tensors)


def published(run: Run, model: Model) -> dict[str, str | bytes]:
    """The detections, as the devkit and as COCO have them, and the model."""
    split, detections = split_of(run), read_detections(run)
    ids = [sample.id for sample in split.scored]
    files = devkit_files(detections, ids, model.classes, split.name)
    return {
        **{f"detections/{name}": text for name, text in files.items()},
        "coco_results.json": coco_results(detections, split.scored, dataset_of(run)),
        "model.safetensors": calibrated(model, run).to_bytes(),
    }
