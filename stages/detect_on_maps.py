"""Detect objects in the scored images with the heads that the train stage made."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..cache.image_file import ImageFile
from ..cache.sharding import map_shards
from ..cache.shards import pack_boxes
from ..cache.store import Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.detectors.candidates import Found, Selection
from ..pipeline.detectors.map_heads import MapHeads
from ..pipeline.detectors.model import Model
from ..pipeline.features.spec import MapSpec, Weights
from ..pipeline.features.trunk import Trunk
from ..pipeline.hardware.devices import choose_device, device_name
from ..pipeline.hardware.threads import map_ahead
from ..pipeline.heads.spec import TRUNK, HeadSpec
from .engine.devices import task_device
from .engine.run import Run
from .engine.tasks import device_lock, release_resident, resident, run_tasks, worker_device
from .results.detecting import Gathered, assembled, code_for, published, selection_of
from .results.reading import MapShard, find_maps, image_files, image_marks, read_proposals, split_of
from .results.records import Detected, Maps, Trained

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _StoredNetwork:
    store: Store
    weights: str
    heads: HeadSpec
    maps: MapSpec | None  # if the backbone was trained too
    device: str | None

    def tensors(self) -> dict[str, Weights]:
        """As a model file groups them."""
        arrays = self.store.load(self.weights).arrays
        return {
            "weights": {k.removeprefix(TRUNK): arrays[k] for k in arrays if k.startswith(TRUNK)},
            "heads": {k: arrays[k] for k in arrays if not k.startswith(TRUNK)},
        }

    def load(self) -> tuple[Trunk | None, MapHeads]:
        tensors, device = self.tensors(), self.device or worker_device()
        trunk = self.maps and Trunk(self.maps, tensors["weights"], device, raw=self.heads.has_fc6)
        return trunk, MapHeads(self.heads, tensors["heads"], device)


class _Images(NamedTuple):
    """Stands in for a `MapShard`. A trained backbone's maps are read once, and so not cached."""

    files: list[ImageFile]
    samples: list[Sample]


def build(runs: Sequence[Run]) -> list[Detected]:
    """The runs share their heads and differ only in suppression, so one pass serves them all."""
    machine, scored = runs[0].machine, split_of(runs[0]).scored
    place = machine.scheduler or device_name(choose_device(machine.device))
    log.info("detect: %d images on %s", len(scored), place)
    gathered, regions = _detect(runs, scored)
    results = []
    for run, found in zip(runs, gathered):
        carried, learned = [found.save()], None
        if regions:
            carried.append(learned := f"detect/regions/{run.key('detect')}")
            run.store.save(learned, pack_boxes(list(regions), list(regions.values())))
        results.append(Detected(boxes=carried[0], learned_regions=learned, carried=carried))
    return results


def publish(run: Run) -> dict[str, str | bytes]:
    return published(run, model_of(run))


def model_of(run: Run) -> Model:
    network = _stored(run)
    tensors, spec = network.tensors(), network.maps
    if spec is None:
        maps = run.result(Maps)
        tensors["weights"], spec = run.store.load(maps.weights).arrays, maps.spec
    if network.heads.rpn:  # It may later propose for another workspace.
        tensors["training"] = {"images": image_marks(run, split_of(run).training)}
    return assembled(run, tensors, maps=spec, heads=network.heads)


def _stored(run: Run) -> _StoredNetwork:
    trained = run.result(Trained)
    return _StoredNetwork(run.store, trained.weights, trained.heads, trained.maps, task_device(run))


def _shards(run: Run, samples: list[Sample]) -> Iterable[MapShard | _Images]:
    if "maps" in run.stages:
        return find_maps(run, samples)
    return (_Images(image_files(run, group), group) for group in map_shards(samples))


def _detect(
    runs: Sequence[Run], samples: list[Sample]
) -> tuple[list[Gathered], dict[str, np.ndarray]]:
    """Each run's detections, and the images' learned regions by id."""
    first, stored = runs[0], _stored(runs[0])
    given = read_proposals(first, samples) if "proposals" in first.stages else []
    proposals = {sample.id: boxes for sample, boxes in zip(samples, given)}
    selections = list(map(selection_of, runs))
    tasks = [
        partial(_detect_in, shard, [proposals.get(s.id) for s in shard.samples], stored, selections)
        for shard in _shards(first, samples)
    ]
    gathered, learned = [Gathered(run, samples) for run in runs], {}
    try:
        images = run_tasks(first, code_for(runs), tasks)
        for id, regions, found in first.machine.track(images, len(samples), "detect"):
            if regions is not None:
                learned[id] = regions
            for own, each in zip(gathered, found):
                own.add(id, each)
    finally:
        release_resident()
    return gathered, dict(sorted(learned.items()))


def _detect_in(
    shard: MapShard | _Images,
    proposals: list[np.ndarray | None],
    stored: _StoredNetwork,
    selections: list[Selection],
) -> Iterator[tuple[str, np.ndarray | None, list[Found]]]:
    trunk, heads = resident(stored, stored.load)
    if isinstance(shard, _Images):
        assert trunk
        with device_lock:  # A GPU's memory is reckoned for one task.
            maps = list(trunk.stream(file.read() for file in shard.files))
    else:
        maps = [cells for _, cells in shard.read()]
    jobs = (
        [partial(heads.predict, cells, (sample.width, sample.height), given)]
        for sample, cells, given in zip(shard.samples, maps, proposals)
    )
    for [predicted], sample, given in zip(map_ahead(jobs, heads.device), shard.samples, proposals):
        learned = predicted.plain[1] if predicted.plain and given is None else None
        yield sample.id, learned, [predicted.suppressed(each) for each in selections]
