"""The last stage: a workspace's own page."""

from typing import ClassVar

from ..stages.engine.record import Record
from ..stages.engine.run import Run
from ..stages.evaluate import details, scored_truth, scoring_of
from ..stages.results.reading import dataset_of, metric_of, split_of
from .assessment import assess
from .comparison import Comparison
from .provenance import provenance
from .reports.comparison_charts import comparison_charts
from .reports.comparison_page import comparison_page
from .reports.pages import Files
from .reports.pictures import picture_files


class Page(Record):
    stage: ClassVar[str] = "report"

    html: str


def build(run: Run) -> Page:
    sections = [stage.module.section(run) for stage in run.stages.values() if stage.has_section]
    truth, metric, match_iou = scored_truth(run), metric_of(run), run.params.evaluate.match_iou
    method, backbone = run.params.method.name, run.params.backbone.name
    name = f"{backbone} {run.params.features.layer if method == 'rcnn' else method}"
    runs = assess({name: scoring_of(run)}, {name: details(run)}, is_coco=dataset_of(run).is_coco)
    notes = [*provenance(each.id for each in truth.samples), *dataset_of(run).notes]
    comparison = Comparison(
        truth, run.image_folder, split_of(run).name, metric, match_iou, runs, notes
    )
    return Page(html=comparison_page(comparison, comparison_charts(comparison), sections))


def publish(run: Run) -> Files:
    pictures = picture_files(split_of(run).scored, run.image_folder, run.machine.cores)
    return {**pictures, "report.html": run.result(Page).html}
