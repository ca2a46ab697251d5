"""Score the detections and the proposals."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np

from ..cache.store import FORMAT, Artefact
from ..pipeline.scoring.coverage import Coverage
from ..pipeline.scoring.matching import Matches, Truth
from ..pipeline.scoring.precision import average_precisions, class_mean, defined, sampled_curves
from .building import ancestry
from .detect import read_detections, scored_truth
from .inputs import read_proposals
from .run import Run
from .tables import csv_text

_RECALLS = np.arange(51) / 50
_IOUS = np.arange(10, 21) / 20
_LIBRARIES = ("classic-rcnn", "torch", "torchvision", "timm", "numpy", "numba")


def build(run: Run) -> Artefact:
    dataset, match_iou = run.dataset, run.params.evaluate.match_iou
    truth = scored_truth(run)
    plain, regressed = (
        Matches(read_detections(run, kind), truth) for kind in ("plain", "regressed")
    )
    ap_plain, ap = (
        average_precisions(matches, matches.outcomes(match_iou), run.metric)
        for matches in (plain, regressed)
    )
    coverage = _coverage(run, truth)

    def by_class(values: np.ndarray) -> dict[str, float | None]:
        return dict(zip(dataset.classes, map(defined, values)))

    metrics: dict[str, Any] = {
        "map": defined(class_mean(ap)),
        "map_no_regression": defined(class_mean(ap_plain)),
        "metric": run.metric,
        "ap": by_class(ap),
        "proposals": {
            "recall": defined(coverage.recall()),
            "mabo": defined(coverage.mabo()),
            "boxes_per_image": coverage.boxes_per_image,
        },
    }
    if unscored := [name for name, value in metrics["ap"].items() if value is None]:
        metrics["unscored"] = {
            "classes": unscored,
            "reason": f"{run.scored_split} has no object of theirs that counts"
            if dataset.test_is_labelled or run.params.evaluate.split != "test"
            else f"{run.scored_split} has no annotations",
        }
    precision = class_mean(sampled_curves(regressed, regressed.outcomes(match_iou), _RECALLS))
    curves = {
        "recall_by_class": by_class(coverage.recall_by_class()),
        "by_count": [coverage.counts.tolist(), list(map(defined, coverage.recall_by_count()))],
        "by_iou": [_IOUS.tolist(), [defined(coverage.recall(iou)) for iou in _IOUS]],
    }
    meta = {
        "split": run.scored_split,
        "images": [sample.id for sample in truth.samples],
        "metrics": metrics,
        "ap_no_regression": by_class(ap_plain),
        "proposals": curves,
        "precision": list(map(defined, precision)),
    }
    return Artefact(meta=meta)


def publish(run: Run) -> dict[str, str]:
    meta = run.result("evaluate").meta
    metrics = meta["metrics"]
    return {
        "metrics.json": json.dumps(metrics, indent=2, ensure_ascii=False) + "\n",
        "details.json": json.dumps(details(run), ensure_ascii=False) + "\n",
        "plots/ap.csv": csv_text(("class", "ap"), metrics["ap"].items()),
        "plots/precision_recall.csv": csv_text(
            ("recall", "precision"), zip(_RECALLS.tolist(), meta["precision"])
        ),
    }


def details(run: Run) -> dict[str, Any]:
    """What a report can say of a run beyond its detections."""
    meta = run.result("evaluate").meta
    return {
        "format": FORMAT,
        "split": meta["split"],
        "images": meta["images"],
        "classes": run.dataset.classes,
        "notes": run.result("proposals").meta["notes"],
        "map_no_regression": meta["metrics"]["map_no_regression"],
        "proposals": meta["metrics"]["proposals"] | meta["proposals"],
        "mining": run.result("svm").meta["rounds"],
        "finetune": run.result("finetune").meta["curve"],
        "stages": {
            stage.name: {
                "fingerprint": run.key(stage.name),
                "seconds": run.result(stage.name).meta["seconds"],
                "bytes": sum(run.store.path(n).stat().st_size for n in run.artefacts(stage.name)),
            }
            for stage in ancestry(run, "evaluate")
        },
        "params": run.params.model_dump(),
        "versions": {name: version(name) for name in _LIBRARIES},
    }


def _coverage(run: Run, truth: Truth) -> Coverage:
    def measure() -> Coverage:
        proposals = read_proposals(run)
        return Coverage(truth, [proposals[sample.id] for sample in truth.samples])

    return run.remembered(("coverage", run.key("proposals"), run.params.evaluate.split), measure)
