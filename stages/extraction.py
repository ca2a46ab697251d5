"""Filling one shard of features: the task that the features stage hands to its workers."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..cache.shards import pack_features, packed_size, unpack_features
from ..cache.store import Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.network.spec import NetworkSpec
from .tasks import alone, own_device

if TYPE_CHECKING:
    from ..pipeline.network.extractor import Extractor

_loaded: dict["Network", "Extractor"] = {}
_loading = threading.Lock()


class Shard(NamedTuple):
    samples: list[Sample]
    boxes: list[np.ndarray]
    names: dict[str, str]  # by layer


class Filled(NamedTuple):
    """One image's share of a shard."""

    regions: int
    size: float  # in bytes


@dataclass(frozen=True)
class Network:
    """A network by its name in the store. Each process keeps the last that it loaded."""

    store: Store
    spec: NetworkSpec
    weights: str
    layers: tuple[str, ...]
    device: str | None

    def extractor(self) -> "Extractor":
        from ..pipeline.network.extractor import Extractor

        with _loading:
            if self not in _loaded:
                _loaded.clear()
                weights = self.store.load(self.weights).arrays
                device = self.device or own_device()
                _loaded[self] = Extractor(self.spec, weights, self.layers, device)
            return _loaded[self]


def release_network() -> None:
    with _loading:
        _loaded.clear()


def fill(network: Network, shard: Shard, folder: Path) -> Iterator[Filled]:
    """Compute and save what a shard lacks."""
    store, extractor = network.store, network.extractor()
    missing = {layer: name for layer, name in shard.names.items() if not store.has(name)}
    if missing.keys() <= set(extractor.backbone.derived):
        cached = store.load(shard.names["pool5"])
        pool5 = (unpack_features(cached, index)[1] for index in range(len(shard.samples)))
        images = extractor.from_pool5(pool5)
    else:
        images = extractor.stream((each.read(folder) for each in shard.samples), shard.boxes)
    if extractor.device.type != "cpu":
        with alone:  # A GPU's memory is reckoned for one task.
            images = list(images)
    found = []
    for features, boxes in zip(images, shard.boxes, strict=True):
        found.append(features)
        yield Filled(len(boxes), sum(packed_size(features[layer]) for layer in missing))
    ids = [sample.id for sample in shard.samples]
    for layer, name in missing.items():
        store.save(name, pack_features(ids, shard.boxes, [each[layer] for each in found]))
