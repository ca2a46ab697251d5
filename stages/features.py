"""Send every region through the network, and cache the layers that later stages read."""

import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.shards import into_shards, pack_features, packed_size, unpack_features
from ..cache.store import Artefact, Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.features import Features
from .estimates import check_disk
from .inputs import read_network, read_proposals, training_regions
from .previews import contact_sheet
from .run import Run

if TYPE_CHECKING:
    from ..pipeline.network.extractor import Extractor

_REGIONS_A_SHARD = 4096
_MOST_IMAGES_A_SHARD = 32
_TYPICAL_PROPOSALS = 2000

log = logging.getLogger(__name__)


class Shard(NamedTuple):
    samples: list[Sample]
    boxes: list[np.ndarray]
    names: dict[str, str]  # by layer


def build(runs: Sequence[Run]) -> list[Artefact]:
    """The runs share a network and differ in their layer, so one pass serves them all."""
    run = runs[0]
    layers = sorted({layer for each in runs for layer in _layers(each)})
    shards = _plan(run, layers)
    missing = [shard for shard in shards if not all(map(run.store.has, shard.names.values()))]
    if missing:
        run.plan("features", (name for shard in shards for name in shard.names.values()))
        _extract(run, missing, layers)

    results = []
    for each in runs:
        names = [{layer: shard.names[layer] for layer in _layers(each)} for shard in shards]
        ids = [[sample.id for sample in shard.samples] for shard in shards]
        meta = {
            "shards": [name for by_layer in names for name in by_layer.values()],
            "index": [{"ids": i, "layers": by_layer} for i, by_layer in zip(ids, names)],
            "regions": _regions(shards),
        }
        results.append(Artefact(meta=meta))
    return results


def publish(run: Run) -> dict[str, bytes]:
    return {"warps.jpg": contact_sheet(run)}


def _layers(run: Run) -> list[str]:
    """A layer that cannot be had from pool5 later is cached now, whichever is asked for."""
    network = run.result("finetune").meta
    direct = network["tensors"].keys() - set(network["derived"])
    return sorted({*direct, run.params.features.layer})


def _plan(run: Run, layers: list[str]) -> list[Shard]:
    proposals = read_proposals(run)
    network = run.result("finetune").meta
    code = run.code_of("pipeline/network/extractor.py", "cache/shards.py")
    recipe = code, network["spec"], network["digest"]
    an_image = run.params.proposals.max_boxes or _TYPICAL_PROPOSALS
    typical = min(max(1, _REGIONS_A_SHARD // an_image), _MOST_IMAGES_A_SHARD)

    shards = []
    for split, with_truth in ((run.dataset.train, True), (run.dataset.test, False)):
        for samples in into_shards(split, typical):
            boxes = [proposals[sample.id] for sample in samples]
            if with_truth:
                boxes = list(map(training_regions, samples, boxes))
            key = fingerprint(recipe, list(map(run.image_identity, samples)), boxes)
            names = {layer: f"features/{layer}/{key}" for layer in layers}
            shards.append(Shard(samples, boxes, names))
    return shards


def _extract(run: Run, shards: list[Shard], layers: list[str]) -> None:
    from ..pipeline.network.extractor import Extractor  # Only now is torch worth importing.

    extractor = Extractor(*read_network(run), layers, run.machine.device)
    total = _regions(shards)
    log.info("features: %d regions on %s in %s", total, extractor.device, extractor.dtype)
    images = (
        each for shard in shards for each in _fill(extractor, shard, run.store, run.image_folder)
    )
    count, last = sum(len(shard.samples) for shard in shards), time.perf_counter()
    for index, features in enumerate(run.machine.track(images, count, "features")):
        if index == 1:  # The first image also warms the device up.
            scale = total / len(next(iter(features.values())))
            size = sum(map(packed_size, features.values()))
            check_disk(run.store, "features", scale * size, scale * (time.perf_counter() - last))
        last = time.perf_counter()


def _fill(
    extractor: "Extractor", shard: Shard, store: Store, folder: Path
) -> Iterator[dict[str, Features]]:
    """Compute and save what a shard lacks, yielding each image's features on the way."""
    missing = {layer: name for layer, name in shard.names.items() if not store.has(name)}
    if missing.keys() <= set(extractor.backbone.derived):
        cached = store.load(shard.names["pool5"])
        pool5 = (unpack_features(cached, index)[1] for index in range(len(shard.samples)))
        images = extractor.from_pool5(pool5)
    else:
        images = extractor.stream((each.read(folder) for each in shard.samples), shard.boxes)
    found = []
    for features in images:
        found.append(features)
        yield features
    ids = [sample.id for sample in shard.samples]
    for layer, name in missing.items():
        store.save(name, pack_features(ids, shard.boxes, [each[layer] for each in found]))


def _regions(shards: list[Shard]) -> int:
    return sum(len(boxes) for shard in shards for boxes in shard.boxes)
