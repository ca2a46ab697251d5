"""Read and check the dataset."""

import logging
from collections import Counter

from ..pipeline.datasets.dataset import Dataset
from ..pipeline.datasets.reading import open_source, read_dataset
from ..pipeline.errors import RcnnError, listed
from .engine.run import Run
from .results.reading import dataset_of
from .results.records import Prepared

log = logging.getLogger(__name__)


def build(run: Run) -> Prepared:
    dataset = read_dataset(
        open_source(run.data_path),
        **run.params.data.model_dump(exclude={"path"}),
        watch=lambda images: run.machine.track(images, len(images), "prepare"),
    )
    _summarise(dataset)
    return Prepared(dataset=dataset.to_json())


def publish(run: Run) -> dict[str, str]:
    dataset = dataset_of(run)
    parts = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return {
        f"splits/{name}.txt": "".join(f"{sample.id}\n" for sample in samples)
        for name, samples in parts.items()
    }


def _summarise(dataset: Dataset) -> None:
    train, test = (
        Counter(dataset.classes[label] for sample in part for label in sample.gt_labels)
        for part in (dataset.train, dataset.test)
    )
    if not train:
        raise RcnnError(f"the split {dataset.train_split} has no object to learn from")
    log.info(
        "Training on %d images (%s), testing on %d (%s).",
        *(len(dataset.train), dataset.train_split, len(dataset.test), dataset.test_split),
    )
    counts = [f"{name} {train[name]}/{test[name]}" for name in dataset.classes]
    log.info("Objects in training/test: %s.", listed(counts, most=30))
    for note in dataset.notes:
        log.info("%s", note)
    if untrained := [name for name in dataset.classes if not train[name]]:
        log.warning("No training object, so never detected: %s.", listed(untrained))
