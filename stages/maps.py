"""Send each whole image through the pretrained backbone once, and cache its map."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ..cache.code import Code
from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.sharding import map_shards
from ..cache.shards import pack_maps
from ..cache.store import Artefact, Store
from ..pipeline.features.backbones.backbone import Backbone
from ..pipeline.features.backbones.catalogue import create_backbone
from ..pipeline.features.backbones.pretrained import pretrained_weights
from ..pipeline.features.integers import require_transformer
from ..pipeline.features.maps import size_for
from ..pipeline.features.spec import MapSpec, Weights
from ..pipeline.features.trunk import Trunk
from .engine.devices import fill_shards, require_precision, shard_precision, task_device
from .engine.revisions import producer
from .engine.run import Run
from .engine.tasks import resident, worker_device
from .results.reading import dataset_of, image_files
from .results.records import Maps


@dataclass(frozen=True)
class StoredTrunk:
    store: Store
    spec: MapSpec
    weights: str
    device: str | None

    def load(self) -> Trunk:
        return Trunk(
            self.spec, self.store.load(self.weights).arrays, self.device or worker_device()
        )


def map_shard(
    stored: StoredTrunk, images: list[ImageFile], name: str, code: Code
) -> Iterator[tuple[int, int]]:
    """Compute and save one shard. Yields a step and its bytes for each image."""
    trunk, maps = resident(stored, stored.load), []
    require_precision(trunk.precision, stored.spec.precision)
    for found in trunk.stream(image.read() for image in images):
        maps.append(found)
        yield 1, found.cells.codes.nbytes
    code.verify()
    shard = pack_maps([image.id for image in images], maps)
    shard.meta["precision"] = trunk.precision
    stored.store.save(name, shard)


def build(run: Run) -> Maps:
    store, dataset, spec = run.store, dataset_of(run), map_spec(run)
    weights = _stored_weights(run)
    code, version = producer(run, map_shard, spec.name)
    groups = [
        image_files(run, g) for part in (dataset.train, dataset.test) for g in map_shards(part)
    ]
    keys = [fingerprint(version, spec, weights, images) for images in groups]

    def names(precision: str) -> list[str]:
        return [f"maps/cells/{fingerprint(key, precision)}" for key in keys]

    precision = shard_precision(
        run, spec.precision, lambda each: all(map(store.has, names(each))), spec.name
    )
    shards = dict(zip(names(precision), groups))
    if missing := {name: images for name, images in shards.items() if not store.has(name)}:
        run.plan("maps", [weights, *shards])
        trunk = StoredTrunk(store, replace(spec, precision=precision), weights, task_device(run))
        tasks = [partial(map_shard, trunk, images, name, code) for name, images in missing.items()]
        count = sum(map(len, missing.values()))
        fill_shards(run, "maps", code, tasks, count, count, "images", precision)
    return Maps(
        spec=spec,
        weights=weights,
        index={name: [image.id for image in images] for name, images in shards.items()},
        shards=[weights, *shards],
        networks={"maps": weights.rpartition("/")[2]},
    )


def map_spec(run: Run) -> MapSpec:
    chosen, size = run.params.backbone, run.params.maps.size or size_for(dataset_of(run).train)
    return MapSpec(chosen.name, size, chosen.precision, chosen.options)


def pretrained(run: Run, stage: str) -> tuple[Backbone, Weights]:
    chosen = run.params.backbone
    backbone = create_backbone(chosen.name, None, chosen.options, any_size=True)
    if chosen.precision == "int8":  # Even on a device that will not use it: another one may.
        require_transformer(backbone.net)
    weights = pretrained_weights(backbone, run.path("backbone.weights"))
    run.verify(stage)
    return backbone, weights


def _stored_weights(run: Run) -> str:
    """The name of the pretrained tensors that a map needs."""
    backbone, weights = pretrained(run, "maps")
    weights = {name: weights[name] for name in backbone.tensors_for("pool5") if name in weights}
    if not run.store.has(name := f"maps/weights/{fingerprint(weights)}"):
        run.store.save(name, Artefact(weights))
    return name
