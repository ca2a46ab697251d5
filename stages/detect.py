"""Detect objects in the scored images with the SVMs, with and without box regression."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from ..pipeline.detectors.candidates import Found, Selection
from ..pipeline.detectors.linear_heads import LinearHeads, detect_together
from ..pipeline.detectors.model import Model
from ..pipeline.heads.ridge import Regressor
from ..pipeline.heads.scorer import Scorer
from .engine.devices import scoring_device
from .engine.run import Run
from .engine.tasks import run_tasks
from .results.detecting import Gathered, assembled, code_for, published, selection_of
from .results.reading import (
    FeatureShard,
    PooledShard,
    find_features,
    layer_of,
    most_regions,
    split_of,
)
from .results.records import Detected, Maps, Network

_SHARDS_TO_REPAY_A_PROCESS = 60
_PROCESSES_A_GPU = 4  # Each takes some of its memory.


class _Job(NamedTuple):
    """One run's part in a task. The scorer and the regressor go by their names in the store."""

    selection: Selection
    scorer: str
    regressor: str
    ids: Collection[str]


def build(runs: Sequence[Run]) -> list[Detected]:
    """The runs share their features, which are read once for them all."""
    names = [found.save() for found in _detect(runs)]
    return [Detected(boxes=name, carried=[name]) for name in names]


def publish(run: Run) -> dict[str, str | bytes]:
    return published(run, model_of(run))


def model_of(run: Run) -> Model:
    load, layer = run.store.load, layer_of(run)
    if "maps" in run.stages:
        maps = run.result(Maps)
        weights, parts = load(maps.weights).arrays, {"maps": maps.spec}
    else:
        network = run.result(Network)
        weights, parts = load(network.weights).arrays, {"network": network.spec}
        weights = {name: weights[name] for name in network.tensors[layer]}
    tensors = {
        "weights": weights,
        "scorer": load(run.name("svm")).arrays,
        "regressor": load(run.name("regression")).arrays,
    }
    return assembled(run, tensors, layer=layer, **parts)


def _detect(runs: Sequence[Run]) -> list[Gathered]:
    """Each run's detections in its own scored images."""
    samples = [split_of(run).scored for run in runs]
    first, layer = runs[0], layer_of(runs[0])
    gathered = list(map(Gathered, runs, samples))
    every = {sample.id: sample for own in samples for sample in own}
    regions, tasks = most_regions(first, every.values()), []
    # A cluster's tasks are spread over its cores, which are many more than its GPUs.
    device = "cpu" if first.machine.cluster else scoring_device(first, "detect", regions)
    for shard in find_features(first, list(every.values()), {"pool5", layer}):
        ids = {sample.id for sample in shard.samples}
        jobs = [
            _Job(
                selection_of(run), run.name("svm"), run.name("regression"), own.places.keys() & ids
            )
            for run, own in zip(runs, gathered)
        ]
        tasks.append(partial(_detect_in, shard, layer, jobs, device))

    processes = len(tasks) // _SHARDS_TO_REPAY_A_PROCESS
    if device != "cpu":
        processes = min(processes, _PROCESSES_A_GPU)
    images = run_tasks(first, code_for(runs), tasks, processes=processes)
    for job, id, found in chain.from_iterable(first.machine.track(images, len(every), "detect")):
        gathered[job].add(id, found)
    return gathered


def _detect_in(
    shard: FeatureShard | PooledShard, layer: str, jobs: list[_Job], device: str
) -> Iterator[list[tuple[int, str, Found]]]:
    """For each image, what each job that has it finds, after the job's place and the image's id."""
    scorer = cache(lambda name: Scorer(**shard.store.load(name).arrays))
    regressor = cache(lambda name: Regressor(**shard.store.load(name).arrays))
    heads = [
        LinearHeads(j.selection, layer, scorer(j.scorer), regressor(j.regressor)) for j in jobs
    ]
    for regions in shard.read():
        sample, boxes, features, _ = regions.proposals_only()
        present = {index: heads[index] for index, job in enumerate(jobs) if sample.id in job.ids}
        size = sample.width, sample.height
        found = detect_together([*present.values()], boxes, features, size, device)
        yield [(index, sample.id, own) for index, own in zip(present, found)]
