"""Train the scorer: SVMs by hard negative mining, or else take the fine-tuned softmax."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from ..cache.store import Artefact
from ..pipeline.regions import Regions
from ..pipeline.scorer import Scorer
from ..pipeline.svm.mining import Problem, Round, train_svms
from .inputs import read_regions
from .run import Run
from .tables import csv_text

log = logging.getLogger(__name__)


def build(runs: Sequence[Run]) -> list[Artefact]:
    """The runs share their features, which are read once for them all."""
    mining = [run for run in runs if run.params.detect.scorer == "svm"]
    mined = iter(_mine(mining) if mining else [])
    return [next(mined) if run.params.detect.scorer == "svm" else _softmax(run) for run in runs]


def publish(run: Run) -> dict[str, str]:
    classes, rounds = run.dataset.classes, run.result("svm").meta["rounds"]
    rows = [(classes[label], *rest) for label, *rest in rounds]
    return {"plots/mining.csv": csv_text(("class", *Round._fields[1:]), rows)}


def _mine(runs: list[Run]) -> list[Artefact]:
    first = runs[0]
    layer, classes = first.params.features.layer, len(first.dataset.classes)
    problems = [
        Problem({sample.id for sample in run.training_samples}, **run.params.svm.model_dump())
        for run in runs
    ]
    samples = [s for s in first.dataset.train if any(s.id in p.ids for p in problems)]

    def read() -> Iterable[Regions]:
        return first.machine.track(read_regions(first, samples, [layer]), len(samples), "svm")

    results = train_svms(read, layer, classes, problems, first.machine.cores)
    if len(results) == 1:
        rounds = results[0][1]
        last = {each.label: each for each in rounds}.values()
        log.info(
            "svm: %d rounds, at most %d negatives in a cache, summed objective %.3f",
            len(rounds),
            max((each.negatives for each in rounds), default=0),
            sum(each.objective for each in last),
        )
    return [Artefact(scorer._asdict(), {"rounds": rounds}) for scorer, rounds in results]


def _softmax(run: Run) -> Artefact:
    head, dataset = run.result("finetune").arrays, run.dataset
    seen = np.concatenate([sample.training_labels for sample in dataset.train])
    scorer = Scorer(head["weight"], head["bias"], np.isin(np.arange(len(dataset.classes)), seen))
    return Artefact(scorer._asdict(), {"rounds": []})
