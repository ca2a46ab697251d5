"""What stages read from the shards of earlier ones."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..cache.shards import unpack_boxes, unpack_features
from ..cache.store import Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.network.spec import NetworkSpec, Weights
from ..pipeline.regions import Regions
from .run import Run


def read_proposals(run: Run) -> dict[str, np.ndarray]:
    """Each image's best `proposals.max_boxes`, by id."""
    return {
        id: boxes[: run.params.proposals.max_boxes].copy()
        for name in run.result("proposals").meta["kept"]
        for id, boxes in unpack_boxes(run.store.load(name)).items()
    }


def training_regions(sample: Sample, proposals: np.ndarray) -> np.ndarray:
    return np.vstack([sample.training_boxes, proposals])


def stored_network(run: Run) -> tuple[NetworkSpec, str]:
    """The network, and the name in the store of its weights."""
    meta = run.result("finetune").meta
    return NetworkSpec(**meta["spec"]), meta["shards"][0]


def read_network(run: Run) -> tuple[NetworkSpec, Weights]:
    spec, name = stored_network(run)
    return spec, run.store.load(name).arrays


class FeatureShard(NamedTuple):
    """Where some images' features lie."""

    store: Store
    names: dict[str, str]  # by layer
    images: list[tuple[int, Sample, int]]  # the place in the shard, and `Regions.objects`

    def read(self) -> Iterator[Regions]:
        shards = {layer: self.store.load(name) for layer, name in self.names.items()}
        for index, sample, objects in self.images:
            rows = {layer: unpack_features(shard, index) for layer, shard in shards.items()}
            features = {layer: features for layer, (_, features) in rows.items()}
            yield Regions(sample, next(iter(rows.values()))[0], features, objects)


def feature_shards(
    run: Run, samples: Sequence[Sample], layers: Collection[str]
) -> Iterator[FeatureShard]:
    wanted = {sample.id: sample for sample in samples}
    objects = {sample.id: len(sample.training_boxes) for sample in run.dataset.train}
    for entry in run.result("features").meta["index"]:
        if images := [
            (index, wanted[id], objects.get(id, 0))
            for index, id in enumerate(entry["ids"])
            if id in wanted
        ]:
            yield FeatureShard(run.store, {each: entry["layers"][each] for each in layers}, images)


def read_regions(run: Run, samples: Sequence[Sample], layers: Collection[str]) -> Iterator[Regions]:
    """Stream the cached rows of `samples`, in the dataset's order, holding one shard at a time."""
    for shard in feature_shards(run, samples, layers):
        yield from shard.read()
