"""Settle the network: pretrained weights, fine-tuned unless `finetune.iterations` is 0."""

import logging
import math
import tempfile
import time
from dataclasses import asdict
from typing import Any

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample, seeded_choice
from ..pipeline.labels import window_labels
from ..pipeline.network.backbones import create_backbone
from ..pipeline.network.extractor import load_network
from ..pipeline.network.finetuning import Recipe, Trainer
from ..pipeline.network.pretrained import pretrained_weights
from ..pipeline.network.sampling import PixelBank, WindowPool
from ..pipeline.network.spec import NetworkSpec, Weights
from .estimates import announce, check_disk
from .inputs import read_proposals, training_regions
from .run import Run
from .tables import csv_text

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 100
_CURVE_POINTS, _FEWEST_STEPS_A_POINT = 100, 50
_CURVE = ("step", "loss", "held_out_loss", "held_out_accuracy")
_BYTES_A_FEATURE = 0.3  # at the least: a bit of mask, and a byte for each that is not zero
CHECKPOINT_SECONDS = 120

log = logging.getLogger(__name__)


def build(run: Run) -> Artefact:
    params = run.params
    backbone = create_backbone(params.backbone.name, params.warp.size)
    spec = NetworkSpec(
        backbone.name, backbone.size, params.warp.context, params.warp.mode,
        params.backbone.precision,
    )  # fmt: skip
    backbone.tensors_for(params.features.layer)  # Better refused now than after hours of training.
    weights = pretrained_weights(backbone, run.path("backbone.weights"))
    loaded, _ = load_network(spec, weights, ["fc7" if params.finetune.iterations else "pool5"])
    grid = loaded.shape("pool5")

    result = Artefact(meta={"curve": []})
    if params.finetune.iterations:
        weights, result = _finetuned(run, spec, weights, math.prod(grid))
    digest = fingerprint(weights)
    name = f"finetune/weights/{digest}"
    if not run.store.has(name):
        run.store.save(name, Artefact(weights))
    result.meta |= {
        "shards": [name, *result.meta.get("shards", [])],
        "digest": digest,
        "spec": asdict(spec),
        "grid": grid,
        "derived": backbone.derived,
        "mean": backbone.mean,
        "std": backbone.std,
        "tensors": {layer: backbone.tensors_for(layer) for layer in backbone.layers},
    }
    return result


def publish(run: Run) -> dict[str, str]:
    return {"plots/finetune.csv": csv_text(_CURVE, run.result("finetune").meta["curve"])}


def training_recipe(run: Run) -> Recipe:
    return Recipe(**run.params.finetune.model_dump(exclude={"positive_iou"}))


def labelled_windows(run: Run, samples: list[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each image's regions, and their labels."""
    proposals, classes = read_proposals(run), len(run.dataset.classes)
    boxes = [training_regions(sample, proposals[sample.id]) for sample in samples]
    positive_iou = run.params.finetune.positive_iou
    return boxes, [window_labels(s, own, classes, positive_iou) for s, own in zip(samples, boxes)]


def _finetuned(
    run: Run, spec: NetworkSpec, start: Weights, pool5_width: int
) -> tuple[Weights, Artefact]:
    """The weights, and the head with its curve. An edit to the test split leaves them be."""
    settings, samples = run.params.finetune, run.dataset.train
    classes, (boxes, labels) = len(run.dataset.classes), labelled_windows(run, samples)
    pixels = list(map(run.image_identity, samples))
    recipe = run.code_of("stages/finetune.py"), asdict(spec), settings.model_dump(), classes
    key = fingerprint(recipe, start, pixels, boxes, labels)

    name = f"finetune/head/{key}"
    if run.store.has(name) and run.store.has((done := run.store.load(name)).meta["weights"]):
        weights = run.store.load(done.meta["weights"]).arrays
    else:
        images = len(samples) + len(run.dataset.test)
        values = np.mean([len(each) for each in boxes]) * images * pool5_width
        check_disk(run.store, "features", float(values) * _BYTES_A_FEATURE)
        trainer = Trainer(spec, start, classes, training_recipe(run), run.machine.device)
        checkpoint = f"finetune/checkpoint/{key}"
        run.plan("finetune", [checkpoint, name])
        curve = _train(run, trainer, _pools(run, boxes, labels), checkpoint)
        weights, head = trainer.weights()
        done = Artefact(
            head, {"curve": curve, "weights": f"finetune/weights/{fingerprint(weights)}"}
        )
        run.store.save(done.meta["weights"], Artefact(weights))
        run.store.save(name, done)
        run.store.path(checkpoint).unlink(missing_ok=True)
    return weights, Artefact(done.arrays, {"curve": done.meta["curve"], "shards": [name]})


def _pools(
    run: Run, boxes: list[np.ndarray], labels: list[np.ndarray]
) -> tuple[WindowPool, WindowPool]:
    """Windows to train on, and windows from a few other training images to watch progress on."""
    ids = [sample.id for sample in run.dataset.train]
    count = min(int(len(ids) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    held_out = set(seeded_choice(ids, count, "held out"))

    def pool(is_held_out: bool) -> WindowPool:
        rows = [row for row, id in enumerate(ids) if (id in held_out) == is_held_out]
        return WindowPool(rows, [boxes[row] for row in rows], [labels[row] for row in rows])

    return pool(False), pool(True)


def _train(
    run: Run, trainer: Trainer, pools: tuple[WindowPool, WindowPool], checkpoint: str
) -> list[list[Any]]:
    training, watched = pools
    training.require_both_kinds()
    progress = {"curve": [], "losses": []}
    if run.store.has(checkpoint):
        saved = run.store.load(checkpoint)
        trainer.resume(saved.arrays)
        progress = saved.meta
        log.info("finetune: resuming at step %d", trainer.step)

    samples, total, first = run.dataset.train, trainer.recipe.iterations, trainer.step
    every = max(_FEWEST_STEPS_A_POINT, total // _CURVE_POINTS)
    network_bytes = sum(parameter.nbytes for parameter in trainer.model.parameters())
    pixel_bytes = 4 * sum(sample.width * sample.height for sample in samples)
    check_disk(run.store, "finetune", pixel_bytes + 4 * network_bytes)
    with tempfile.TemporaryFile(dir=run.store.root) as file:
        decoded = (sample.read(run.image_folder) for sample in samples)
        bank = PixelBank(run.machine.track(decoded, len(samples), "decode"), file, trainer.device)
        saved_at = stepped_at = time.monotonic()
        for loss in run.machine.track(trainer.steps(bank, training), total - first, "finetune"):
            if trainer.step == first + 2:  # The first step also warms the device up.
                remaining = (time.monotonic() - stepped_at) * (total - trainer.step)
                announce("finetune", 2 * network_bytes, remaining)
            progress["losses"].append(loss)
            if trainer.step % every == 0 or trainer.step == total:
                scores = trainer.held_out(bank, watched) if watched.has_both_kinds else (None, None)
                progress["curve"].append([trainer.step, np.mean(progress["losses"]), *scores])
                progress["losses"] = []
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                run.store.save(checkpoint, Artefact(trainer.checkpoint(), progress))
                saved_at = time.monotonic()
            stepped_at = time.monotonic()
    return progress["curve"]
