"""Detect objects in the scored images with heads that were trained on maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..cache.shards import pack_boxes
from ..cache.store import Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.detectors.candidates import Found, Selection
from ..pipeline.detectors.map_heads import MapHeads
from ..pipeline.hardware.threads import map_ahead
from ..pipeline.heads.spec import HeadSpec
from .engine.devices import task_device
from .engine.run import Run
from .engine.tasks import release_resident, resident, run_tasks, worker_device
from .results.detecting import Gathered, code_for, published, selection_of
from .results.reading import MapShard, find_maps, read_proposals, split_of
from .results.records import Detected, Maps, Trained


@dataclass(frozen=True)
class _StoredHeads:
    store: Store
    spec: HeadSpec
    weights: str
    device: str | None

    def load(self) -> MapHeads:
        weights = self.store.load(self.weights).arrays
        return MapHeads(self.spec, weights, self.device or worker_device())


def build(runs: Sequence[Run]) -> list[Detected]:
    """The runs share their heads and differ only in suppression, so one pass serves them all."""
    gathered, regions = _detect(runs, split_of(runs[0]).scored)
    results = []
    for run, found in zip(runs, gathered):
        carried, learned = [found.save()], None
        if regions:
            carried.append(learned := f"detect/regions/{run.key('detect')}")
            run.store.save(learned, pack_boxes(list(regions), list(regions.values())))
        results.append(Detected(boxes=carried[0], learned_regions=learned, carried=carried))
    return results


def publish(run: Run) -> dict[str, str | bytes]:
    maps, trained, load = run.result(Maps), run.result(Trained), run.store.load
    return published(
        run,
        lambda samples: _detect([run], samples)[0][0].detections(),
        {"weights": load(maps.weights).arrays, "heads": load(trained.weights).arrays},
        maps=maps.spec,
        heads=trained.heads,
    )


def _detect(
    runs: Sequence[Run], samples: list[Sample]
) -> tuple[list[Gathered], dict[str, np.ndarray]]:
    """Each run's detections, and the images' learned regions by id."""
    first, trained = runs[0], runs[0].result(Trained)
    heads = _StoredHeads(first.store, trained.heads, trained.weights, task_device(first))
    proposals = read_proposals(first) if "proposals" in first.stages else {}
    selections = list(map(selection_of, runs))
    tasks = [
        partial(_detect_in, shard, [proposals.get(s.id) for s in shard.samples], heads, selections)
        for shard in find_maps(first, samples)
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
    shard: MapShard,
    proposals: list[np.ndarray | None],
    stored: _StoredHeads,
    selections: list[Selection],
) -> Iterator[tuple[str, np.ndarray | None, list[Found]]]:
    heads = resident(stored, stored.load)
    jobs = (
        [partial(heads.predict, cells, (sample.width, sample.height), given)]
        for (sample, cells), given in zip(shard.read(), proposals)
    )
    for [predicted], sample, given in zip(map_ahead(jobs, heads.device), shard.samples, proposals):
        learned = predicted.plain[1] if predicted.plain and given is None else None
        yield sample.id, learned, [predicted.suppressed(each) for each in selections]
