"""Detect objects in the scored images, with and without box regression."""

from collections.abc import Sequence

import numpy as np

from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample
from ..pipeline.datasets.results import devkit_files
from ..pipeline.detections import Candidates, DatasetCap, Detections
from ..pipeline.model import Model
from ..pipeline.regression import Regressor
from ..pipeline.scorer import Scorer
from ..pipeline.scoring.matching import Matches, Truth
from ..pipeline.scoring.threshold import display_threshold
from .inputs import read_network, read_regions
from .run import Run

_IMAGES_FOR_THE_THRESHOLD = 100


def build(runs: Sequence[Run]) -> list[Artefact]:
    """The runs share their features, which are read once for them all."""
    return [
        Artefact(
            {f"{kind}.{name}": array for kind in found for name, array in vars(found[kind]).items()}
        )
        for found in _detect([_Job(run, run.scored_samples) for run in runs])
    ]


def publish(run: Run) -> dict[str, str | bytes]:
    ids = [sample.id for sample in run.scored_samples]
    files = devkit_files(read_detections(run), ids, run.dataset.classes, run.scored_split)
    outputs: dict[str, str | bytes] = {f"detections/{name}": text for name, text in files.items()}
    return outputs | {"model.safetensors": _model(run).to_bytes()}


def read_detections(run: Run, kind: str = "regressed") -> Detections:
    """The scored images' detections: "regressed", or "plain" for the proposals' own boxes."""
    arrays = run.result("detect").arrays
    return Detections(*(arrays[f"{kind}.{name}"] for name in Detections.__dataclass_fields__))


class _Job:
    """One run's way through some images."""

    def __init__(self, run: Run, samples: list[Sample]) -> None:
        self.run, self.samples, self.settings = run, samples, run.params.detect
        self.places = {sample.id: place for place, sample in enumerate(samples)}
        self.scorer = Scorer(**run.result("svm").arrays)
        self.regressor = Regressor(**run.result("regression").arrays)
        self.cap = DatasetCap(len(run.dataset.classes), self.settings.mean_per_image * len(samples))
        self.found: dict[str, list[Detections]] = {"plain": [], "regressed": []}

    def add(
        self, sample: Sample, boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray
    ) -> None:
        candidates = Candidates(scores, boxes, self.settings.max_per_image)
        self.cap.observe(candidates)
        moved = candidates.regressed(offsets, sample.width, sample.height)
        for kind, own in (("plain", candidates.boxes), ("regressed", moved)):
            kept = candidates.suppressed(own, self.settings.nms_iou, self.places[sample.id])
            self.found[kind].append(kept)


def _detect(jobs: list[_Job]) -> list[dict[str, Detections]]:
    first = jobs[0].run
    layer = first.params.features.layer
    samples = list({sample.id: sample for job in jobs for sample in job.samples}.values())
    images = read_regions(first, samples, {"pool5", layer})
    for regions in first.machine.track(images, len(samples), "detect"):
        sample, boxes, features, _ = regions.proposals_only()
        values = {name: rows.decode() for name, rows in features.items()}
        products = {}  # by fingerprint, since variants often share a scorer or a regressor
        for job in jobs:
            if sample.id in job.places:
                scorer, regressor = job.run.key("svm"), job.run.key("regression")
                if scorer not in products:
                    products[scorer] = job.scorer(values[layer])
                if regressor not in products:
                    products[regressor] = job.regressor(values["pool5"])
                job.add(sample, boxes, products[scorer], products[regressor])
    return [
        {kind: job.cap.apply(Detections.join(parts)) for kind, parts in job.found.items()}
        for job in jobs
    ]


def _model(run: Run) -> Model:
    params, classes = run.params, run.dataset.classes
    layer, proposals = params.features.layer, params.proposals
    spec, weights = read_network(run)
    job = _Job(
        run, run.training_samples[:: -(-len(run.training_samples) // _IMAGES_FOR_THE_THRESHOLD)]
    )
    on_training = Matches(_detect([job])[0]["regressed"], Truth(job.samples, classes))
    prior = run.result("proposals").arrays.get("prior")
    return Model(
        classes=classes,
        search=proposals.search_arguments(),
        max_boxes=proposals.max_boxes,
        shape_prior=None if prior is None else prior.tolist(),
        network=spec,
        layer=layer,
        max_per_image=params.detect.max_per_image,
        nms_iou=params.detect.nms_iou,
        threshold=display_threshold(on_training),
        fingerprint=run.key("detect"),
        weights={name: weights[name] for name in run.result("finetune").meta["tensors"][layer]},
        scorer=job.scorer,
        regressor=job.regressor,
    )
