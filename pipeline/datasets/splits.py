"""Which images train, which validate and which test. The dataset's own split is always kept."""

from contextlib import suppress
from typing import NamedTuple

from ..errors import RcnnError, listed
from .copies import draw_together, originals
from .dataset import seeded_choice
from .names import VALIDATION_NAMES
from .source import Source

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 1 / 3


class Split(NamedTuple):
    name: str
    ids: list[str]


def choose_splits(
    source: Source, train_name: str | None, test_name: str | None, notes: list[str]
) -> tuple[Split, Split]:
    train, test = _own_or_drawn(source, train_name, test_name, notes)
    if both := sorted(set(train.ids) & set(test.ids)):
        raise RcnnError(
            f"{listed(both)}: in both {train.name} and {test.name}, which would inflate the score"
        )
    notes += source.notes
    if unused := sorted(set(source.labelled_ids()).difference(train.ids, test.ids)):
        groups = _groups_among(source, unused)
        where = f", among them all of {listed(groups)}" if groups else ""
        count = f"{len(unused)} ({listed(unused, 3)})"
        notes.append(f"Labelled images in no split that is used: {count}{where}.")
    return _without_copies(source, train, test, notes), test


def scored_split(source: Source, name: str | None, notes: list[str]) -> Split:
    """For scoring alone. Where the dataset has no split, that is all of it."""
    names = source.split_names()
    is_absent = name == "test" and name not in (*names, *source.other_groups())
    if is_absent and (_is_all_one_split(source) or not _test_name(source, None)):
        return _own_or_drawn(source, None, None, notes)[1]  # as a workspace draws it
    if name := name or _test_name(source, None):
        return named(source, name)
    if _is_all_one_split(source):
        return named(source, names[0])
    if trained := [each for each in names if each in ("train", "trainval")]:
        notes.append(f"There is no test split, so all images are scored, {trained[0]}'s too.")
    return named(source, "all")


def named(source: Source, name: str) -> Split:
    names, key = [*source.split_names(), *source.other_groups()], name.lower()
    if key == "all" and key not in names:
        ids = source.labelled_ids() or source.ids()
    elif key in names or (key := key.removeprefix("instances_")) in names:
        ids = source.split(key)
    else:
        raise RcnnError(f"{source.folder}: has no split {name!r}, only: {listed([*names, 'all'])}")
    if not ids:
        raise RcnnError(f"{source.folder}: the split {name!r} is empty")
    return Split(key, ids)


def subset(split: Split, most: int | None, notes: list[str]) -> Split:
    if most is None or most >= len(split.ids):
        return split
    notes.append(f"A seeded subset of {split.name}: {most} of its {len(split.ids)} images.")
    return Split(split.name, seeded_choice(split.ids, most, "subset"))


def validation_ids(source: Source, train: Split) -> list[str]:
    if train.name == "trainval" and (name := _validation_name(source)):
        given = set(source.split(name))
        if 0 < len(ids := [id for id in train.ids if id in given]) < len(train.ids):
            return ids
    copies = originals(source, train.ids)
    return draw_together(train.ids, _VALIDATION_SHARE, 0, "validation", copies)


def _own_or_drawn(
    source: Source, train: str | None, test: str | None, notes: list[str]
) -> tuple[Split, Split]:
    names = source.split_names()
    if not test and not _is_all_one_split(source):
        test = _test_name(source, train)
        if test not in ("test", None):
            notes.append(f"There is no labelled test split, so {test} serves as one.")
    if not train:
        wanted = ("train",) if test in VALIDATION_NAMES else ("trainval", "train")
        train = next((name for name in wanted if name in names), None)
        if train == "train" and test == "test" and (val := _validation_name(source)):
            both = [*named(source, train).ids, *source.split(val)]
            return Split("trainval", list(dict.fromkeys(both))), named(source, test)
    if train and test and train != "all":
        return named(source, train), named(source, test)

    held_out = named(source, test) if test else None
    pool = named(source, train).ids if train else source.labelled_ids()
    if not train and (count := source.unlabelled_count()) > 0:
        notes.append(f"Images left out for having no annotation: {count}.")
    if not held_out:
        if others := _groups_among(source, sorted(set(source.labelled_ids()).difference(pool))):
            raise RcnnError(
                f"{source.folder}: has {train} and also {listed(others)}, but no test split. "
                f"If {others[0]} is one, set data.test_split={others[0]}; "
                "to draw one from all the images, set data.train_split=all"
            )
        ids = draw_together(pool, _TEST_SHARE, 1, "test", originals(source, pool))
        held_out = Split("test", ids)
        notes.append(f"There is no test split: a seeded draw holds out {len(ids)} of the images.")
    taken = set(held_out.ids)
    if not (rest := [id for id in pool if id not in taken]):
        raise RcnnError(f"{source.folder}: no labelled image is left to train on")
    return Split("train", rest), held_out


def _is_all_one_split(source: Source) -> bool:
    """Then its name says nothing: a single file is often called val, or a folder test."""
    names = source.split_names()
    return len(names) == 1 and set(source.split(names[0])) >= set(source.labelled_ids())


def _test_name(source: Source, train: str | None) -> str | None:
    """The first of test and val that there is, and that training leaves free."""
    wanted = ("test",) if train == "trainval" else ("test", *VALIDATION_NAMES)
    return next((name for name in wanted if name in source.split_names() and name != train), None)


def _validation_name(source: Source) -> str | None:
    return next((name for name in VALIDATION_NAMES if name in source.split_names()), None)


def _groups_among(source: Source, ids: list[str]) -> list[str]:
    """The folders or files, of no known split, that hold only such images."""
    found, among = [], set(ids)
    for name in source.other_groups() if ids else ():
        with suppress(RcnnError):
            found += [name] * among.issuperset(source.split(name))
    return found


def _without_copies(source: Source, train: Split, test: Split, notes: list[str]) -> Split:
    copies = originals(source, both := [*train.ids, *test.ids])
    tested = {copies[id] for id in test.ids if id in copies}
    if not (dropped := {id for id in train.ids if copies.get(id) in tested}):
        return train
    if len({copies.get(id, id) for id in both}) == 1:  # Nobody can take this for a real dataset.
        notes.append("Every image is the same picture, so the score means nothing.")
        return train
    names = listed(sorted(dropped), 3)
    if len(dropped) == len(train.ids):
        raise RcnnError(f"every image of {train.name} is a copy of one in {test.name}: {names}")
    notes.append(f"Kept out of training, as copies of test images: {len(dropped)} ({names}).")
    return Split(train.name, [id for id in train.ids if id not in dropped])
