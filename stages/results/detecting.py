"""What every method's detect stage does with the detections of single images."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from ...cache.code import Code, code_of
from ...cache.store import Artefact
from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Sample
from ...pipeline.datasets.results import coco_results, devkit_files
from ...pipeline.detectors.candidates import DatasetCap, Found, Selection
from ...pipeline.detectors.model import Model
from ...pipeline.detectors.settings import Settings
from ...pipeline.evaluation.threshold import display_threshold
from ...pipeline.evaluation.voc import GroundTruth, Matches
from ...pipeline.features.spec import Weights
from ..engine.run import Run
from .reading import dataset_of, read_detections, split_of
from .records import Proposals

_IMAGES_FOR_THE_THRESHOLD = 100


class Gathered:
    """One run's detections in `samples`, of each kind that `Found` has."""

    def __init__(self, run: Run, samples: Sequence[Sample]) -> None:
        self._run, self.places = run, {sample.id: place for place, sample in enumerate(samples)}
        quota, classes = run.params.detect.mean_per_image * len(samples), dataset_of(run).classes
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


def published(
    run: Run,
    detect: Callable[[list[Sample]], Detections],
    tensors: dict[str, Weights],
    **parts: Any,
) -> dict[str, str | bytes]:
    """The devkit's files, and the model. `parts` are the method's own `Settings`."""
    classes, split = dataset_of(run).classes, split_of(run)
    ids = [sample.id for sample in split.scored]
    files = devkit_files(read_detections(run), ids, classes, split.name)
    outputs: dict[str, str | bytes] = {f"detections/{name}": text for name, text in files.items()}
    outputs["coco_results.json"] = coco_results(read_detections(run), split.scored, dataset_of(run))

    samples = split.training[:: -(-len(split.training) // _IMAGES_FOR_THE_THRESHOLD)]
    threshold = display_threshold(Matches(detect(samples), GroundTruth(samples, classes)))
    if "proposals" in run.stages:
        proposals, max_boxes = run.result(Proposals), run.params.proposals.max_boxes
        parts.update(
            search=proposals.search, max_boxes=max_boxes, shape_prior=proposals.shape_prior
        )
        tensors = tensors | {k: run.store.load(v).arrays for k, v in proposals.tensors.items()}
    settings = asdict(Settings(**vars(selection_of(run)), **parts))
    model = Model(run.params.method.name, classes, threshold, run.key("detect"), settings, tensors)
    return outputs | {"model.safetensors": model.to_bytes()}
