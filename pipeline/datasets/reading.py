"""From a folder to a checked `Dataset`: its format, its images and its classes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..errors import RcnnError, listed, raise_all
from .annotation import Annotation, Checked, check, classes_of
from .coco import CocoSource, coco_files, has_keys
from .dataset import Dataset
from .files import (
    IMAGE_SUFFIXES,
    YAML_SUFFIXES,
    dataset_files,
    dataset_folder,
    visible_files,
    with_suffix,
)
from .names import folded
from .results import devkit_name
from .source import Source
from .splits import Split, choose_splits, scored_split, subset, validation_ids
from .voc import VocSource, root_tag, voc_files
from .yolo import YoloSource, yolo_files

_LONGEST_FILE_NAME = 255  # bytes
_ADVICE = "export the labels as PASCAL VOC, COCO or YOLO"

Watch = Callable[[list[Annotation]], Iterable[Annotation]]


def open_source(path: Path) -> Source:
    """The dataset in a folder, or described by a COCO file or by YOLO's YAML file."""
    if not path.exists():
        raise RcnnError(f"{path}: there is no such dataset")
    folder, files = dataset_folder(path), list(map(Path, dataset_files(path)))
    if path.is_file() and path.suffix.lower() not in YAML_SUFFIXES:
        _refuse_other_formats([path])
        return CocoSource(folder, files, [path])
    xml = [] if path.is_file() else voc_files(files)
    # A few files in VOC's format are strays, if another format describes far more images.
    stems = {file.stem for file in with_suffix(files, *IMAGE_SUFFIXES)}
    if not xml or 2 * len(xml) < len(stems):
        if path.is_dir() and (documents := coco_files(files)):
            source = CocoSource(folder, files, documents)
            if not xml or _image_count(source) > 2 * len(xml):
                return source
        if len(texts := yolo_files(files)) > 2 * len(xml):
            return YoloSource(folder, files, texts, path)
    if xml:
        return VocSource(folder, files, xml)
    _refuse_other_formats([*files, *visible_files(folder, [".csv"])])
    raise RcnnError(
        f"{path}: holds no annotations of VOC (.xml) or COCO (.json), and no images with YOLO's "
        "(.txt, in UTF-8)"
    )


def _image_count(source: Source) -> int:
    with suppress(RcnnError):
        return len(source.ids())
    return 0


def _refuse_other_formats(files: list[Path]) -> None:
    for file in files:
        suffix = file.suffix.lower()
        for name, fits in (
            ("CVAT's XML", suffix == ".xml" and root_tag(file) == "annotations"),
            ("LabelMe's JSON", suffix == ".json" and has_keys(file, "shapes", "imagePath")),
            ("CSV", suffix == ".csv"),
        ):
            if fits:
                raise RcnnError(f"{file}: {name} is not read; {_ADVICE}")


def read_dataset(
    source: Source,
    *,
    train_split: str | None = None,
    test_split: str | None = None,
    max_train_images: int | None = None,
    max_test_images: int | None = None,
    watch: Watch = iter,
) -> Dataset:
    """Read and check all that training and testing will touch. Every fault is in one error."""
    notes: list[str] = []
    train, test = choose_splits(source, train_split, test_split, notes)
    train, test = subset(train, max_train_images, notes), subset(test, max_test_images, notes)
    dataset = _assemble(source, train, test, notes, watch, need_images=True)
    for name in dataset.classes:
        if len(devkit_name(max(test.name, "val", key=len), name).encode()) > _LONGEST_FILE_NAME:
            raise RcnnError(f"the class {name} is too long for the name of its results file")
    if broken := [repr(id) for id in (*train.ids, *test.ids) if len(id.splitlines()) > 1]:
        raise RcnnError(f"{listed(broken)}: a results file cannot hold a name with a line break")
    return dataset


def read_truth(source: Source, split: str | None = None, ids: Sequence[str] = ()) -> Dataset:
    """Only the annotations to score with: those of a split, or of `ids` under its name.

    Images may be absent.
    """
    notes: list[str] = []
    if split and ids:
        names = [*source.split_names(), *source.other_groups()]
        for name in sorted(names, key=lambda name: name != split):
            if set(source.split(name)).issuperset(ids):
                break
        else:
            if absent := sorted(set(ids).difference(source.ids())):
                raise RcnnError(f"{source.folder}: lacks the run's images {listed(absent, 3)}")
        test = Split(split, list(ids))
    else:
        test = scored_split(source, split, notes)
    return _assemble(source, Split("", []), test, notes, iter, need_images=False)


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

    classes = classes_of(annotations, source.declared_classes)
    labels = {folded(name): index for index, name in enumerate(classes)}
    checked: dict[str, Checked] = {}
    for annotation in watch(annotations):
        try:
            result = check(annotation, source.folder, labels, check_pixels=need_images)
            checked[annotation.id] = result
        except RcnnError as error:
            faults.append(str(error))
    raise_all(faults)
    return Dataset(
        classes,
        [checked[id].sample for id in train.ids],
        [checked[id].sample for id in test.ids],
        validation_ids(source, train),
        train.name,
        test.name,
        test_is_labelled,
        source.metric,
        [*notes, *_remarks(checked)],
        source.is_coco,
        _class_numbers(source, classes, test),
    )


def _remarks(checked: dict[str, Checked]) -> Iterator[str]:
    if clipped := sum(result.clipped for result in checked.values()):
        yield f"Boxes clipped to their image: {clipped}."
    if assumed := [id for id, result in checked.items() if result.turn_assumed]:
        yield (
            f"Boxes are taken as drawn on the upright picture of {listed(assumed)}: EXIF turns "
            "them, and their annotations fit either way."
        )
    if short := [result.sample.file for result in checked.values() if result.is_short]:
        yield f"Read, though the last few bytes are missing: {listed(short)}."


def _class_numbers(source: Source, classes: list[str], test: Split) -> list[int | str]:
    """The dataset's own, where it declares its classes."""
    declared = source.numbering(test.ids).classes if source.declared_classes else {}
    numbers = {folded(name): number for number, name in declared.items()}
    first = 1 + max((each for each in declared if isinstance(each, int)), default=0)
    unused = count(first)
    return [numbers[key] if (key := folded(name)) in numbers else next(unused) for name in classes]
