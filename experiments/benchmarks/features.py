"""From image files to a written cache, beside a plain warp and a float32 network."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.flop_counter import FlopCounterMode

from ...cache.store import Artefact, Store
from ...pipeline.network.devices import true_float32
from ...pipeline.network.extractor import Extractor
from ...stages.extraction import Network, Shard, fill, release_network
from ...stages.features import REGIONS_A_SHARD, cached_layers
from ...stages.inputs import read_network, read_proposals
from ...stages.run import Run
from ...stages.workspace import Workspace
from .hardware import device_flops
from .inputs import built, sizes
from .plain_network import aligned, cache_features, plain_network, resized
from .timing import TURNS, Result, Turns

_CPU_REGIONS_AN_IMAGE = 20  # A CPU would take hours over all the proposals.


def features(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "finetune", images)
    spec, weights = read_network(run)
    layers = tuple(cached_layers(run))
    with TemporaryDirectory(dir=run.store.root) as folder:
        store = Store(Path(folder))
        store.save("weights", Artefact(weights))
        network = Network(store, spec, "weights", layers, run.machine.device)
        try:
            yield from _contests(run, network, images)
        finally:
            release_network()


def _contests(run: Run, network: Network, images: int) -> Iterator[Result]:
    extractor, store, layers = network.extractor(), network.store, network.layers
    device, is_cpu = extractor.device, extractor.device.type == "cpu"
    backbone, warp = plain_network(run, layers, device)

    def ours(shards: list[Shard]) -> None:
        for shard in shards:
            for _ in fill(network, shard, run.image_folder):
                pass
            for name in shard.names.values():
                store.path(name).unlink()

    @true_float32()
    def theirs(shards: list[Shard]) -> None:
        crops = resized if is_cpu else aligned
        for shard in shards:
            batches = (
                batch
                for sample, boxes in zip(shard.samples, shard.boxes)
                for batch in crops(sample.read(run.image_folder), boxes, warp, device)
            )
            cache_features(backbone, batches, layers, store.root / "plain.h5")

    a_region = _flops(extractor) / device_flops(device, extractor.dtype)
    inputs = [
        _shards(run, count, count * _CPU_REGIONS_AN_IMAGE if is_cpu else sys.maxsize, layers)
        for count in sizes(images)
    ]
    Turns(inputs[:1], ours, theirs)  # Compiling and warming up are not part of it.
    for shards in inputs:
        regions = sum(len(boxes) for shard in shards for boxes in shard.boxes)
        result = Turns([shards] * TURNS, ours, theirs).result(
            f"features, {network.spec.name} at {warp.size} px, {regions} regions",
            f"{'cv2.resize' if is_cpu else 'roi_align'} and batched float32",
            limit=regions * a_region,
        )
        yield replace(result, note=f"{regions / result.ours:.0f} regions a second")


def _shards(run: Run, images: int, regions: int, layers: tuple[str, ...]) -> list[Shard]:
    """The first `images`, or as few of them as hold `regions`, in shards of the stage's size."""
    proposals, done = read_proposals(run), 0
    shards = defaultdict(lambda: Shard([], [], {layer: layer for layer in layers}))
    for sample in run.dataset.train[:images]:
        if len(boxes := proposals[sample.id][: regions - done]):
            shards[done // REGIONS_A_SHARD].samples.append(sample)
            shards[done // REGIONS_A_SHARD].boxes.append(boxes)
            done += len(boxes)
    return list(shards.values())


@torch.inference_mode()
def _flops(extractor: Extractor) -> int:
    """What one region takes as we compute it, which with Winograd is less than the direct sum."""
    size = extractor.warp.size
    batch = torch.zeros(1, 3, size, size, device=extractor.device, dtype=extractor.dtype)
    extractor.backbone(batch, extractor.layers)  # The first pass also transforms the weights.
    with FlopCounterMode(display=False) as counter:
        extractor.backbone(batch, extractor.layers)
    return counter.get_total_flops()
