"""The last stage: a workspace's own page."""

import numpy as np

from ..cache.store import Artefact
from ..stages.detect import read_detections, scored_truth
from ..stages.evaluate import details
from ..stages.run import Run
from .assessment import assess
from .comparison import Comparison
from .provenance import provenance
from .reports.comparison_page import comparison_page
from .reports.pictures import jpeg_uri
from .units import liveliest_units, top_regions, unit_strip

_UNITS = 4
_IMAGES_FOR_UNITS = 500  # Reading all of a large cache would take as long as detection.


def build(run: Run) -> Artefact:
    dataset, match_iou = run.dataset, run.params.evaluate.match_iou
    truth = scored_truth(run)
    name = f"{run.params.backbone.name} {run.params.features.layer}"
    runs = assess({name: read_detections(run)}, {name: details(run)}, truth, run.metric, match_iou)
    notes = [*provenance(each.id for each in truth.samples), *dataset.notes]
    comparison = Comparison(
        truth, run.image_folder, run.scored_split, run.metric, match_iou, runs, notes
    )

    units, samples = liveliest_units(run, _UNITS), run.scored_samples[:_IMAGES_FOR_UNITS]
    strips = {
        f"Channel {unit.channel}, cell ({unit.row}, {unit.column}), over {len(samples)} images": (
            jpeg_uri(unit_strip(run, unit, responses))
        )
        for unit, responses in zip(units, top_regions(run, units, samples))
    }
    page = comparison_page(comparison, strips)
    return Artefact({"page": np.frombuffer(page.encode(), np.uint8)})


def publish(run: Run) -> dict[str, bytes]:
    return {"report.html": run.result("report").arrays["page"].tobytes()}
