"""The evaluation report: one page for one run or for many."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import chain

from ...pipeline.evaluation.intervals import RESAMPLES
from ...pipeline.hardware.cores import usable_cores
from ...stages.results.records import Section
from ..comparison import Comparison
from .browser import browser_data
from .charts import chart_files
from .class_sizes import class_sizes
from .comparison_charts import Charts, comparison_charts
from .pages import Files, jpeg_uri, render
from .pictures import picture_files
from .scores import PAGE, coco_table, question, summary


def page_files(comparison: Comparison) -> Files:
    """The page with its pictures, and its charts for a paper."""
    charts = comparison_charts(comparison)
    return {
        **picture_files(comparison.truth.samples, comparison.image_folder, usable_cores()),
        **chart_files(chain.from_iterable(charts)),
        PAGE: comparison_page(comparison, charts),
    }


def comparison_page(
    comparison: Comparison, charts: Charts, sections: Sequence[Section] = ()
) -> str:
    return render(
        "comparison.html",
        comparison=comparison,
        dataset=comparison.image_folder.resolve().name,
        question=question(comparison),
        resamples=RESAMPLES,
        runs=summary(comparison)["runs"],
        classes=class_sizes(comparison.truth),
        coco=coco_table(comparison),
        charts=charts,
        browser=browser_data(comparison),
        sections=[
            (title, note, {caption: jpeg_uri(each) for caption, each in pictures.items()})
            for title, note, pictures in sections
        ],
        details={run.name: run.details for run in comparison.runs if run.details},
        version=version("classic-rcnn"),
    )
