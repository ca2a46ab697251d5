"""Pairing images with annotation files of the same stem, wherever they lie below a folder."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import RcnnError, listed
from .files import composed
from .names import split_in

# These say what kind of file a folder holds, and not which images.
_KINDS = re.compile(r"(jpeg)?images?|imgs?|annotations?|ann(ot?)?s?|labels?|xmls?|txts?")
_IMAGE_FOLDERS = ("jpegimages", "images")


class Pair(NamedTuple):
    """Either list may be empty. With several files in one, there is no telling which is meant."""

    stem: str
    labels: list[Path]
    images: list[Path]


def pair_files(folder: Path, labels: Iterable[Path], images: Iterable[Path]) -> dict[str, Pair]:
    """By id. That is the stem, or where stems repeat, the path without its kinds of folder."""
    labels_of, images_of = by_stem(labels), by_stem(images)
    pairs: dict[str, Pair] = {}
    for stem in sorted(labels_of.keys() | images_of.keys()):
        own, pictures = labels_of.get(stem, []), images_of.get(stem, [])
        if len(own) <= 1 and len(pictures) <= 1:
            pairs[stem] = Pair(stem, own, pictures)
            continue
        found = list(_paired(folder, stem, own, pictures))
        for pair in found:
            is_alone = len(found) == 1 or (len(own) == 1 and bool(pair.labels))
            place = () if is_alone else place_of(folder, (pair.labels or pair.images)[0])
            pairs.setdefault("/".join([*place, stem]), pair)
    return pairs


def _paired(folder: Path, stem: str, labels: list[Path], images: list[Path]) -> Iterator[Pair]:
    """A label takes the images of its own place, or else the nearest that no other label has."""
    labels_at, images_at = _by_place(folder, labels), _by_place(folder, images)
    free = [image for place, own in images_at.items() if place not in labels_at for image in own]
    taken = set()
    for place, own in labels_at.items():
        rivals = images_at.get(place) or [i for i in free if _may_pair(folder, own[0], i)]
        nearness = [_nearness(folder, own[0], image) for image in rivals]
        best = max(nearness, default=None)
        taken.update(nearest := [image for image, each in zip(rivals, nearness) if each == best])
        yield Pair(stem, own, nearest)
    # Segmentation masks have their images' names.
    has_folders_of_images = any(map(_is_among_images, taken or images))
    rest = [i for i in free if i not in taken and _is_among_images(i) >= has_folders_of_images]
    yield from (Pair(stem, [], own) for own in _by_place(folder, rest).values())


def _by_place(folder: Path, files: list[Path]) -> dict[tuple[str, ...], list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[place_of(folder, file)].append(file)
    return dict(groups)


def _may_pair(folder: Path, label: Path, image: Path) -> bool:
    splits = {split_in(folders_of(folder, file)) for file in (label, image)}
    return len(splits - {None}) < 2


def _nearness(folder: Path, label: Path, image: Path) -> tuple[int, ...]:
    places = (" ".join(place_of(folder, file)).lower() for file in (label, image))
    here, there = (set(re.findall(r"[^\W_]+", place)) for place in places)
    return len(here & there), _is_among_images(image), label.parent == image.parent


def _is_among_images(image: Path) -> bool:
    return any(parent.name.lower() in _IMAGE_FOLDERS for parent in image.parents[:2])


def folders_of(folder: Path, file: Path) -> tuple[str, ...]:
    return file.parts[len(folder.parts) : -1]


def place_of(folder: Path, file: Path) -> tuple[str, ...]:
    """The same for `train/images/a.jpg` as for `labels/train/a.txt`."""
    return tuple(composed(p) for p in folders_of(folder, file) if not _KINDS.fullmatch(p.lower()))


def by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in files:
        found[composed(file.stem)].append(file)
    return dict(found)


def only(files: list[Path]) -> Path:
    if len(files) > 1:
        raise RcnnError(
            f"{listed([str(file) for file in files])} share a name; rename or remove all but "
            "one, or point to the folder of a single dataset"
        )
    return files[0]
