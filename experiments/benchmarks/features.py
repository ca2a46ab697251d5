"""From image files to a written cache: the time, and the size."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ...cache.store import Artefact, Store
from ...pipeline.network.devices import true_float32
from ...pipeline.network.extractor import Extractor, load_network
from ...stages.extraction import Network, Shard, fill
from ...stages.features import cached_layers
from ...stages.inputs import read_network, read_proposals
from ...stages.run import Run
from ...stages.workspace import Workspace
from .hardware import device_flops
from .inputs import built, sizes
from .plain_network import aligned, cache_features, resized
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
            network.release()


def _contests(run: Run, network: Network, images: int) -> Iterator[Result]:
    extractor, store, layers = network.extractor(), network.store, network.layers
    device, is_cpu = extractor.device, extractor.device.type == "cpu"
    backbone, warp = load_network(*read_network(run), layers)
    backbone.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def ours(shard: Shard) -> None:
        for _ in fill(network, shard, run.image_folder):
            pass
        for name in shard.names.values():
            store.path(name).unlink()

    @true_float32()
    def theirs(shard: Shard) -> None:
        crops = resized if is_cpu else aligned
        batches = (
            batch
            for sample, boxes in zip(shard.samples, shard.boxes)
            for batch in crops(sample.read(run.image_folder), boxes, warp, device)
        )
        cache_features(backbone, batches, layers, store.root / "plain.h5")

    a_region = _flops(extractor) / device_flops(device, extractor.dtype)
    shards = [
        _shard(run, count, count * _CPU_REGIONS_AN_IMAGE if is_cpu else math.inf, layers)
        for count in sizes(images)
    ]
    Turns(shards[:1], ours, theirs)  # Compiling and warming up are not part of it.
    for shard in shards:
        regions = sum(map(len, shard.boxes))
        result = Turns([shard] * TURNS, ours, theirs).result(
            f"features, {network.spec.name} at {warp.size} px, {regions} regions",
            f"{'cv2.resize' if is_cpu else 'roi_align'} and batched float32",
            limit=regions * a_region,
        )
        yield replace(result, note=f"{regions / result.ours:.0f} regions a second")


def _shard(run: Run, images: int, regions: float, layers: tuple[str, ...]) -> Shard:
    """The first `images`, or as few of them as hold `regions`."""
    proposals, shard = read_proposals(run), Shard([], [], {layer: layer for layer in layers})
    for sample in run.dataset.train[:images]:
        if regions > 0:
            shard.samples.append(sample)
            shard.boxes.append(proposals[sample.id][: min(regions, len(proposals[sample.id]))])
            regions -= len(shard.boxes[-1])
    return shard


@torch.inference_mode()
def _flops(extractor: Extractor) -> int:
    """What one region takes as we compute it, which with Winograd is less than the direct sum."""
    size = extractor.warp.size
    batch = torch.zeros(1, 3, size, size, device=extractor.device, dtype=extractor.dtype)
    extractor.backbone(batch, extractor.layers)  # The first pass also transforms the weights.
    with FlopCounterMode(display=False) as counter:
        extractor.backbone(batch, extractor.layers)
    return counter.get_total_flops()


def cache(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "features", images)
    meta = run.result("features").meta
    size = sum(run.store.path(name).stat().st_size for name in meta["shards"])
    layers = " and ".join(meta["index"][0]["layers"])
    yield Result(
        f"cache, a region's {layers} ({meta['regions']} regions)",
        size / meta["regions"],
        "float32 pool5",
        float(np.prod(run.result("finetune").meta["grid"]) * np.float32().nbytes),
        unit="B",
    )
