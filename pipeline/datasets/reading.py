"""From a folder to a checked `Dataset`: the format, the splits and the classes."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import RcnnError, listed, raise_all
from .annotation import Annotation, Checked, check, folded
from .coco import CocoSource
from .dataset import Dataset, seeded_choice
from .files import dataset_files, dataset_folder
from .source import Source
from .voc import VocSource

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 1 / 3
_VALIDATION_NAMES = ("val", "valid", "validation")

Watch = Callable[[list[Annotation]], Iterable[Annotation]]


class Split(NamedTuple):
    name: str
    ids: list[str]


def open_source(path: Path) -> Source:
    """The dataset in a folder, or described by a COCO file."""
    if not path.exists():
        raise RcnnError(f"{path}: there is no such dataset")
    folder, files = dataset_folder(path), list(map(Path, dataset_files(path)))
    if path.is_file():
        return CocoSource(folder, files, [path])
    if any(file.suffix.lower() == ".xml" for file in files):
        return VocSource(folder, files)
    if documents := [file for file in files if file.suffix.lower() == ".json"]:
        return CocoSource(folder, files, documents)
    raise RcnnError(f"{path}: holds neither VOC annotations (.xml) nor COCO ones (.json)")


def read_dataset(
    source: Source,
    *,
    train_split: str | None = None,
    test_split: str | None = None,
    max_train_images: int | None = None,
    max_test_images: int | None = None,
    watch: Watch = iter,
    need_images: bool = True,
) -> Dataset:
    """Read and check all that training and testing will touch. Every fault is in one error."""
    notes: list[str] = []
    train, test = _choose_splits(source, train_split, test_split, notes)
    if both := sorted(set(train.ids) & set(test.ids)):
        raise RcnnError(
            f"{listed(both)}: in both {train.name} and {test.name}, which would inflate the score"
        )
    train, test = _subset(train, max_train_images, notes), _subset(test, max_test_images, notes)
    return _assemble(source, train, test, notes, watch, need_images=need_images)


def read_truth(source: Source, split: str | None = None) -> Dataset:
    """Only a test split's annotations, which is enough to score with. Images may be absent."""
    notes: list[str] = []
    names = source.split_names()
    if split := split or _test_name(source, None):
        test = _named(source, split)
    elif isinstance(source, CocoSource) and len(names) == 1:
        test = _named(source, names[0])
    else:
        test = _choose_splits(source, None, None, notes)[1]
    return _assemble(source, Split("", []), test, notes, iter, need_images=False)


def all_classes(source: Source) -> list[str]:
    """The classes of every annotation, whichever split it is in."""
    return _classes([source.annotation(id) for id in source.labelled_ids()], [])


def _named(source: Source, name: str) -> Split:
    if name.lower() not in (names := source.split_names()):
        raise RcnnError(f"{source.folder}: has no split {name!r}, only: {listed(names) or 'none'}")
    if not (ids := source.split(name.lower())):
        raise RcnnError(f"{source.folder}: the split {name!r} is empty")
    return Split(name.lower(), ids)


def _test_name(source: Source, train: str | None) -> str | None:
    """The first of test and val that there is, and that training leaves free."""
    wanted = ("test",) if train == "trainval" else ("test", *_VALIDATION_NAMES)
    names = [name for name in wanted if name in source.split_names() and name != train]
    # COCO keeps its test labels to itself, and everyone scores on val.
    if isinstance(source, CocoSource) and len(names) > 1:
        names.sort(key=lambda name: not any(map(source.is_labelled, source.split(name))))
    return names[0] if names else None


def _choose_splits(
    source: Source, train: str | None, test: str | None, notes: list[str]
) -> tuple[Split, Split]:
    names = source.split_names()
    is_one_file = isinstance(source, CocoSource) and len(names) == 1
    if not test and not is_one_file and (test := _test_name(source, train)) not in ("test", None):
        notes.append(f"There is no labelled test split, so {test} serves as one.")
    if not train:
        wanted = ("train",) if test in _VALIDATION_NAMES else ("trainval", "train")
        train = next((name for name in wanted if name in names), None)
        if train == "train" and test == "test" and (val := _validation_name(source)):
            both = [*_named(source, train).ids, *source.split(val)]
            return Split("trainval", list(dict.fromkeys(both))), _named(source, test)

    if train and test:
        return _named(source, train), _named(source, test)
    pool = _named(source, train).ids if train else source.labelled_ids()
    if not train and (count := source.unlabelled_count()) > 0:
        notes.append(f"Images left out for having no annotation: {count}.")
    if test:
        held_out = _named(source, test)
    else:
        count = max(1, round(len(pool) * _TEST_SHARE))
        held_out = Split("test", seeded_choice(pool, count, "test"))
        notes.append(f"There is no test split: a seeded draw holds out {count} of the images.")
    taken = set(held_out.ids)
    if not (rest := [id for id in pool if id not in taken]):
        raise RcnnError(f"{source.folder}: no labelled image is left to train on")
    return Split("train", rest), held_out


def _subset(split: Split, most: int | None, notes: list[str]) -> Split:
    if most is None or most >= len(split.ids):
        return split
    notes.append(f"A seeded subset of {split.name}: {most} of its {len(split.ids)} images.")
    return Split(split.name, seeded_choice(split.ids, most, "subset"))


def _assemble(
    source: Source, train: Split, test: Split, notes: list[str], watch: Watch, *, need_images: bool
) -> Dataset:
    test_is_labelled = any(source.is_labelled(id) for id in test.ids)
    if not test_is_labelled:
        notes.append(f"The split {test.name} has no annotations, so it cannot be scored.")
    annotations, faults = [], []
    for split, need_labels in ((train, True), (test, test_is_labelled)):
        for id in split.ids:
            try:
                if need_labels and not source.is_labelled(id):
                    raise RcnnError(f"{id!r} is listed in {split.name} but has no annotation file")
                annotation = source.annotation(id)
                if need_images and annotation.image is None:
                    raise RcnnError(f"{annotation.source}: its image is missing")
                annotations.append(annotation)
            except RcnnError as error:
                faults.append(str(error))

    classes = _classes(annotations, source.declared_classes)
    labels = {folded(name): index for index, name in enumerate(classes)}
    checked: dict[str, Checked] = {}
    for annotation in watch(annotations):
        try:
            result = check(annotation, source.folder, labels, check_pixels=need_images)
            checked[annotation.id] = result
        except RcnnError as error:
            faults.append(str(error))
    raise_all(faults)

    if clipped := sum(result.clipped for result in checked.values()):
        notes.append(f"Boxes clipped to their image: {clipped}.")
    if assumed := [id for id, result in checked.items() if result.turn_assumed]:
        notes.append(
            f"Boxes are taken as drawn on the upright picture of {listed(assumed)}: EXIF turns "
            "them, and their annotations fit either way."
        )
    return Dataset(
        classes,
        [checked[id].sample for id in train.ids],
        [checked[id].sample for id in test.ids],
        _validation_ids(source, train),
        train.name,
        test.name,
        test_is_labelled,
        source.metric,
        notes,
    )


def _classes(annotations: list[Annotation], declared: list[str]) -> list[str]:
    """Each class once, in its most common spelling, in alphabetical order."""
    uses = Counter(item.name.strip() for each in annotations for item in each.objects)
    uses.update(name.strip() for name in declared)
    spellings = {folded(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return [spellings[key] for key in sorted(spellings)]


def _validation_name(source: Source) -> str | None:
    return next((name for name in _VALIDATION_NAMES if name in source.split_names()), None)


def _validation_ids(source: Source, train: Split) -> list[str]:
    if train.name == "trainval" and (name := _validation_name(source)):
        given = set(source.split(name))
        if 0 < len(ids := [id for id in train.ids if id in given]) < len(train.ids):
            return ids
    return seeded_choice(train.ids, round(len(train.ids) * _VALIDATION_SHARE), "validation")
