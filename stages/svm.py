"""Train the scorer: SVMs by hard negative mining, or else take the fine-tuned softmax."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from ..pipeline.evaluation.tables import csv_text
from ..pipeline.features.regions import Regions
from ..pipeline.heads.svm.mining import Round, SvmConfig, train_svms
from .engine.devices import scoring_device
from .engine.run import Run
from .results.reading import dataset_of, layer_of, most_regions, read_regions, split_of
from .results.records import Classifiers, Network

log = logging.getLogger(__name__)


def build(runs: Sequence[Run]) -> list[Classifiers]:
    """The runs share their features, which are read once for them all."""
    mining = [run for run in runs if run.params.detect.scorer == "svm"]
    mined = iter(_mine(mining) if mining else [])
    return [next(mined) if run.params.detect.scorer == "svm" else _softmax(run) for run in runs]


def publish(run: Run) -> dict[str, str]:
    classes, rounds = dataset_of(run).classes, run.result(Classifiers).details["mining"]
    rows = [(classes[label], *rest) for label, *rest in rounds]
    return {"plots/mining.csv": csv_text(("class", *Round._fields[1:]), rows)}


def _mine(runs: list[Run]) -> list[Classifiers]:
    first = runs[0]
    layer, classes = layer_of(first), len(dataset_of(first).classes)
    configs = [
        SvmConfig({sample.id for sample in split_of(run).training}, **run.params.svm.model_dump())
        for run in runs
    ]
    samples = [s for s in dataset_of(first).train if any(s.id in c.ids for c in configs)]

    def read() -> Iterable[Regions]:
        return first.machine.track(read_regions(first, samples, [layer]), len(samples), "svm")

    device = scoring_device(first, "svm", most_regions(first, samples))
    results = train_svms(read, layer, classes, configs, first.machine.cores, device)
    if len(results) == 1:
        rounds = results[0][1]
        last = {each.label: each for each in rounds}.values()
        log.info(
            "svm: %d rounds, at most %d negatives in a cache, summed objective %.3f",
            len(rounds),
            max((each.negatives for each in rounds), default=0),
            sum(each.objective for each in last),
        )
    return [
        Classifiers(**scorer._asdict(), details={"mining": rounds}) for scorer, rounds in results
    ]


def _softmax(run: Run) -> Classifiers:
    head, dataset = run.store.load(str(run.result(Network).head)).arrays, dataset_of(run)
    seen = np.concatenate([sample.gt_labels for sample in split_of(run).training])
    trained = np.isin(np.arange(len(dataset.classes)), seen)
    return Classifiers(
        weights=head["weight"], bias=head["bias"], trained=trained, details={"mining": []}
    )
