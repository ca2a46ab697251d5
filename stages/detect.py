"""Detect objects in the scored images, with and without box regression."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from ..cache.code import code_of
from ..cache.store import Artefact
from ..pipeline.boxes.detections import Detections
from ..pipeline.datasets.dataset import Sample
from ..pipeline.datasets.results import devkit_files
from ..pipeline.detectors.candidates import DatasetCap
from ..pipeline.detectors.heads import Found, HeadSettings, RegionHeads
from ..pipeline.detectors.model import Model
from ..pipeline.detectors.rcnn import RcnnSettings
from ..pipeline.evaluation.threshold import display_threshold
from ..pipeline.evaluation.voc import GroundTruth, Matches
from ..pipeline.heads.ridge import Regressor
from ..pipeline.heads.scorer import Scorer
from .engine.run import Run
from .engine.tasks import run_tasks
from .results.reading import (
    FeatureShard,
    dataset_of,
    find_features,
    read_detections,
    read_network,
    split_of,
)
from .results.records import Detected, Network, Proposals

_IMAGES_FOR_THE_THRESHOLD = 100
_SHARDS_TO_REPAY_A_PROCESS = 60


class _Job(NamedTuple):
    """One run's part in a task. The scorer and the regressor go by their names in the store."""

    settings: HeadSettings
    scorer: str
    regressor: str
    places: dict[str, int]  # of the run's images, by id


def build(runs: Sequence[Run]) -> list[Detected]:
    """The runs share their features, which are read once for them all."""
    results = []
    for run, found in zip(runs, _detect(runs, [split_of(run).scored for run in runs])):
        arrays = {f"{kind}.{k}": array for kind in found for k, array in vars(found[kind]).items()}
        run.store.save(name := f"detect/boxes/{run.key('detect')}", Artefact(arrays))
        results.append(Detected(boxes=name, carried=[name]))
    return results


def publish(run: Run) -> dict[str, str | bytes]:
    classes, split = dataset_of(run).classes, split_of(run)
    ids = [sample.id for sample in split.scored]
    files = devkit_files(read_detections(run), ids, classes, split.name)
    outputs: dict[str, str | bytes] = {f"detections/{name}": text for name, text in files.items()}
    samples = split.training[:: -(-len(split.training) // _IMAGES_FOR_THE_THRESHOLD)]
    [found] = _detect([run], [samples])
    threshold = display_threshold(Matches(found["regressed"], GroundTruth(samples, classes)))
    return outputs | {"model.safetensors": _model(run, threshold).to_bytes()}


def head_settings(run: Run) -> HeadSettings:
    own, layer = run.params.detect, run.params.features.layer
    return HeadSettings(layer, own.max_per_image, own.nms_iou, own.suppression, own.options)


def _model(run: Run, threshold: float) -> Model:
    """All of the run that a new image needs."""
    proposals, (spec, weights) = run.result(Proposals), read_network(run)
    settings = RcnnSettings(
        **vars(head_settings(run)),
        search=proposals.search,
        max_boxes=run.params.proposals.max_boxes,
        shape_prior=proposals.shape_prior,
        network=spec,
    )
    tensors = {
        "weights": {name: weights[name] for name in run.result(Network).tensors[settings.layer]},
        "scorer": run.store.load(run.name("svm")).arrays,
        "regressor": run.store.load(run.name("regression")).arrays,
    }
    classes = dataset_of(run).classes
    return Model("rcnn", classes, threshold, run.key("detect"), asdict(settings), tensors)


def _detect(runs: Sequence[Run], samples: list[list[Sample]]) -> list[dict[str, Detections]]:
    """Each run's detections in its own `samples`: "plain" and "regressed"."""
    first, layer = runs[0], runs[0].params.features.layer
    places = [{sample.id: place for place, sample in enumerate(own)} for own in samples]
    every = {sample.id: sample for own in samples for sample in own}
    tasks = []
    for shard in find_features(first, list(every.values()), {"pool5", layer}):
        ids = [sample.id for _, sample, _ in shard.images]
        jobs = [
            _Job(
                head_settings(run),
                run.name("svm"),
                run.name("regression"),
                {id: own[id] for id in ids if id in own},
            )
            for run, own in zip(runs, places)
        ]
        tasks.append(partial(_detect_in, shard, layer, jobs))

    caps = [
        {
            kind: DatasetCap(
                len(dataset_of(run).classes), run.params.detect.mean_per_image * len(own)
            )
            for kind in Found._fields
        }
        for run, own in zip(runs, samples)
    ]
    entries = dict.fromkeys(entry for run in runs for entry in run.code("detect").entries)
    code = code_of(*entries, folders=first.folders)
    images = run_tasks(first, code, tasks, processes=len(tasks) // _SHARDS_TO_REPAY_A_PROCESS)
    for job, place, found in chain.from_iterable(first.machine.track(images, len(every), "detect")):
        for cap, survivors in zip(caps[job].values(), found):
            cap.add(place, survivors)
    return [{kind: cap.detections() for kind, cap in own.items()} for own in caps]


def _detect_in(
    shard: FeatureShard, layer: str, jobs: list[_Job]
) -> Iterator[list[tuple[int, int, Found]]]:
    """For each image, what each job that has it finds, after the job's and the image's place."""
    load = cache(shard.store.load)
    heads = [
        RegionHeads(
            job.settings, Scorer(**load(job.scorer).arrays), Regressor(**load(job.regressor).arrays)
        )
        for job in jobs
    ]
    for regions in shard.read():
        sample, boxes, features, _ = regions.proposals_only()
        values, scores, found = features[layer].decode(), {}, []
        for index, (job, head) in enumerate(zip(jobs, heads)):
            if sample.id in job.places:
                if job.scorer not in scores:  # Variants often share one.
                    scores[job.scorer] = head.scorer(values)
                own = head(boxes, features, (sample.width, sample.height), scores[job.scorer])
                found.append((index, job.places[sample.id], own))
        yield found
