"""Which image a result file means."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np

from ..datasets.coco import as_key
from ..datasets.dataset import Sample
from ..datasets.files import IMAGE_SUFFIXES, composed
from ..datasets.source import Source
from ..datasets.text import whole_number
from ..errors import RcnnError
from .found import Found, Mention

UNSCORED = -1  # in the place of an image's position


class ImageFinder:
    def __init__(self, source: Source, samples: list[Sample]) -> None:
        self._source, self._samples = source, samples
        self._places = {sample.id: place for place, sample in enumerate(samples)}

    def is_image(self, name: str) -> bool:
        return self._by_name(name) is not None

    def readings(self, found: Found) -> list[np.ndarray]:
        """Each way in which all of its mentions are images: their positions, or `UNSCORED`.

        The first takes a bare number for the dataset's own. Ultralytics writes the file's stem.
        """
        ways = [[self._by_own_number(each) for each in found.images]]
        if any(each.name is None for each in found.images):
            ways.append([self._by_stem(each) for each in found.images])
        if not (whole := [way for way in ways if None not in way]):
            best = min(ways, key=lambda way: way.count(None))
            name, number = found.images[index := best.index(None)]
            raise RcnnError(
                f"{found.places[index]}: the image {name or number!r} is not in the dataset"
            )
        return [np.array(way, np.int32) for way in dict.fromkeys(map(tuple, whole))]

    def _by_own_number(self, mention: Mention) -> int | None:
        if mention.name is not None:
            return self._by_name(mention.name)
        key = str(as_key(mention.number))
        if key in self._scored_numbers:
            return self._scored_numbers[key]
        if key in self._other_numbers:
            return UNSCORED
        return None if self._source.is_coco else self._by_name(key)

    def _by_stem(self, mention: Mention) -> int | None:
        place = self._by_name(mention.name or str(as_key(mention.number)))
        if place is None and mention.name is None:
            return self._stems_as_numbers.get(whole_number(mention.number))
        return place

    def _by_name(self, name: str) -> int | None:
        """An id, a file's name or a path. Of a path, the longest end that is known counts."""
        if name in self._places:
            return self._places[name]
        name = composed(name.strip()).replace("\\", "/")
        stem, _, suffix = name.rpartition(".")
        forms = [name, stem] if f".{suffix.lower()}" in IMAGE_SUFFIXES else [name]
        endings = [ending for form in forms for ending in _endings(form)]
        for ending in endings:
            if ending in self._scored_names:
                return self._scored_names[ending]
            if "/" in ending and ending in self._other_names:
                return UNSCORED
        return UNSCORED if any(each in self._other_names for each in endings) else None

    @cached_property
    def _scored_names(self) -> dict[str, int]:
        """Those that only one scored image goes by."""
        owners = defaultdict(set)
        for place, sample in enumerate(self._samples):
            for name in (sample.id.strip(), composed(sample.file).rpartition(".")[0]):
                for ending in _endings(name):
                    owners[ending].add(place)
        return {name: places.pop() for name, places in owners.items() if len(places) == 1}

    @cached_property
    def _other_names(self) -> set[str]:
        names, source = [], self._source
        for id in set(source.ids()).difference(self._places):
            names.append(id.strip())
            with suppress(RcnnError):
                if file := source.image(id):
                    names.append(
                        composed(file.relative_to(source.folder).with_suffix("").as_posix())
                    )
        return {ending for name in names for ending in _endings(name)}

    @cached_property
    def _scored_numbers(self) -> dict[str, int]:
        return {str(sample.number): place for place, sample in enumerate(self._samples)}

    @cached_property
    def _other_numbers(self) -> Collection[str]:
        self._source.ids()  # This makes it read all its files, not just the scored split's.
        return self._source.numbering(self._places).images

    @cached_property
    def _stems_as_numbers(self) -> dict[int | None, int]:
        names = dict.fromkeys(self._other_names, UNSCORED) | self._scored_names
        return {
            int(name): place for name, place in names.items() if re.fullmatch("[0-9]{1,30}", name)
        }


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
