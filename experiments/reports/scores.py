"""A comparison's numbers, as JSON and as tables."""

import json
from typing import Any

from ..comparison import Comparison
from .tables import Table

METRICS = {"11point": "11-point AP", "area": "Area AP", "coco": "COCO's AP"}
PAGE = "report.html"
MAIN_FILES = (PAGE, *(f"results.{kind}" for kind in ("csv", "md", "tex", "json")))


def summary(comparison: Comparison) -> dict[str, Any]:
    """What `rcnn evaluate --json` prints."""
    runs = comparison.runs
    return {
        "runs": [run.to_json(runs[0], diagnosed=comparison.is_thorough) for run in runs],
        "failures": comparison.failures,
        "metric": comparison.metric,
        "match_iou": comparison.match_iou,
        "split": comparison.split,
        "images": len(comparison.truth.samples),
        "notes": comparison.notes,
    }


def question(comparison: Comparison) -> str:
    iou = "0.5 to 0.95" if comparison.metric == "coco" else f"{comparison.match_iou:g}"
    images = len(comparison.truth.samples)
    return f"{METRICS[comparison.metric]} at IoU {iou} on {images} images of {comparison.split}."


def score_table(comparison: Comparison) -> Table:
    rows = [
        [run["name"], run["map"], *(run["map_interval"] or (None, None)), *run["ap"].values()]
        for run in summary(comparison)["runs"]
    ]
    header = ["run", "mAP", "95% from", "95% to", *comparison.truth.classes]
    caption = " ".join([question(comparison), *comparison.notes])
    return Table(header, rows, caption, contests=(1, *range(4, len(header))))


def coco_table(comparison: Comparison) -> Table | None:
    if not (figures := {run.name: run.coco for run in comparison.runs if run.coco}):
        return None
    rows = [[name, *own.values()] for name, own in figures.items()]
    header = ["run", *next(iter(figures.values()))]
    return Table(header, rows, "COCO's twelve figures.", contests=range(1, len(header)))


def score_files(comparison: Comparison) -> dict[str, str]:
    files, coco = score_table(comparison).files("results"), coco_table(comparison)
    files["results.json"] = json.dumps(summary(comparison), indent=1, ensure_ascii=False)
    return files | (coco.files("coco") if coco else {})
