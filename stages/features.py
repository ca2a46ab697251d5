"""Send every region through the network, and cache the layers that later stages read.

torch is imported only where it is needed: a run whose shards are all there does without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..cache.code import Code
from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.sharding import feature_shards
from ..cache.shards import pack_features, unpack_features
from ..cache.store import Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.drawing import jpeg_bytes
from ..pipeline.features.spec import NetworkSpec
from ..pipeline.features.units import Unit, liveliest_units, top_regions
from .engine import format1
from .engine.devices import fill_shards, shard_precision, task_device
from .engine.estimates import packed_size
from .engine.revisions import producer
from .engine.run import Run
from .engine.tasks import device_lock, resident, worker_device
from .results.reading import (
    dataset_of,
    image_files,
    read_proposals,
    read_regions,
    split_of,
    training_regions,
)
from .results.records import FeatureIndex, IndexEntry, Network, Section

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..pipeline.features.warp import Warp
    from ..pipeline.features.warped import WarpedFeatures

_SHEET_ROWS, _SHEET_OBJECTS = 6, 2
_UNITS = 4
_IMAGES_FOR_UNITS = 500  # Reading all of a large cache would take as long as detection.


class Shard(NamedTuple):
    images: list[ImageFile]
    boxes: list[np.ndarray]
    names: dict[str, str]  # by layer


@dataclass(frozen=True)
class StoredNetwork:
    store: Store
    spec: NetworkSpec
    weights: str
    layers: tuple[str, ...]
    device: str | None

    def load(self) -> "WarpedFeatures":
        from ..pipeline.features.warped import WarpedFeatures

        weights = self.store.load(self.weights).arrays
        return WarpedFeatures(self.spec, weights, self.layers, self.device or worker_device())


def extract_shard(network: StoredNetwork, shard: Shard, code: Code) -> Iterator[tuple[int, int]]:
    """Compute and save the layers that a shard lacks. Yields each image's regions and bytes."""
    store, extractor = network.store, resident(network, network.load)
    missing = {layer: name for layer, name in shard.names.items() if not store.has(name)}
    if missing.keys() <= set(extractor.backbone.derived):
        cached = store.load(shard.names["pool5"])
        pool5 = (unpack_features(cached, index)[1] for index in range(len(shard.images)))
        images = extractor.from_pool5(pool5)
    else:
        images = extractor.stream((image.read() for image in shard.images), shard.boxes)
    if extractor.device.type != "cpu":
        with device_lock:  # A GPU's memory is reckoned for one task.
            images = list(images)
    found = []
    for features, boxes in zip(images, shard.boxes, strict=True):
        found.append(features)
        yield len(boxes), sum(packed_size(features[layer].codes) for layer in missing)
    code.verify()
    for layer, name in missing.items():
        ids, rows = [image.id for image in shard.images], [each[layer] for each in found]
        packed = pack_features(ids, shard.boxes, rows)
        packed.meta["precision"] = network.spec.precision
        store.save(name, packed)


def build(runs: Sequence[Run]) -> list[FeatureIndex]:
    """The runs share a network and differ in their layer, so one pass serves them all."""
    run, network = runs[0], runs[0].result(Network)
    layers = sorted({layer for each in runs for layer in cached_layers(each)})
    code, version = producer(run, extract_shard, network.spec.name)
    precision, shards = _plan(run, version, layers)
    if missing := [shard for shard in shards if not all(map(run.store.has, shard.names.values()))]:
        run.plan("features", (name for shard in shards for name in shard.names.values()))
        _extract(run, code, replace(network.spec, precision=precision), layers, missing)

    def index(own: list[str]) -> FeatureIndex:
        entries = [
            IndexEntry(ids=[i.id for i in each.images], layers={k: each.names[k] for k in own})
            for each in shards
        ]
        names = [name for entry in entries for name in entry.layers.values()]
        return FeatureIndex(shards=names, index=entries, regions=_regions(shards))

    return [index(cached_layers(each)) for each in runs]


def cached_layers(run: Run) -> list[str]:
    """A layer that cannot be had from pool5 later is cached now, whichever is asked for."""
    network = run.result(Network)
    return sorted({*network.tensors.keys() - set(network.derived), run.params.features.layer})


def _plan(run: Run, version: int | str, layers: list[str]) -> tuple[str, list[Shard]]:
    """The shards, and the one precision that they are all in."""
    spec, digest = run.result(Network).spec, run.result(Network).networks["finetune"]
    contents = list(_contents(run))
    keys = [fingerprint(version, spec, digest, *content) for content in contents]
    inherited = [None] * len(contents)
    if version == format1.REVISION:
        former = (format1.features_key(spec, digest, *content) for content in contents)
        inherited = [key if run.store.has(f"features/pool5/{key}") else None for key in former]

    def shards(precision: str) -> list[Shard]:
        own = (old or fingerprint(key, precision) for key, old in zip(keys, inherited))
        names = ({layer: f"features/{layer}/{key}" for layer in layers} for key in own)
        return [Shard(*content, by_layer) for content, by_layer in zip(contents, names)]

    def is_complete(precision: str) -> bool:
        return all(run.store.has(shard.names["pool5"]) for shard in shards(precision))

    precision = shard_precision(run, run.params.backbone.precision, is_complete)
    return precision, shards(precision)


def _contents(run: Run) -> Iterator[tuple[list[ImageFile], list[np.ndarray]]]:
    """Each shard's images and their regions."""
    proposals, dataset = read_proposals(run), dataset_of(run)
    for split, with_truth in ((dataset.train, True), (dataset.test, False)):
        for samples in feature_shards(split, run.params.proposals.max_boxes):
            boxes = [proposals[sample.id] for sample in samples]
            if with_truth:
                boxes = list(map(training_regions, samples, boxes))
            yield image_files(run, samples), boxes


def _extract(
    run: Run, code: Code, spec: NetworkSpec, layers: list[str], shards: list[Shard]
) -> None:
    weights, device = run.result(Network).weights, task_device(run)
    network = StoredNetwork(run.store, spec, weights, tuple(layers), device)
    tasks = [partial(extract_shard, network, shard, code) for shard in shards]
    images = sum(len(shard.images) for shard in shards)
    fill_shards(run, "features", code, tasks, images, _regions(shards), "regions")


def _regions(shards: list[Shard]) -> int:
    return sum(len(boxes) for shard in shards for boxes in shard.boxes)


def publish(run: Run) -> dict[str, bytes]:
    """A row for each of the first training images: objects, then proposals."""
    from ..pipeline.features.previews import contact_sheet

    samples, proposals = dataset_of(run).train[:_SHEET_ROWS], read_proposals(run)
    rows = [
        (image.read(), np.vstack([sample.gt_boxes[:_SHEET_OBJECTS], proposals[sample.id]]))
        for sample, image in zip(samples, image_files(run, samples))
    ]
    return {"warps.jpg": jpeg_bytes(contact_sheet(_warp(run), rows))}


def section(run: Run) -> Section:
    samples, grid = split_of(run).scored[:_IMAGES_FOR_UNITS], run.result(Network).grid
    units = liveliest_units(read_regions(run, samples, ["pool5"]), grid, _UNITS)
    return Section(
        "What pool5 units respond to",
        "Each unit's top regions, with its activation as a share of the channel's highest.",
        {
            f"Channel {channel}, cell ({row}, {column}), over {len(samples)} images": strip
            for (channel, row, column), strip in zip(units, unit_strips(run, units, samples))
        },
    )


def unit_strips(run: Run, units: Sequence[Unit], samples: Sequence[Sample]) -> list["Image"]:
    from ..pipeline.features.previews import unit_strip

    network = run.result(Network)
    images = run.machine.track(read_regions(run, samples, ["pool5"]), len(samples), "units")
    return [
        unit_strip(_warp(run), network.spec.name, network.grid, unit, responses, run.image_folder)
        for unit, responses in zip(units, top_regions(images, network.grid, units))
    ]


def _warp(run: Run) -> "Warp":
    from ..pipeline.features.warp import Warp

    network, spec = run.result(Network), run.result(Network).spec
    return Warp(spec.size, spec.context, spec.mode, network.mean, network.std)
