"""Score the detections and the proposals."""

import json
from typing import Any

import numpy as np

from ..cache.libraries import library_versions
from ..pipeline.evaluation.coverage import Coverage
from ..pipeline.evaluation.metrics import Scoring
from ..pipeline.evaluation.precision import class_mean, defined, sampled_curves
from ..pipeline.evaluation.tables import csv_text
from ..pipeline.evaluation.voc import GroundTruth
from .engine.manifests import FORMAT
from .engine.run import Run
from .results.reading import (
    dataset_of,
    image_files,
    metric_of,
    read_detections,
    read_scored_regions,
    split_of,
)
from .results.records import ProposalScores, Scores

_RECALLS = np.arange(51) / 50
_IOUS = np.arange(10, 21) / 20


def build(run: Run) -> Scores:
    truth, split, metric = scored_truth(run), split_of(run), metric_of(run)
    plain, regressed = scoring_of(run, "plain"), scoring_of(run)
    ap_plain, ap = plain.by_class(), regressed.by_class()
    precision = class_mean(sampled_curves(regressed.matches, regressed.outcomes, _RECALLS))
    is_labelled = dataset_of(run).test_is_labelled or run.params.evaluate.split != "test"
    lack = "no object of theirs that counts" if is_labelled else "no annotations"
    proposer = run.key("proposals" if "proposals" in run.stages else "detect")
    coverage_key = "coverage", proposer, run.params.evaluate.split
    proposals = run.remembered(coverage_key, lambda: _proposal_scores(run, truth))
    if proposals is None:  # With no regions, there are no boxes from before regression.
        ap_plain[:] = np.nan
    return Scores(
        split=split.name,
        images=[sample.id for sample in split.scored],
        metric=metric,
        map=defined(class_mean(ap)),
        map_no_regression=defined(class_mean(ap_plain)),
        ap=_by_class(truth, ap),
        ap_no_regression=_by_class(truth, ap_plain),
        why_unscored=f"{split.name} has {lack}",
        coco=regressed.coco_figures() if metric == "coco" or dataset_of(run).is_coco else None,
        precision=list(map(defined, precision)),
        proposals=proposals,
    )


def publish(run: Run) -> dict[str, str]:
    scores = run.result(Scores)
    summary = scores.model_dump(include={"map", "map_no_regression"})
    proposals = scores.proposals and scores.proposals.model_dump(
        include={"recall", "mabo", "boxes_per_image"}
    )
    metrics = summary | {
        "metric": scores.metric,
        "ap": scores.ap,
        "proposals": proposals,
    }
    if scores.coco:
        metrics["coco"] = scores.coco
    if unscored := [name for name, value in scores.ap.items() if value is None]:
        metrics["unscored"] = {"classes": unscored, "reason": scores.why_unscored}
    summary |= {name: proposals[name] for name in ("recall", "mabo") if proposals}
    return {
        "metrics.json": json.dumps(metrics, indent=2, ensure_ascii=False) + "\n",
        # DVC gives each figure a column, so it gets none for each class.
        "summary.json": json.dumps(summary, indent=2) + "\n",
        "details.json": json.dumps(details(run), ensure_ascii=False) + "\n",
        "plots/ap.csv": csv_text(("class", "ap"), scores.ap.items()),
        "plots/precision_recall.csv": csv_text(
            ("recall", "precision"), zip(_RECALLS.tolist(), scores.precision)
        ),
    }


def scored_truth(run: Run) -> GroundTruth:
    return GroundTruth(split_of(run).scored, dataset_of(run).classes)


def scoring_of(run: Run, kind: str = "regressed") -> Scoring:
    question = scored_truth(run), metric_of(run), run.params.evaluate.match_iou
    return Scoring(read_detections(run, kind), *question)


def details(run: Run) -> dict[str, Any]:
    """What a report can say of a run beyond its detections."""
    scores = run.result(Scores)
    records = {stage.name: run.record(stage.name) for stage in run.ancestry("evaluate")}
    return {
        "format": FORMAT,
        "split": scores.split,
        "images": scores.images,
        "pictures": [each.digest for each in image_files(run, split_of(run).scored)],
        "dataset_notes": dataset_of(run).notes,
        "metric": scores.metric,
        "classes": list(scores.ap),
        "map_no_regression": scores.map_no_regression,
        "proposals": scores.proposals and scores.proposals.model_dump(),
        **{key: value for record in records.values() for key, value in record.details.items()},
        "stages": {
            stage: {
                "fingerprint": run.key(stage),
                "seconds": record.seconds,
                "bytes": record.size + run.store.path(run.name(stage)).stat().st_size,
            }
            for stage, record in records.items()
        },
        "params": run.params.as_written(),
        "versions": library_versions(),
    }


def _proposal_scores(run: Run, truth: GroundTruth) -> ProposalScores | None:
    if (regions := read_scored_regions(run)) is None:
        return None
    coverage = Coverage(truth, regions)
    return ProposalScores(
        recall=defined(coverage.recall()),
        mabo=defined(coverage.mabo()),
        boxes_per_image=coverage.boxes_per_image,
        recall_by_class=_by_class(truth, coverage.recall_by_class()),
        by_count=(coverage.counts.tolist(), list(map(defined, coverage.recall_by_count()))),
        by_iou=(_IOUS.tolist(), [defined(coverage.recall(iou)) for iou in _IOUS]),
    )


def _by_class(truth: GroundTruth, values: np.ndarray) -> dict[str, float | None]:
    return dict(zip(truth.classes, map(defined, values)))
