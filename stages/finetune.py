"""Settle the network: pretrained weights, fine-tuned unless `finetune.iterations` is 0."""

import math
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample
from ..pipeline.evaluation.tables import csv_text
from ..pipeline.features.backbones.catalogue import create_backbone
from ..pipeline.features.backbones.pretrained import pretrained_weights
from ..pipeline.features.spec import NetworkSpec, Weights
from ..pipeline.features.warped import load_network
from ..pipeline.training.finetuning import Sampling, WindowClassification, window_pools
from ..pipeline.training.labels import window_labels
from ..pipeline.training.loop import Trainer
from ..pipeline.training.sampling import PixelBank
from ..pipeline.training.sgd import Sgd
from .engine import format1
from .engine.estimates import check_disk
from .engine.revisions import producer
from .engine.run import Run
from .engine.supervisor import Supervisor
from .results.reading import dataset_of, image_files, read_proposals, training_regions
from .results.records import Network

_CURVE = ("step", "loss", "held_out_loss", "held_out_accuracy")
_BYTES_A_FEATURE = 0.3  # at the least: a bit of mask, and a byte for each that is not zero
_BYTES_A_PIXEL = 4

Settings = TypeVar("Settings", Sgd, Sampling)


@dataclass(frozen=True)
class Job:
    """All that fine-tuning rests on. An edit to the test split leaves it be."""

    spec: NetworkSpec
    start: Weights
    schedule: Sgd
    sampling: Sampling
    classes: int
    images: list[ImageFile]
    boxes: list[np.ndarray]
    labels: list[np.ndarray]


def fine_tune(job: Job, supervisor: Supervisor) -> tuple[Weights, Artefact]:
    """The backbone's weights, and the new head with the curve."""
    pools = window_pools([image.id for image in job.images], job.boxes, job.labels)
    with supervisor.scratch_file() as file:
        pixels = supervisor.track((image.read() for image in job.images), len(job.images), "decode")
        bank = PixelBank(pixels, file, supervisor.device)
        objective = WindowClassification(
            job.spec, job.start, job.classes, job.sampling, bank, pools
        )
        trainer = Trainer(
            objective,
            job.schedule,
            seed=job.sampling.seed,
            device=supervisor.device,
            precision=job.spec.precision,
        )
        supervisor.train(trainer)
    weights, head = objective.weights()
    return weights, Artefact(head, {"curve": trainer.curve, "precision": str(trainer.dtype)})


def build(run: Run) -> Network:
    params, chosen = run.params, run.params.backbone
    backbone = create_backbone(chosen.name, params.warp.size, chosen.options)
    warp = backbone.size, params.warp.context, params.warp.mode
    spec = NetworkSpec(chosen.name, *warp, chosen.precision, chosen.options)
    backbone.tensors_for(params.features.layer)  # Better refused now than after hours of training.
    start = pretrained_weights(backbone, run.path("backbone.weights"))
    run.verify("finetune")
    loaded, _ = load_network(spec, start, ["fc7" if params.finetune.iterations else "pool5"])
    grid = loaded.shape("pool5")

    head, curve = None, []
    if params.finetune.iterations:
        head = _fine_tuned(run, spec, start, math.prod(grid))
        meta = run.store.load(head).meta
        weights, curve = meta["weights"], meta["curve"]
    elif not run.store.has(weights := _weights_name(start)):
        run.store.save(weights, Artefact(start))
    return Network(
        spec=spec,
        weights=weights,
        head=head,
        carried=[weights, head] if head else [],
        shards=[] if head else [weights],  # Their publisher has them.
        networks={"finetune": weights.rpartition("/")[2]},
        details={"finetune": curve},
        grid=grid,
        mean=backbone.mean,
        std=backbone.std,
        tensors={layer: backbone.tensors_for(layer) for layer in backbone.layers},
        derived=backbone.derived,
    )


def publish(run: Run) -> dict[str, str]:
    return {"plots/finetune.csv": csv_text(_CURVE, run.result(Network).details["finetune"])}


def settings_for(kind: type[Settings], run: Run) -> Settings:
    return kind(**{field.name: getattr(run.params.finetune, field.name) for field in fields(kind)})


def labelled_windows(run: Run, samples: list[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each image's regions, and their labels."""
    proposals, classes = read_proposals(run), len(dataset_of(run).classes)
    boxes = [training_regions(sample, proposals[sample.id]) for sample in samples]
    positive_iou = run.params.finetune.positive_iou
    return boxes, [window_labels(s, own, classes, positive_iou) for s, own in zip(samples, boxes)]


def _fine_tuned(run: Run, spec: NetworkSpec, start: Weights, pool5_width: int) -> str:
    """The name of the head, which names its backbone's weights. It trains only if it must."""
    store, dataset = run.store, dataset_of(run)
    classes, images = len(dataset.classes), image_files(run, dataset.train)
    windows = labelled_windows(run, dataset.train)
    settings = settings_for(Sgd, run), settings_for(Sampling, run)
    job = Job(spec, start, *settings, classes, images, *windows)
    code, version = producer(run, fine_tune, spec.name)
    keys = [fingerprint(version, job)]
    if version == format1.REVISION:
        values = run.params.finetune.model_dump()
        keys.append(format1.finetune_key(spec, values, classes, start, images, *windows))
    for head in filter(store.has, (f"finetune/head/{key}" for key in keys)):
        if store.has(store.load(head).meta["weights"]):
            return head

    regions = np.mean([len(boxes) for boxes in job.boxes]) * (len(images) + len(dataset.test))
    check_disk(store, "features", float(regions) * pool5_width * _BYTES_A_FEATURE)
    check_disk(store, "finetune", sum(s.width * s.height for s in dataset.train) * _BYTES_A_PIXEL)
    key = next((key for key in keys if store.has(f"finetune/checkpoint/{key}")), keys[0])
    head, checkpoint = f"finetune/head/{key}", f"finetune/checkpoint/{key}"
    run.plan("finetune", [checkpoint])
    weights, artefact = fine_tune(job, Supervisor(run, "finetune", code, checkpoint))
    code.verify()
    artefact.meta["weights"] = name = _weights_name(weights)
    run.plan("finetune", [checkpoint, name, head])
    store.save(name, Artefact(weights))
    store.save(head, artefact)
    store.path(checkpoint).unlink(missing_ok=True)
    return head


def _weights_name(weights: Weights) -> str:
    return f"finetune/weights/{fingerprint(weights)}"
