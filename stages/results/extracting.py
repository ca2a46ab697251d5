"""Filling the cache of features, for the features stage and for fine-tuning a head.

torch is imported only where it is needed: a run whose shards are all there does without it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ...cache.code import Code
from ...cache.fingerprint import fingerprint
from ...cache.image_file import ImageFile
from ...cache.known_rows import Contents, Donor, KnownRows, Listing, find_donors
from ...cache.sharding import feature_shards
from ...cache.shards import pack_features, unpack_features
from ...cache.store import Store
from ...pipeline.datasets.dataset import Sample
from ...pipeline.features.packed import Packed
from ...pipeline.features.spec import NetworkSpec
from ..engine import format1
from ..engine.devices import fill_shards, shard_precision, task_device
from ..engine.revisions import producer
from ..engine.run import Run
from ..engine.tasks import resident, worker_device
from .reading import StoredBoxes, budget_of, find_boxes, image_files, is_for_training

if TYPE_CHECKING:
    from ...pipeline.features.warped import WarpedFeatures


class Shard(NamedTuple):
    images: list[ImageFile]
    read_boxes: Callable[[], Iterable[np.ndarray]]
    regions: int
    names: dict[str, str]  # by layer
    donors: Mapping[str, Donor] = {}  # by id


@dataclass(frozen=True)
class StoredNetwork:
    store: Store
    spec: NetworkSpec
    weights: str
    layers: tuple[str, ...]
    device: str | None

    def load(self) -> "WarpedFeatures":
        from ...pipeline.features.warped import WarpedFeatures

        weights = self.store.load(self.weights).arrays
        return WarpedFeatures(self.spec, weights, self.layers, self.device or worker_device())


def extract_shard(network: StoredNetwork, shard: Shard, code: Code) -> Iterator[tuple[int, int]]:
    """Compute and save the layers that a shard lacks. Yields each image's regions and bytes."""
    store, extractor = network.store, resident(network, network.load)
    boxes = list(shard.read_boxes())
    missing = {layer: name for layer, name in shard.names.items() if not store.has(name)}
    images: Iterable[Mapping[str, Packed]]
    if missing.keys() <= set(extractor.backbone.derived):
        cached = store.load(shard.names["pool5"])
        pool5 = (unpack_features(cached, index)[1] for index in range(len(shard.images)))
        images = extractor.from_pool5(pool5)
    else:
        load, donors = cache(store.load), (shard.donors.get(image.id) for image in shard.images)
        known = [KnownRows(own, missing, donor, load) for own, donor in zip(boxes, donors)]
        images = _completed(extractor, shard.images, known)
    found = []
    for features, own in zip(images, boxes, strict=True):
        found.append(features)
        yield len(own), sum(features[layer].nbytes + own.nbytes for layer in missing)
    code.verify()
    for layer, name in missing.items():
        ids, rows = [image.id for image in shard.images], [each[layer] for each in found]
        packed = pack_features(ids, boxes, rows)
        packed.meta["precision"] = network.spec.precision
        store.save(name, packed)


def _completed(
    extractor: "WarpedFeatures", images: list[ImageFile], known: list[KnownRows]
) -> Iterator[Mapping[str, Packed]]:
    """Only the rows that no other shard has go through the network."""
    wanted = [(image, rows.lacking) for image, rows in zip(images, known) if len(rows.lacking)]
    pixels, boxes = (image.read() for image, _ in wanted), [own for _, own in wanted]
    with closing(extractor.stream(pixels, boxes)) as computed:
        for rows in known:
            yield rows.completed(next(computed) if len(rows.lacking) else {})


class _Part(NamedTuple):
    """A shard, before its precision is settled."""

    images: list[ImageFile]
    boxes: StoredBoxes
    rows: list[int]
    key: str
    released_key: str | None  # if the store has it from the first release, in any precision

    def name(self, layer: str, precision: str) -> str:
        return f"features/{layer}/{self.released_key or fingerprint(self.key, precision)}"


@dataclass(frozen=True)
class Extraction:
    """The shards of some images under one network, all in one precision."""

    run: Run
    spec: NetworkSpec
    weights: str  # their name in the store, which ends in their digest
    layers: tuple[str, ...]
    shards: list[Shard]
    contents: Contents

    @classmethod
    def of(
        cls,
        run: Run,
        spec: NetworkSpec,
        weights: str,
        layers: Sequence[str],
        splits: Iterable[list[Sample]],
    ) -> Self:
        network = producer(run, extract_shard, spec.name).version, spec, weights.rpartition("/")[2]
        parts = [part for split in splits if split for part in _parts(run, split, *network)]

        def is_complete(precision: str) -> bool:
            return all(run.store.has(part.name("pool5", precision)) for part in parts)

        precision = shard_precision(run, spec.precision, is_complete)
        shards, listings = [], []
        for part in parts:
            names = {layer: part.name(layer, precision) for layer in layers}
            shards.append(Shard(part.images, part.boxes.read, sum(part.rows), names))
            recorded = None if part.released_key else precision
            listings.append(Listing(names, recorded, [*map(fingerprint, part.images)], part.rows))
        contents = Contents(fingerprint(*network), listings)
        return cls(run, replace(spec, precision=precision), weights, (*layers,), shards, contents)

    def under_head(self, weights: str, layers: Sequence[str]) -> Self:
        """`layers` of other `weights` that have the same pool5. Fill this one first."""

        def under(shard: Shard) -> Shard:
            key = fingerprint(pool5 := shard.names["pool5"], weights)
            names = {layer: f"features/{layer}/{key}" for layer in layers}
            return shard._replace(names=names | {"pool5": pool5})

        shards, contents = [*map(under, self.shards)], Contents(weights, [])  # It lends no rows.
        return replace(self, weights=weights, layers=(*layers,), shards=shards, contents=contents)

    @property
    def artefacts(self) -> list[str]:
        names = [name for shard in self.shards for name in shard.names.values()]
        return [*names, self.contents.name]

    def fill(self) -> None:
        run, store = self.run, self.run.store
        self.contents.save(store)
        if not (missing := [s for s in self.shards if not all(map(store.has, s.names.values()))]):
            return
        # The splits' images may differ in cost. Mixed, the first tell how long the rest will take.
        missing.sort(key=lambda shard: shard.names["pool5"])
        code = producer(run, extract_shard, self.spec.name).code
        network = StoredNetwork(store, self.spec, self.weights, self.layers, task_device(run))
        donor_of = find_donors(store, self.contents.network, self.spec.precision, self.layers)
        tasks = [
            partial(extract_shard, network, shard._replace(donors=donor_of(shard.images)), code)
            for shard in missing
        ]
        images, regions = sum(len(s.images) for s in missing), sum(s.regions for s in missing)
        fill_shards(run, "features", code, tasks, images, regions, "regions", self.spec.precision)


def _parts(
    run: Run, split: list[Sample], version: int | str, spec: NetworkSpec, digest: str
) -> Iterator[_Part]:
    """Boxes are read for their key, and then let go."""
    with_objects = is_for_training(run, split[0])
    stream = find_boxes(run, split, with_objects=with_objects).read()
    for samples in feature_shards(split, budget_of(run, split[0])):
        images, boxes = image_files(run, samples), [next(stream) for _ in samples]
        released = None
        if version == format1.REVISION:
            key = format1.features_key(spec, digest, images, boxes)
            released = key if run.store.has(f"features/pool5/{key}") else None
        key = fingerprint(version, spec, digest, images, boxes)
        stored = find_boxes(run, samples, with_objects=with_objects)
        yield _Part(images, stored, list(map(len, boxes)), key, released)
