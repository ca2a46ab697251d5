"""The lineage's page, table and plot."""

import json

from rich.filesize import decimal

from ...stages.engine.durations import duration
from ...stages.results.reading import dataset_of, metric_of
from ...stages.results.records import Scores
from ..lineage import Lineage
from ..paper import LINEAGE
from ..provenance import provenance
from .charts import Chart, Series, chart_files, lines
from .pages import Files, render
from .scores import METRICS
from .tables import Cell, Table


def lineage_notes(study: Lineage) -> list[str]:
    first = study.runs[0]
    scores, backbone = first.result(Scores), first.params.backbone.name
    notes = [
        f"{METRICS[metric_of(first)]} on {len(scores.images)} images of {scores.split}, "
        f"with {backbone}.",
        "The published figures are for all of VOC 2007 and a fine-tuned VGG16, so they show only "
        "how the methods ranked.",
        "Training time and disk count shared stages for every method, and leave out the time of "
        "shards that were in the store already.",
    ]
    for run in study.runs:
        if "proposals" in run.stages and (budget := run.params.proposals.max_boxes):
            notes.append(f"{run.params.method.name} has only {budget} proposals an image.")
    return [*notes, *provenance(scores.images), *dataset_of(first).notes]


def lineage_table(study: Lineage) -> Table:
    header = ["method", "mAP", "95% from", "95% to", "s an image", "training", "disk", "published"]
    rows: list[list[Cell]] = [
        [
            *(each.method, each.map, *(each.interval or (None, None))),
            *(f"{each.seconds_an_image:.3f}", duration(each.training_seconds), decimal(each.disk)),
            LINEAGE.get(each.method),
        ]
        for each in study.entries
    ]
    return Table(header, rows, " ".join(lineage_notes(study)), contests=[1])


def lineage_files(study: Lineage) -> Files:
    table, notes, chart = lineage_table(study), lineage_notes(study), _chart(study)
    content = {
        "notes": notes,
        "methods": [
            entry._asdict() | {"params": run.params.as_written()}
            for entry, run in zip(study.entries, study.runs)
        ],
    }
    dataset = study.runs[0].image_folder.name
    return {
        **table.files("results"),
        **chart_files([chart]),
        "results.json": json.dumps(content, indent=1, ensure_ascii=False),
        "report.html": render(
            "lineage.html", dataset=dataset, table=table, notes=notes, chart=chart
        ),
    }


def _chart(study: Lineage) -> Chart:
    series = [
        Series(each.method, index, [1000 * each.seconds_an_image], [middle], [low], [high])
        for index, each in enumerate(study.entries)
        if each.map is not None and each.interval
        for middle, low, high in [[100 * value for value in (each.map, *each.interval)]]
    ]
    title = "Accuracy against speed"
    return lines(title, series, "milliseconds an image", "mAP (%)", markers=True, named=True)
