"""What the formats with an annotation file for each image share: their ids and their splits."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..errors import RcnnError
from .annotation import Annotation, classes_of
from .dataset import Metric
from .files import IMAGE_SUFFIXES, composed, with_suffix
from .names import VALIDATION_NAMES, split_in
from .pairing import Pair, folders_of, only, pair_files, place_of
from .source import Numbering
from .text import numbered_lines

_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")  # in VOC's lists for one class
_YEAR = re.compile(r"VOC20\d\d(?=/ImageSets/Main/)")
_HELD_OUT = ("test", *VALIDATION_NAMES)
_PLAIN_NAMES = ("trainval", "train", *_HELD_OUT)


class PairedSource:
    """Splits come from lists of names, or else from the names of folders."""

    is_coco = False

    def __init__(self, folder: Path, files: list[Path], labels: list[Path]) -> None:
        self.folder = folder
        self.metric: Metric = "11point"
        self.declared_classes: list[str] = []
        self.notes: list[str] = []
        self.pairs = pair_files(folder, labels, with_suffix(files, *IMAGE_SUFFIXES))
        self._by_stem = defaultdict(list)
        for id, pair in self.pairs.items():
            self._by_stem[pair.stem].append(id)
        self._texts = sorted(set(with_suffix(files, ".txt")).difference(labels))

    def read(self, file: Path, id: str, image: Path | None) -> Annotation:
        raise NotImplementedError

    def split_names(self) -> list[str]:
        """Folders stand in for the side, training or held out, that has no list."""
        names = list(self._lists)
        sides = {name in _HELD_OUT for name in names if name in _PLAIN_NAMES}
        return names + [name for name in self._split_folders if (name in _HELD_OUT) not in sides]

    def other_groups(self) -> list[str]:
        names = self.split_names()
        return [name for name in self._folders if name not in names]

    def split(self, name: str) -> list[str]:
        if name not in self._lists:
            return self._folders[name]
        return list(dict.fromkeys(id for file in self._lists[name] for id in self.listed_in(file)))

    def ids(self) -> list[str]:
        return list(self.pairs)

    def labelled_ids(self) -> list[str]:
        return sorted(filter(self.is_labelled, self.pairs))

    def unlabelled_count(self) -> int:
        return len(self.pairs) - len(self.labelled_ids())

    def is_labelled(self, id: str) -> bool:
        return id in self.pairs and bool(self.pairs[id].labels)

    def image(self, id: str) -> Path | None:
        return only(images) if id in self.pairs and (images := self.pairs[id].images) else None

    def annotation(self, id: str) -> Annotation:
        if id in self.pairs and (labels := self.pairs[id].labels):
            found = self.read(only(labels), id, self.image(id))
        else:
            found = Annotation(id, id, self.image(id), None, [])
        return found._replace(number=self._numbers.get(id, id))

    def numbering(self, ids: Collection[str]) -> Numbering:
        """Converters count the classes from 1: in their declared order, or else alphabetically."""
        classes = self.declared_classes or classes_of(map(self.annotation, self.labelled_ids()))
        images = {str(number): id for id, number in self._numbers.items()}
        return Numbering(images, dict(enumerate(classes, start=1)))

    def listed_in(self, file: Path) -> list[str]:
        """Lists hold ids, file names or whole paths."""
        return [self._id(line.strip(), file) for _, line in numbered_lines(file)]

    def split_of(self, pair: Pair) -> str | None:
        """The split that its folders name. Inner ones are often classes, such as VOC's train."""
        return self._named_by(pair, -1 if self._shares_an_outer_name else 1)

    @cached_property
    def _shares_an_outer_name(self) -> bool:
        """As where `training/` holds both `train/` and `test/`."""
        outer = {self._named_by(pair, 1) for pair in self.pairs.values() if pair.labels}
        return len(outer - {None}) == 1

    def _named_by(self, pair: Pair, step: int) -> str | None:
        paths = (folders_of(self.folder, file) for file in (*pair.labels[:1], *pair.images[:1]))
        return next(filter(None, (split_in(parts[::step]) for parts in paths)), None)

    def _id(self, line: str, file: Path) -> str:
        *folders, name = re.split(r"[/\\]", composed(line))
        if name not in self._by_stem:
            name = _CLASS_FLAG.sub("", name)
        stem, _, suffix = name.rpartition(".")
        if name not in self._by_stem and f".{suffix.lower()}" in (*IMAGE_SUFFIXES, ".xml", ".txt"):
            name = stem
        if len(ids := self._by_stem.get(name, [name])) == 1:
            return ids[0]

        def nearness(id: str) -> tuple[int, ...]:
            pair, place = self.pairs[id], set(id.split("/")[:-1])
            in_line, near_list = len(place & {*folders}), len(place & {*file.parts})
            return (
                in_line,
                self.split_of(pair) == split_in((file.stem,)),
                near_list,
                len(pair.labels),
            )

        best = max(map(nearness, ids))
        if len(nearest := [id for id in ids if nearness(id) == best]) > 1:
            raise RcnnError(f"{file}: {line} could be {' or '.join(nearest[:2])}; give its folder")
        return nearest[0]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """Converters read an id's digits as one number. Those that would clash get none."""
        owners = defaultdict(list)
        for id in self.pairs:
            if re.fullmatch("[0-9]{1,18}", digits := id.replace("_", "")):
                owners[int(digits)].append(id)
        return {ids[0]: number for number, ids in owners.items() if len(ids) == 1}

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """Ids by the split that their folders name, or else by their outermost folder."""
        groups = defaultdict(list)
        for id, pair in self.pairs.items():
            place = place_of(self.folder, (pair.labels or pair.images)[0])
            if name := self.split_of(pair) or (place and place[0].lower()):
                groups[name].append(id)
        return {name: [*filter(self.is_labelled, ids)] or ids for name, ids in groups.items()}

    @property
    def _split_folders(self) -> list[str]:
        """One without labels is a split only if the user names it."""
        folders = self._folders.items()
        return [name for name, ids in folders if split_in((name,)) and self.is_labelled(ids[0])]

    @cached_property
    def _lists(self) -> dict[str, list[Path]]:
        # VOC repeats the names under ImageSets/Layout and ImageSets/Segmentation.
        main = [file for file in self._texts if file.parent.name.lower() == "main"]
        named, spelled = defaultdict(list), defaultdict(list)
        for file in main or self._texts:
            name, split = file.stem.lower(), split_in((file.stem,))
            if main or name in _PLAIN_NAMES:
                named[name].append(file)
            if split and name not in _PLAIN_NAMES:
                spelled[split].append(file)
        lists = {name: self._joined(name, files) for name, files in named.items()}
        # VOC's lists for single classes, such as cat_train, make up their split together.
        others = {k: list(filter(self._is_list, spelled[k])) for k in spelled if k not in lists}
        others = {name: files for name, files in others.items() if files}
        return lists | (others if main or self._is_a_split(others) else {})

    def _is_a_split(self, lists: dict[str, list[Path]]) -> bool:
        """Loosely named lists may be notes, or the folds of a cross-validation."""
        sides: tuple[set[str], set[str]] = set(), set()
        for name, files in lists.items():
            sides[name in _HELD_OUT].update(id for file in files for id in self.listed_in(file))
        has_folders = any(name in _HELD_OUT for name in self._split_folders)
        return bool(sides[1]) and sides[0].isdisjoint(sides[1]) and not has_folders

    def _is_list(self, file: Path) -> bool:
        with suppress(RcnnError):
            return any(id in self.pairs for id in self.listed_in(file))
        return False

    def _joined(self, name: str, files: list[Path]) -> list[Path]:
        """Several years of VOC train together, and 2007's test set is the one with labels."""
        years = {match[0]: file for file in files if (match := _YEAR.search(file.as_posix()))}
        if len(files) == 1 or len(years) < len(files):
            return files if split_in((name,)) != name else [only(files)]
        if name == "test" and "VOC2007" in years:
            return [years["VOC2007"]]
        if name in ("trainval", "train") and not self.notes:
            self.notes.append(f"The training images of {' and '.join(years)} are joined.")
        return files
