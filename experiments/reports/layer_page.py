"""The layer study's page and tables."""

import json

from ...stages.results.reading import dataset_of, metric_of
from ..layer_study import LayerStudy
from ..paper import VOC_CLASSES
from ..provenance import provenance
from .pages import render
from .tables import Cell, Table


def layer_notes(study: LayerStudy) -> list[str]:
    verdict = (
        "This is not a reproduction of the paper: its figures are there for orientation only."
        if study.departures
        else "The data and the settings are the paper's."
    )
    ids = (each.id for each in dataset_of(study.runs[0]).test)
    return [verdict, *provenance(ids), *study.departures]


def layer_table(study: LayerStudy) -> Table:
    """Each of our rows, with the paper's beneath it where it has one."""
    classes = dataset_of(study.runs[0]).classes
    rows: list[list[Cell]] = []
    for row in study.rows:
        rows.append([row.name, row.map, *row.ap.values()])
        if row.paper:
            theirs = dict(zip(VOC_CLASSES, row.paper))
            name = f"{row.name} (paper, {study.paper_network})"
            rows.append([name, row.paper[-1], *map(theirs.get, classes)])
    return Table(["layer", "mAP", *classes], rows, " ".join(layer_notes(study)))


def layer_files(study: LayerStudy) -> dict[str, str]:
    table, notes, params = layer_table(study), layer_notes(study), study.runs[-1].params
    content = {
        "is_reproduction": not study.departures,
        "notes": notes,
        "metric": metric_of(study.runs[0]),
        "rows": [row._asdict() for row in study.rows],
        "params": params.as_written(),
    }
    return table.files("results") | {
        "results.json": json.dumps(content, indent=1, ensure_ascii=False),
        "report.html": render("layers.html", table=table.texts(), content=content),
    }
