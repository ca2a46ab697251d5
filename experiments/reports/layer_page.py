"""The layer study's page and tables."""

import json

import numpy as np

from ...stages.results.reading import dataset_of, metric_of
from ..layer_study import LayerStudy
from ..paper import VOC_CLASSES
from ..provenance import provenance
from .charts import Chart, bars, chart_files
from .pages import Files, render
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
    published = []
    for row in study.rows:
        rows.append([row.name, row.map, *row.ap.values()])
        if row.paper:
            theirs = dict(zip(VOC_CLASSES, row.paper))
            name = f"{row.name} (paper, {study.paper_network})"
            published.append(len(rows))
            rows.append([name, row.paper[-1], *map(theirs.get, classes)])
    header, caption = ["layer", "mAP", *classes], " ".join(layer_notes(study))
    return Table(header, rows, caption, range(1, len(header)), published)


def layer_files(study: LayerStudy) -> Files:
    table, notes, params = layer_table(study), layer_notes(study), study.runs[-1].params
    content = {
        "is_reproduction": not study.departures,
        "notes": notes,
        "metric": metric_of(study.runs[0]),
        "rows": [row._asdict() for row in study.rows],
        "params": params.as_written(),
    }
    chart, dataset = _chart(study), study.runs[0].image_folder.name
    return {
        **table.files("results"),
        **chart_files([chart]),
        "results.json": json.dumps(content, indent=1, ensure_ascii=False),
        "report.html": render(
            "layers.html", dataset=dataset, table=table, chart=chart, content=content
        ),
    }


def _chart(study: LayerStudy) -> Chart:
    figures = {"this workspace": [row.map for row in study.rows]}
    if any(row.paper for row in study.rows):
        name = f"the paper: {study.paper_network} on VOC 2007"
        figures[name] = [row.paper[-1] if row.paper else None for row in study.rows]
    percents = {name: 100 * np.array(own, float) for name, own in figures.items()}
    layers = [row.name.replace(" ", "\n", 1) for row in study.rows]
    return bars("mAP by layer", layers, percents, "mAP (%)")
