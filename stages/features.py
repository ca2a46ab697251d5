"""Send every region through the network, and cache the layers that later stages read."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.shards import into_shards, pack_features
from ..cache.store import Artefact, Store
from ..pipeline.datasets.dataset import Sample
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
    layers = sorted({"pool5", *(each.params.features.layer for each in runs)})
    shards = _plan(run, layers)
    missing = [shard for shard in shards if not all(map(run.store.has, shard.names.values()))]
    if missing:
        _extract(run, missing, layers)

    results = []
    for each in runs:
        own = sorted({"pool5", each.params.features.layer})
        names = [{layer: shard.names[layer] for layer in own} for shard in shards]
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


def _plan(run: Run, layers: list[str]) -> list[Shard]:
    proposals = read_proposals(run)
    network = run.result("finetune").meta
    recipe = run.code("features"), network["spec"], network["digest"]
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
    seconds, size = _trial(extractor, shards[0].samples[0].read(run.image_folder), shards[0])
    check_disk(run.store, "features", size * total, seconds * total)

    images = sum(len(shard.samples) for shard in shards)
    done = (id for shard in shards for id in _fill(extractor, shard, run.store, run.image_folder))
    for _ in run.machine.track(done, images, "features"):
        pass


def _fill(extractor: "Extractor", shard: Shard, store: Store, folder: Path) -> Iterator[str]:
    """Compute and save one shard, yielding each image's id on the way."""
    found = []
    with ThreadPoolExecutor(1) as decoder:  # One image ahead, so that the network never waits.
        coming = decoder.submit(shard.samples[0].read, folder)
        for index, (sample, boxes) in enumerate(zip(shard.samples, shard.boxes), start=1):
            image = coming.result()
            if index < len(shard.samples):
                coming = decoder.submit(shard.samples[index].read, folder)
            found.append(extractor(image, boxes))
            yield sample.id
    ids = [sample.id for sample in shard.samples]
    for layer, name in shard.names.items():
        store.save(name, pack_features(ids, shard.boxes, [each[layer] for each in found]))


def _trial(extractor: "Extractor", image: np.ndarray, shard: Shard) -> tuple[float, float]:
    """Seconds and bytes a region, from one batch after a first that warms the device up."""
    boxes = np.resize(shard.boxes[0], (min(extractor.batch_size, _regions([shard])), 4))
    extractor(image, boxes)
    started = time.perf_counter()
    features = extractor(image, boxes).values()
    seconds = time.perf_counter() - started
    packed = [pack_features([""], [boxes], [rows]).arrays for rows in features]
    size = sum(array.nbytes for arrays in packed for array in arrays.values())
    return seconds / len(boxes), size / len(boxes)


def _regions(shards: list[Shard]) -> int:
    return sum(len(boxes) for shard in shards for boxes in shard.boxes)
