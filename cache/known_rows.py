"""Rows of features that another shard already has, as when the number of proposals changes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..pipeline.features.packed import Packed
from .fingerprint import fingerprint
from .image_file import ImageFile
from .shards import packed_rows
from .store import Artefact, MissingArtefact, Store

_CONTENTS = "features/contents/"


class Listing(NamedTuple):
    """What one shard holds, or will."""

    names: dict[str, str]  # by layer
    precision: str | None  # The first release did not record it.
    images: list[str]  # their fingerprints
    rows: list[int]


class Donor(NamedTuple):
    """Where some rows of an image lie."""

    names: dict[str, str]  # by layer
    place: int  # the image's, in the shard


class Contents(NamedTuple):
    """Once saved, it offers some shards to later runs of the same network."""

    network: str  # a fingerprint of all but the images, the boxes and the precision
    listings: list[Listing]

    @property
    def name(self) -> str:
        return _CONTENTS + fingerprint(self)

    def save(self, store: Store) -> None:
        if self.listings and not store.has(self.name):
            store.save(self.name, Artefact(meta=self._asdict()))


def find_donors(
    store: Store, network: str, precision: str, layers: Collection[str]
) -> Callable[[Iterable[ImageFile]], dict[str, Donor]]:
    """From images to the shard that has the most rows of each, by id."""
    most, donors = defaultdict(int), {}
    for names, own_precision, images, rows in _listings(store, network):
        fits = own_precision in (precision, None) and names.keys() >= set(layers)
        if fits and all(store.has(names[layer]) for layer in layers):
            for place, (image, count) in enumerate(zip(images, rows)):
                if count > most[image]:
                    most[image], donors[image] = count, Donor(names, place)
    return lambda images: {i.id: donors[key] for i in images if (key := fingerprint(i)) in donors}


def _listings(store: Store, network: str) -> Iterator[Listing]:
    for name in sorted(store.names(_CONTENTS)):
        with suppress(MissingArtefact):
            if (meta := store.load(name).meta)["network"] == network:
                yield from (Listing(*each) for each in meta["listings"])


class KnownRows:
    """Those of an image's `boxes` that its donor has. The others are `lacking`."""

    def __init__(
        self,
        boxes: np.ndarray,
        layers: Collection[str],
        donor: Donor | None,
        load: Callable[[str], Artefact],
    ) -> None:
        self._known: dict[str, Packed] = {}
        places = np.full(len(boxes), -1)
        if donor:
            rows = {k: packed_rows(load(donor.names[k]), donor.place) for k in layers}
            theirs = next(iter(rows.values()))[0].tolist()
            by_box = {tuple(box): place for place, box in enumerate(theirs)}
            places[:] = [by_box.get(tuple(box), -1) for box in boxes.tolist()]
            self._known = {k: features[places[places >= 0]] for k, (_, features) in rows.items()}
        self._is_lacking = places < 0
        self.lacking = boxes[self._is_lacking]

    def completed(self, computed: Mapping[str, Packed]) -> Mapping[str, Packed]:
        """A row for every box, by layer, given those of the `lacking`."""
        if not (self._known and computed):
            return self._known or computed
        order = np.argsort(np.argsort(self._is_lacking, kind="stable"))
        return {k: Packed.join([rows, computed[k]])[order] for k, rows in self._known.items()}
