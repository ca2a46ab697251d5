"""From image files to a written cache, beside a plain warp and a float32 network."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.flop_counter import FlopCounterMode

from ...cache.sharding import REGIONS_A_SHARD
from ...cache.store import Artefact, Store
from ...pipeline.features.warped import WarpedFeatures
from ...pipeline.hardware.devices import true_float32
from ...pipeline.images import read_image
from ...stages.engine.run import Run
from ...stages.engine.tasks import overlapping, release_resident, resident
from ...stages.engine.workspace import Workspace
from ...stages.results.extracting import Shard, StoredNetwork, extract_shard
from ...stages.results.reading import (
    dataset_of,
    image_files,
    read_network,
    read_proposals,
)
from ...stages.results.records import Network
from .hardware import device_flops
from .inputs import built, sizes
from .plain_network import aligned, cache_features, plain_network, resized
from .timing import TURNS, Result, Turns

_CPU_REGIONS_AN_IMAGE = 20  # A CPU would take hours over all the proposals.


def features(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "finetune", images)
    with network_apart(run, run.machine.device) as network:
        yield from _contests(run, network, images)


@contextmanager
def network_apart(run: Run, device: str | None) -> Iterator[StoredNetwork]:
    """The run's network, in a store of its own."""
    spec, weights = read_network(run)
    layers = tuple(sorted({*run.result(Network).trunk_layers, run.params.features.layer}))
    with TemporaryDirectory(dir=run.store.root) as folder:
        store = Store(Path(folder))
        store.save(name := run.result(Network).weights, Artefact(weights))
        try:
            yield StoredNetwork(store, spec, name, layers, device)
        finally:
            release_resident()


def fill_and_delete(
    run: Run, network: StoredNetwork, shards: list[Shard], *, overlap: bool
) -> None:
    tasks = [partial(extract_shard, network, shard, run.code("features")) for shard in shards]
    list(overlapping(tasks) if overlap else chain.from_iterable(task() for task in tasks))
    for shard in shards:
        for name in shard.names.values():
            network.store.path(name).unlink()


def _contests(run: Run, network: StoredNetwork, images: int) -> Iterator[Result]:
    extractor, store, layers = resident(network, network.load), network.store, network.layers
    device, is_cpu = extractor.device, extractor.device.type == "cpu"
    backbone, warp = plain_network(run, layers, device)

    def ours(shards: list[Shard]) -> None:
        fill_and_delete(run, network, shards, overlap=not is_cpu)

    @true_float32()
    def theirs(shards: list[Shard]) -> None:
        crops = resized if is_cpu else aligned
        for shard in shards:
            batches = (
                batch
                for image, boxes in zip(shard.images, shard.read_boxes())
                for batch in crops(
                    read_image(image.path, upright=image.upright), boxes, warp, device
                )
            )
            cache_features(backbone, batches, layers, store.root / "plain.h5")

    a_region = _flops(extractor) / device_flops(device, extractor.dtype)
    inputs = [
        first_shards(run, count, count * _CPU_REGIONS_AN_IMAGE if is_cpu else sys.maxsize, layers)
        for count in sizes(images)
    ]
    Turns(inputs[:1], ours, theirs)  # Compiling and warming up are not part of it.
    for shards in inputs:
        regions = sum(shard.regions for shard in shards)
        result = Turns([shards] * TURNS, ours, theirs).result(
            f"features, {network.spec.name} at {warp.size} px, {regions} regions",
            f"{'cv2.resize' if is_cpu else 'roi_align'} and batched float32",
            limit=regions * a_region,
        )
        yield replace(result, note=f"{regions / result.ours:.0f} regions a second")


def first_shards(run: Run, images: int, regions: int, layers: tuple[str, ...]) -> list[Shard]:
    """The first `images`, or as few of them as hold `regions`, in shards of the stage's size."""
    samples, done = dataset_of(run).train[:images], 0
    parts = defaultdict(lambda: ([], []))
    for image, proposals in zip(image_files(run, samples), read_proposals(run, samples)):
        if len(boxes := proposals[: regions - done]):
            own_images, own_boxes = parts[done // REGIONS_A_SHARD]
            own_images.append(image)
            own_boxes.append(boxes)
            done += len(boxes)
    return [
        Shard(own, boxes.copy, sum(map(len, boxes)), {k: f"features/{k}/{i}" for k in layers})
        for i, (own, boxes) in parts.items()
    ]


@torch.inference_mode()
def _flops(extractor: WarpedFeatures) -> int:
    """What one region takes as we compute it, which with Winograd is less than the direct sum."""
    size = extractor.warp.size
    batch = torch.zeros(1, 3, size, size, device=extractor.device, dtype=extractor.dtype)
    extractor.backbone(batch, extractor.layers)  # The first pass also transforms the weights.
    with FlopCounterMode(display=False) as counter:
        extractor.backbone(batch, extractor.layers)
    return counter.get_total_flops()
