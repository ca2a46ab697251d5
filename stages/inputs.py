"""What stages read from the shards of earlier ones."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..cache.shards import unpack_boxes, unpack_features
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


def read_network(run: Run) -> tuple[NetworkSpec, Weights]:
    meta = run.result("finetune").meta
    return NetworkSpec(**meta["spec"]), run.store.load(meta["shards"][0]).arrays


def read_regions(run: Run, samples: Sequence[Sample], layers: Collection[str]) -> Iterator[Regions]:
    """Stream the cached rows of `samples`, in the dataset's order, holding one shard at a time."""
    wanted = {sample.id: sample for sample in samples}
    trained = {sample.id for sample in run.dataset.train}
    for entry in run.result("features").meta["index"]:
        if wanted.keys().isdisjoint(entry["ids"]):
            continue
        shards = {layer: run.store.load(entry["layers"][layer]) for layer in layers}
        for index, id in enumerate(entry["ids"]):
            if sample := wanted.get(id):
                rows = {layer: unpack_features(shard, index) for layer, shard in shards.items()}
                yield Regions(
                    sample,
                    next(iter(rows.values()))[0],
                    {layer: features for layer, (_, features) in rows.items()},
                    len(sample.training_boxes) if id in trained else 0,
                )
