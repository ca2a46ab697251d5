"""Send every region through the network, and cache the layers that later stages read."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from ..cache.fingerprint import fingerprint
from ..cache.shards import into_shards
from ..cache.store import Artefact, Store
from .estimates import announce, check_disk
from .extraction import Filled, Network, Shard, fill, release_network
from .inputs import read_proposals, stored_network, training_regions
from .previews import contact_sheet
from .run import Run
from .tasks import carry_out

REGIONS_A_SHARD = 4096
_MOST_IMAGES_A_SHARD = 32
_TYPICAL_PROPOSALS = 2000
_SECONDS_TO_JUDGE_BY = 10

log = logging.getLogger(__name__)


def build(runs: Sequence[Run]) -> list[Artefact]:
    """The runs share a network and differ in their layer, so one pass serves them all."""
    run = runs[0]
    layers = sorted({layer for each in runs for layer in cached_layers(each)})
    shards = _plan(run, layers)
    missing = [shard for shard in shards if not all(map(run.store.has, shard.names.values()))]
    if missing:
        run.plan("features", (name for shard in shards for name in shard.names.values()))
        _extract(run, missing, layers)

    results = []
    for each in runs:
        names = [{layer: shard.names[layer] for layer in cached_layers(each)} for shard in shards]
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


def cached_layers(run: Run) -> list[str]:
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
    typical = min(max(1, REGIONS_A_SHARD // an_image), _MOST_IMAGES_A_SHARD)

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
    machine, total = run.machine, _regions(shards)
    if machine.cluster:
        devices, device = [], None  # Each worker chooses its own.
    else:
        from ..pipeline.network.devices import every_device  # Only now is torch worth importing.

        devices = every_device(machine.device)
        device = machine.device
    log.info("features: %d regions on %s", total, machine.scheduler or ", ".join(devices))
    network = Network(run.store, *stored_network(run), tuple(layers), device)
    tasks = [partial(fill, network, shard, run.image_folder) for shard in shards]
    count = sum(len(shard.samples) for shard in shards)
    try:
        with closing(carry_out(run, tasks, devices=devices)) as filled:
            images = iter(machine.track(filled, count, "features"))
            _announce(run.store, images, total)
            for _ in images:
                pass
    finally:
        release_network()


def _announce(store: Store, images: Iterator[Filled], total: int) -> None:
    """Judge the disk by the first image, and the time by the next, once the device is warm."""
    regions, size = next(images)
    size *= total / regions
    check_disk(store, "features", size)
    started, done = time.perf_counter(), 0
    for image in images:
        done += image.regions
        if (seconds := time.perf_counter() - started) > _SECONDS_TO_JUDGE_BY:
            announce("features", size, seconds * total / done)
            return


def _regions(shards: list[Shard]) -> int:
    return sum(len(boxes) for shard in shards for boxes in shard.boxes)
