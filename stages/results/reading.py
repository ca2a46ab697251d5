"""Reading what earlier stages made."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...cache.image_file import ImageFile
from ...cache.sharding import TYPICAL_PROPOSALS
from ...cache.shards import unpack_boxes, unpack_features, unpack_maps
from ...cache.store import Artefact, Store
from ...pipeline.boxes.detections import Detections
from ...pipeline.datasets.dataset import Dataset, Metric, Sample
from ...pipeline.datasets.held_out import held_out_for_calibration, held_out_of_finetuning
from ...pipeline.errors import RcnnError
from ...pipeline.features.maps import FeatureMap
from ...pipeline.features.pooled import PooledFeatures
from ...pipeline.features.regions import Regions
from ...pipeline.features.spec import NetworkSpec, Weights
from ..engine.run import Run
from .records import Detected, FeatureIndex, Maps, Network, Prepared, Proposals


class Split(NamedTuple):
    """What `evaluate.split` makes of the dataset."""

    name: str
    training: list[Sample]  # for the SVMs and regressors: never the images to be scored
    scored: list[Sample]


def dataset_of(run: Run) -> Dataset:
    key = "dataset", run.key("prepare")
    return run.remembered(key, lambda: Dataset.from_json(run.result(Prepared).dataset))


def split_of(run: Run) -> Split:
    dataset = dataset_of(run)
    if run.params.evaluate.split == "test":
        return Split(dataset.test_split, dataset.train, dataset.test)
    if run.params.evaluate.split == "calibration":
        return _calibration_split(run)
    if not dataset.validation:
        raise RcnnError(f"{dataset.train_split} has too few images to spare any for validation")
    scored = set(dataset.validation_ids)
    return Split("val", [s for s in dataset.train if s.id not in scored], dataset.validation)


def _calibration_split(run: Run) -> Split:
    """A whole network costs too much to fine-tune twice, but has held some images out anyway."""
    dataset = dataset_of(run)
    if tunes_whole_network(run):
        ids = set(held_out_of_finetuning([sample.id for sample in dataset.train]))
    else:
        ids = set(held_out_for_calibration(dataset))
    training = [sample for sample in dataset.train if sample.id not in ids]
    return Split("calibration", training, [s for s in dataset.train if s.id in ids])


def tunes_whole_network(run: Run) -> bool:
    own = run.params.finetune
    return "finetune" in run.stages and own.iterations > 0 and own.scope == "network"


def metric_of(run: Run) -> Metric:
    chosen = run.params.evaluate.metric
    return dataset_of(run).metric if chosen == "auto" else chosen


def image_files(run: Run, samples: Iterable[Sample]) -> list[ImageFile]:
    files = run.snapshot("data.path")
    return [
        ImageFile(s.id, files.digests[s.file], s.upright, files.folder / s.file) for s in samples
    ]


def image_marks(run: Run, samples: Iterable[Sample]) -> np.ndarray:
    """64 bits of each file's digest, by which a model can say what it was trained on."""
    return np.array([int(str(each.digest)[:16], 16) for each in image_files(run, samples)], "u8")


def is_for_training(run: Run, sample: Sample) -> bool:
    key = "training ids", run.key("prepare")
    return sample.id in run.remembered(key, lambda: {each.id for each in dataset_of(run).train})


def budget_of(run: Run, sample: Sample) -> int | None:
    """How many proposals an image keeps. A validation image counts as a training image."""
    own = run.params.proposals
    if own.max_train_boxes and is_for_training(run, sample):
        return own.max_train_boxes
    return own.max_boxes


def most_regions(run: Run, samples: Iterable[Sample]) -> int:
    """About how many they have, without reading their proposals."""
    return sum(budget_of(run, sample) or TYPICAL_PROPOSALS for sample in samples)


class StoredBoxes(NamedTuple):
    """Where some images' boxes lie. A large dataset's are too many to hold at once."""

    store: Store
    images: list[tuple[Sample, str, int | None]]  # with its shard and its budget
    with_objects: bool

    def read(self) -> Iterator[np.ndarray]:
        unpacked = lru_cache(1)(lambda name: unpack_boxes(self.store.load(name)))
        for sample, name, budget in self.images:
            proposals = unpacked(name)[sample.id][:budget].copy()
            yield training_regions(sample, proposals) if self.with_objects else proposals


def find_boxes(run: Run, samples: Iterable[Sample], *, with_objects: bool = False) -> StoredBoxes:
    """Each image's proposals, or `with_objects` its `training_regions`."""
    kept = run.result(Proposals).kept
    # Learned proposals that are rebuilt on another device get other names under the same key.
    key = "shards of boxes", run.key("proposals"), next(iter(kept))
    shards = run.remembered(key, lambda: {id: name for name in kept for id in kept[name]})
    images = [(sample, shards[sample.id], budget_of(run, sample)) for sample in samples]
    return StoredBoxes(run.store, images, with_objects)


def read_proposals(run: Run, samples: Iterable[Sample]) -> list[np.ndarray]:
    return list(find_boxes(run, samples).read())


def training_regions(sample: Sample, proposals: np.ndarray) -> np.ndarray:
    return np.vstack([sample.gt_boxes, proposals])


def read_network(run: Run) -> tuple[NetworkSpec, Weights]:
    network = run.result(Network)
    return network.spec, run.store.load(network.weights).arrays


class FeatureShard(NamedTuple):
    """Where some images' features lie."""

    store: Store
    names: dict[str, str]  # by layer
    images: list[tuple[int, Sample, int]]  # the place in the shard, and `Regions.objects`

    @property
    def samples(self) -> list[Sample]:
        return [sample for _, sample, _ in self.images]

    def read(self) -> Iterator[Regions]:
        shards = {layer: self.store.load(name) for layer, name in self.names.items()}
        for index, sample, objects in self.images:
            rows = {layer: unpack_features(shard, index) for layer, shard in shards.items()}
            features = {layer: features for layer, (_, features) in rows.items()}
            yield Regions(sample, next(iter(rows.values()))[0], features, objects)


class MapShard(NamedTuple):
    """Where some images' maps lie."""

    store: Store
    name: str
    samples: list[Sample]

    def read(self) -> Iterator[tuple[Sample, FeatureMap]]:
        maps = unpack_maps(self.store.load(self.name))
        return ((sample, maps[sample.id]) for sample in self.samples)


class PooledShard(NamedTuple):
    """Stands in for a `FeatureShard`, where features are pooled from maps."""

    maps: MapShard
    regions: list[tuple[np.ndarray, int]]  # each image's boxes, and `Regions.objects`

    @property
    def store(self) -> Store:
        return self.maps.store

    @property
    def samples(self) -> list[Sample]:
        return self.maps.samples

    def read(self) -> Iterator[Regions]:
        for (sample, cells), (boxes, objects) in zip(self.maps.read(), self.regions):
            pooled = PooledFeatures(cells, boxes, (sample.width, sample.height))
            yield Regions(sample, boxes, {"pool5": pooled}, objects)


def find_maps(run: Run, samples: Sequence[Sample]) -> Iterator[MapShard]:
    wanted = {sample.id: sample for sample in samples}
    for name, ids in run.result(Maps).index.items():
        if own := [wanted[id] for id in ids if id in wanted]:
            yield MapShard(run.store, name, own)


def layer_of(run: Run) -> str:
    """What the SVMs read."""
    return run.params.features.layer if "features" in run.stages else "pool5"


def find_features(
    run: Run, samples: Sequence[Sample], layers: Collection[str]
) -> Iterator[FeatureShard | PooledShard]:
    return _cached(run, samples, layers) if "features" in run.stages else _pooled(run, samples)


def _pooled(run: Run, samples: Sequence[Sample]) -> Iterator[PooledShard]:
    for shard in find_maps(run, samples):
        regions = [
            (training_regions(each, own), len(each.gt_boxes))
            if is_for_training(run, each)
            else (own, 0)
            for each, own in zip(shard.samples, read_proposals(run, shard.samples))
        ]
        yield PooledShard(shard, regions)


def _cached(run: Run, samples: Sequence[Sample], layers: Collection[str]) -> Iterator[FeatureShard]:
    wanted = {sample.id: sample for sample in samples}
    objects = {sample.id: len(sample.gt_boxes) for sample in dataset_of(run).train}
    for entry in run.result(FeatureIndex).index:
        if images := [
            (index, wanted[id], objects.get(id, 0))
            for index, id in enumerate(entry.ids)
            if id in wanted
        ]:
            yield FeatureShard(run.store, {each: entry.layers[each] for each in layers}, images)


def read_regions(run: Run, samples: Sequence[Sample], layers: Collection[str]) -> Iterator[Regions]:
    """Stream the cached rows of `samples`, in the dataset's order, holding one shard at a time."""
    for shard in find_features(run, samples, layers):
        yield from shard.read()


def read_scored_regions(run: Run) -> list[np.ndarray] | None:
    """The regions of each scored image: proposed, learned, or none for a one-stage method."""
    detected, scored = run.result(Detected), split_of(run).scored
    if "proposals" in run.stages:
        return read_proposals(run, scored)
    if not detected.learned_regions:
        return None
    regions = unpack_boxes(run.store.load(detected.learned_regions))
    return [regions[sample.id] for sample in scored]


def read_detections(run: Run, kind: str = "regressed") -> Detections:
    """The scored images' detections: "regressed", or "plain" for the proposals' own boxes."""
    detected = run.result(Detected)
    key = detected.boxes, *detected.networks.values()
    return stored_detections(run.remembered(key, lambda: run.store.load(detected.boxes)), kind)


def stored_detections(boxes: Artefact, kind: str = "regressed") -> Detections:
    return Detections(*(boxes.arrays[f"{kind}.{name}"] for name in Detections.__dataclass_fields__))
