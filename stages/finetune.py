"""Settle the network: pretrained weights, fine-tuned whole unless `finetune.iterations` is 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from ..cache.code import Code
from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample
from ..pipeline.evaluation.tables import csv_text
from ..pipeline.features.backbones.backbone import Backbone
from ..pipeline.features.backbones.catalogue import create_backbone
from ..pipeline.features.backbones.pretrained import as_tensors, pretrained_weights
from ..pipeline.features.spec import NetworkSpec, Weights
from ..pipeline.features.warped import backbone_for, load_network
from ..pipeline.training.banks import PixelBank, RowBank
from ..pipeline.training.finetuning import Start, WindowClassification
from ..pipeline.training.labels import window_labels
from ..pipeline.training.loop import Trainer
from ..pipeline.training.sampling import Draws, Sampling, window_pools
from ..pipeline.training.sgd import Sgd
from .engine import format1
from .engine.estimates import check_disk
from .engine.revisions import producer
from .engine.run import Run
from .engine.supervisor import Supervisor
from .results.reading import dataset_of, find_boxes, image_files, split_of, tunes_whole_network
from .results.records import Network

_CURVE = ("step", "loss", "held_out_loss", "held_out_accuracy")
BYTES_A_PIXEL = 4
_PAPERS_WIDTH = 4096

Settings = TypeVar("Settings", Sgd, Sampling)
Tuned = tuple[Weights, Artefact]  # the backbone's weights, and the new head with the curve


@dataclass(frozen=True)
class Job:
    """All that fine-tuning rests on. An edit to the scored images leaves it be."""

    start: Start
    schedule: Sgd
    sampling: Sampling
    images: list[ImageFile]
    boxes: list[np.ndarray]
    labels: list[np.ndarray]

    def draws(self) -> Draws:
        ids = [image.id for image in self.images]
        return Draws(self.sampling, *window_pools(ids, self.boxes, self.labels))


def fine_tune(job: Job, supervisor: Supervisor) -> Tuned:
    draws = job.draws()
    with supervisor.scratch_file() as file:
        pixels = supervisor.track((image.read() for image in job.images), len(job.images), "decode")
        return fit(job, draws, PixelBank(pixels, file, supervisor.device), supervisor)


def fit(job: Job, draws: Draws, bank: PixelBank | RowBank, supervisor: Supervisor) -> Tuned:
    seed, device, precision = job.sampling.seed, supervisor.device, job.start.spec.precision
    objective = WindowClassification(job.start, draws, bank, device)
    trainer = Trainer(objective, job.schedule, seed=seed, device=device, precision=precision)
    supervisor.train(trainer)
    weights, head = objective.weights()
    return weights, Artefact(head, {"curve": trainer.curve, "precision": str(trainer.dtype)})


def build(run: Run) -> Network:
    start, _ = pretrained(run)
    if not run.params.finetune.iterations:
        return described(run, start.spec, saved_weights(run, start.weights), None)

    job = job_of(run, start)
    code, version = producer(run, fine_tune, start.spec.name)
    keys = [fingerprint(version, job)]
    if format1.fine_tuned_alike(version, start):
        settings = run.params.finetune.model_dump(exclude={"scope", "width"})
        keys.append(format1.finetune_key(start, settings, job.images, job.boxes, job.labels))

    def train(supervisor: Supervisor) -> Tuned:
        pixels = sum(each.width * each.height for each in split_of(run).training)
        check_disk(run.store, "finetune", pixels * BYTES_A_PIXEL)
        return fine_tune(job, supervisor)

    return described(run, start.spec, *tuned(run, code, keys, train))


def publish(run: Run) -> dict[str, str]:
    return {"plots/finetune.csv": csv_text(_CURVE, run.result(Network).details["finetune"])}


def pretrained(run: Run) -> tuple[Start, Backbone]:
    """What would fail after hours of training is refused here."""
    params, chosen = run.params, run.params.backbone
    backbone = create_backbone(chosen.name, params.warp.size, chosen.options)
    warp = backbone.size, params.warp.context, params.warp.mode
    spec = NetworkSpec(chosen.name, *warp, chosen.precision, chosen.options)
    is_tuned, width = params.finetune.iterations > 0, params.finetune.width
    if params.finetune.scope == "head" and not backbone.derived:
        width = width or _PAPERS_WIDTH
    if not (is_tuned and width):
        backbone.tensors_for(params.features.layer)
    weights = pretrained_weights(backbone, run.path("backbone.weights"))
    run.verify("finetune")
    loaded, _ = load_network(spec, weights, ["fc7" if is_tuned and not width else "pool5"])
    return Start(spec, weights, len(dataset_of(run).classes), width), loaded


def job_of(run: Run, start: Start) -> Job:
    samples = split_of(run).training
    if run.params.evaluate.split == "calibration" and tunes_whole_network(run):
        samples = dataset_of(run).train  # The scored images are those that it holds out itself.
    settings = settings_for(Sgd, run), settings_for(Sampling, run)
    return Job(start, *settings, image_files(run, samples), *labelled_windows(run, samples))


def settings_for(kind: type[Settings], run: Run) -> Settings:
    return kind(**{field.name: getattr(run.params.finetune, field.name) for field in fields(kind)})


def labelled_windows(run: Run, samples: list[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each image's regions, and their labels."""
    boxes = list(find_boxes(run, samples, with_objects=True).read())
    classes, positive_iou = len(dataset_of(run).classes), run.params.finetune.positive_iou
    return boxes, [window_labels(s, own, classes, positive_iou) for s, own in zip(samples, boxes)]


def tuned(
    run: Run,
    code: Code,
    keys: list[str],
    train: Callable[[Supervisor], Tuned],
    needed: Sequence[str] = (),
) -> tuple[str, str]:
    """The names of the weights and of their head. It trains only if no key has them."""
    store = run.store
    for head in filter(store.has, (f"finetune/head/{key}" for key in keys)):
        if store.has(name := store.load(head).meta["weights"]):
            return name, head

    key = next((key for key in keys if store.has(f"finetune/checkpoint/{key}")), keys[0])
    head, checkpoint = f"finetune/head/{key}", f"finetune/checkpoint/{key}"
    run.plan("finetune", [*needed, checkpoint])
    weights, artefact = train(Supervisor(run, "finetune", code, checkpoint))
    code.verify()
    artefact.meta["weights"] = name = _weights_name(weights)
    run.plan("finetune", [*needed, checkpoint, name, head])
    store.save(name, Artefact(weights))
    store.save(head, artefact)
    store.path(checkpoint).unlink(missing_ok=True)
    return name, head


def saved_weights(run: Run, weights: Weights) -> str:
    if not run.store.has(name := _weights_name(weights)):
        run.store.save(name, Artefact(weights))
    return name


def described(run: Run, spec: NetworkSpec, weights: str, head: str | None) -> Network:
    backbone = backbone_for(spec, arrays := run.store.load(weights).arrays)
    tensors = {layer: backbone.tensors_for(layer) for layer in backbone.layers}
    backbone.load(as_tensors(arrays), ["pool5"])
    return Network(
        spec=spec,
        weights=weights,
        trunk=weights,
        trunk_layers=backbone.underived,
        head=head,
        carried=[weights, head] if head else [],
        shards=[] if head else [weights],  # Their publisher has them.
        networks={"finetune": weights.rpartition("/")[2]},
        details={"finetune": run.store.load(head).meta["curve"] if head else []},
        grid=backbone.shape("pool5"),
        mean=backbone.mean,
        std=backbone.std,
        tensors=tensors,
    )


def _weights_name(weights: Weights) -> str:
    return f"finetune/weights/{fingerprint(weights)}"
