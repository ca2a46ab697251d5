"""The successors' pass over whole images beside plain float32: its speed, and its cost in mAP."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Sample
from ...pipeline.detectors.map_heads import MapHeads
from ...pipeline.features.maps import FeatureMap
from ...pipeline.features.quantised import Features
from ...pipeline.features.trunk import Trunk, TrunkLayers
from ...pipeline.hardware.devices import true_float32
from ...stages.engine.run import Run
from ...stages.engine.workspace import Workspace
from ...stages.results.detecting import Gathered, selection_of
from ...stages.results.reading import read_proposals, split_of
from ...stages.results.records import Maps, Trained
from .inputs import finished, sizes
from .paired import compared
from .timing import TURNS, Result, Turns

_MOST_TIMED_IMAGES = 16
_BASELINE = "the backbone as its library has it, in float32"


def trunk(workspace: Workspace, images: int) -> Iterator[Result]:
    run = finished(workspace, "maps", "train")
    maps, samples = run.result(Maps), split_of(run).scored[:images]
    weights = run.store.load(maps.weights).arrays
    ours = Trunk(maps.spec, weights, run.machine.device)
    layers = TrunkLayers(maps.spec, weights).to(ours.device)

    def plain(pictures: Iterable[np.ndarray]) -> Iterator[FeatureMap]:
        for picture in pictures:
            with torch.inference_mode(), true_float32():
                cells = layers(layers.resized(picture).to(ours.device))
            values = cells.flatten(0, 1).numpy(force=True)
            unscaled = np.ones(len(values), np.float32), np.zeros(len(values), np.float32)
            yield FeatureMap(Features(values, *unscaled), *cells.shape[:2])

    def read(samples: list[Sample]) -> Iterator[np.ndarray]:
        return (sample.read(run.image_folder) for sample in samples)

    def as_we_do(pictures: list[np.ndarray]) -> list[FeatureMap]:
        """A `Detector` has one image for all the cores, and the stage a core for each image."""
        return [ours(pictures[0])] if len(pictures) == 1 else list(ours.stream(pictures))

    contenders = as_we_do, (lambda pictures: list(plain(pictures)))
    for count in sizes(min(len(samples), _MOST_TIMED_IMAGES)):
        Turns([pictures := list(read(samples[:count]))], *contenders)  # Warming up is not timed.
        yield Turns([pictures] * TURNS, *contenders).result(
            f"trunk, {count} images at {maps.spec.size} px in {ours.precision}", _BASELINE
        )
    found = [_detections(run, samples, each(read(samples))) for each in (ours.stream, plain)]
    work = f"trunk, the same heads on {len(samples)} images in {ours.precision}"
    yield compared(run, samples, found, work, _BASELINE)


def _detections(run: Run, samples: list[Sample], maps: Iterable[FeatureMap]) -> Detections:
    trained, gathered = run.result(Trained), Gathered(run, samples)
    heads = MapHeads(trained.heads, run.store.load(trained.weights).arrays, run.machine.device)
    proposals = read_proposals(run, samples) if "proposals" in run.stages else [None] * len(samples)
    tracked = run.machine.track(maps, len(samples), "trunk")
    for sample, cells, given in zip(samples, tracked, proposals):
        found = heads.predict(cells, (sample.width, sample.height), given)
        gathered.add(sample.id, found.suppressed(selection_of(run)))
    return gathered.detections()
