"""Detect objects in the scored images, with and without box regression."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample
from ..pipeline.datasets.results import devkit_files
from ..pipeline.detections import Candidates, DatasetCap, Detections
from ..pipeline.regression import Regressor
from ..pipeline.scorer import Scorer
from ..pipeline.scoring.matching import Matches, Truth
from ..pipeline.scoring.threshold import display_threshold
from .export import trained_model
from .inputs import FeatureShard, feature_shards
from .run import Run
from .tasks import carry_out

_IMAGES_FOR_THE_THRESHOLD = 100
_SHARDS_TO_REPAY_A_PROCESS = 60
_KINDS = "plain", "regressed"


def build(runs: Sequence[Run]) -> list[Artefact]:
    """The runs share their features, which are read once for them all."""
    results = []
    for run, found in zip(runs, _detect(runs, [run.scored_samples for run in runs])):
        arrays = {f"{kind}.{k}": array for kind in found for k, array in vars(found[kind]).items()}
        # They lie apart from the result, which every command reads, even one with nothing to do.
        name = f"detect/boxes/{run.key('detect')}"
        run.store.save(name, Artefact(arrays))
        results.append(Artefact(meta={"shards": [name]}))
    return results


def publish(run: Run) -> dict[str, str | bytes]:
    ids = [sample.id for sample in run.scored_samples]
    files = devkit_files(read_detections(run), ids, run.dataset.classes, run.scored_split)
    outputs: dict[str, str | bytes] = {f"detections/{name}": text for name, text in files.items()}
    samples = run.training_samples[:: -(-len(run.training_samples) // _IMAGES_FOR_THE_THRESHOLD)]
    [found] = _detect([run], [samples])
    threshold = display_threshold(Matches(found["regressed"], Truth(samples, run.dataset.classes)))
    return outputs | {"model.safetensors": trained_model(run, threshold).to_bytes()}


def read_detections(run: Run, kind: str = "regressed") -> Detections:
    """The scored images' detections: "regressed", or "plain" for the proposals' own boxes."""
    [name] = run.result("detect").meta["shards"]
    arrays = run.remembered(name, lambda: run.store.load(name)).arrays
    return Detections(*(arrays[f"{kind}.{field}"] for field in Detections.__dataclass_fields__))


def scored_truth(run: Run) -> Truth:
    return Truth(run.scored_samples, run.dataset.classes)


class _Job(NamedTuple):
    """One run's part in a task. The scorer and the regressor go by their names in the store."""

    scorer: str
    regressor: str
    max_per_image: int
    nms_iou: float
    places: dict[str, int]  # of the run's images, by id


class _Found(NamedTuple):
    """What one job finds in one image."""

    job: int
    place: int
    candidate_scores: np.ndarray
    detections: dict[str, Detections]  # by kind


def _detect(runs: Sequence[Run], samples: list[list[Sample]]) -> list[dict[str, Detections]]:
    """Each run's detections in its own `samples`."""
    first, layer = runs[0], runs[0].params.features.layer
    places = [{sample.id: place for place, sample in enumerate(own)} for own in samples]
    every = {sample.id: sample for own in samples for sample in own}
    tasks = []
    for shard in feature_shards(first, list(every.values()), {"pool5", layer}):
        ids = [sample.id for _, sample, _ in shard.images]
        jobs = [
            _Job(
                run.name("svm"),
                run.name("regression"),
                run.params.detect.max_per_image,
                run.params.detect.nms_iou,
                {id: own[id] for id in ids if id in own},
            )
            for run, own in zip(runs, places)
        ]
        tasks.append(partial(_detect_in, shard, layer, jobs))

    caps = [
        DatasetCap(len(run.dataset.classes), run.params.detect.mean_per_image * len(own))
        for run, own in zip(runs, samples)
    ]
    parts: list[dict[int, dict[str, Detections]]] = [{} for _ in runs]
    images = carry_out(first, tasks, processes=len(tasks) // _SHARDS_TO_REPAY_A_PROCESS)
    for found in chain.from_iterable(first.machine.track(images, len(every), "detect")):
        caps[found.job].observe(found.candidate_scores)
        parts[found.job][found.place] = found.detections
    return [
        {kind: cap.apply(Detections.join([own[i][kind] for i in sorted(own)])) for kind in _KINDS}
        for cap, own in zip(caps, parts)
    ]


def _detect_in(shard: FeatureShard, layer: str, jobs: list[_Job]) -> Iterator[list[_Found]]:
    load = cache(shard.store.load)
    for regions in shard.read():
        sample, boxes, features, _ = regions.proposals_only()
        values, scores, found = features[layer].decode(), {}, []
        for index, job in enumerate(jobs):
            if (place := job.places.get(sample.id)) is None:
                continue
            if job.scorer not in scores:  # Variants often share one.
                scores[job.scorer] = Scorer(**load(job.scorer).arrays)(values)
            candidates = Candidates(scores[job.scorer], boxes, job.max_per_image)
            regressor = Regressor(**load(job.regressor).arrays)
            moved = candidates.regressed(regressor, features["pool5"], sample.width, sample.height)
            detections = {
                kind: candidates.suppressed(own, job.nms_iou, place)
                for kind, own in zip(_KINDS, (candidates.boxes, moved))
            }
            found.append(_Found(index, place, candidates.scores, detections))
        yield found
