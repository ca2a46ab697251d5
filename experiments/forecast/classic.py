"""What classic R-CNN's stages cost."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from tempfile import TemporaryFile

import numpy as np

from ...pipeline.features.backbones.backbone import Backbone
from ...pipeline.features.packed import Packed
from ...pipeline.features.quantised import Features
from ...pipeline.features.spec import Weights
from ...pipeline.features.warped import WarpedFeatures, backbone_for
from ...pipeline.training.banks import PixelBank, RowBank
from ...pipeline.training.finetuning import Start, WindowClassification
from ...pipeline.training.labels import window_labels
from ...pipeline.training.sampling import Draws, Sampling, WindowPool
from ...pipeline.training.sgd import Sgd
from ...stages.finetune import BYTES_A_PIXEL, pretrained, settings_for
from ...stages.results.reading import training_regions
from .trial import Cost, Trial, area, rate, seconds_each

_FIRST_BATCH, _MOST_STEPS = 4, 32
_CPU_REGIONS_AN_IMAGE = 32  # so that a slow network still sees several images
_MOST_IMAGES = 256
_COPIES_OF_THE_WEIGHTS = 4  # Two checkpoints overlap, and each has the momentum too.
_BYTES_A_BOX = 32


def costs(trial: Trial) -> Iterator[Cost]:
    yield trial.proposing()
    start, backbone = pretrained(trial.run)
    weights = start.weights
    if trial.run.params.finetune.iterations:
        cost, weights = _finetuning(trial, start, backbone)
        yield cost
    is_head_alone = trial.run.params.finetune.scope == "head"
    layers = (backbone if is_head_alone else backbone_for(start.spec, weights)).underived
    layers = {*layers, layer := trial.run.params.features.layer}
    cost, rows = _features(trial, WarpedFeatures(start.spec, weights, layers, str(trial.device)))
    yield cost
    count = len(trial.proposals[0])
    scored, pool5 = (rows[k][np.arange(count) % len(rows[k].scale)] for k in (layer, "pool5"))

    def read() -> Features:
        if layer != "pool5":
            pool5.unpacked()  # for regression
        return scored.unpacked()

    yield trial.scoring(read)


def _finetuning(trial: Trial, start: Start, backbone: Backbone) -> tuple[Cost, Weights]:
    """Also returns weights of the right shapes. At a rate of zero, they stay as they began."""
    run, own = trial.run, trial.run.params.finetune
    boxes = list(map(training_regions, trial.samples, trial.proposals))
    labels = [
        window_labels(s, b, start.classes, own.positive_iou) for s, b in zip(trial.samples, boxes)
    ]
    pool, sampling = WindowPool(range(len(boxes)), boxes, labels), settings_for(Sampling, run)
    pool.require_both_kinds()
    draws, width = Draws(sampling, pool, WindowPool([], [], [])), math.prod(backbone.shape("pool5"))
    schedule = replace(settings_for(Sgd, run), iterations=10**6, learning_rate=0)
    with TemporaryFile(dir=run.store.root) as file:
        if own.scope == "head":
            batches = map(draws.training, range(2 * _MOST_STEPS))
            bank = RowBank(batches, (_noise(len(each), width) for each in boxes), file)
            rows = min(own.iterations * own.batch_size, trial.regions(trial.split.training))
            scratch, first = rows * width, own.batch_size
        else:
            bank = PixelBank(trial.images, file, trial.device)
            scratch = BYTES_A_PIXEL * sum(map(area, trial.split.training))
            # A CPU may take a minute over a whole batch. A GPU plans anew for each size.
            first = _FIRST_BATCH if trial.device.type == "cpu" else own.batch_size
        objective = WindowClassification(start, draws, bank, trial.device)
        train = trial.steps(objective, schedule)

        def windows(count: int) -> int:
            draws.sampling = replace(sampling, batch_size=min(count, own.batch_size))
            return draws.sampling.batch_size * train(-(-count // own.batch_size))

        step = own.batch_size * seconds_each(windows, first, _MOST_STEPS * own.batch_size)
    weights, _ = objective.weights()
    size = sum(each.nbytes for each in weights.values())
    scratch += _COPIES_OF_THE_WEIGHTS * size
    return Cost("finetune", own.iterations * step, size, scratch, rate(step, "steps")), weights


def _noise(count: int, width: int) -> Features:
    codes = np.random.default_rng(0).integers(256, size=(count, width), dtype=np.uint8)
    return Features(codes, np.ones(count, np.float32), np.zeros(count, np.float32))


def _features(trial: Trial, extractor: WarpedFeatures) -> tuple[Cost, dict[str, Packed]]:
    """Also returns one image's rows."""
    most = _CPU_REGIONS_AN_IMAGE if trial.device.type == "cpu" else None
    boxes = [np.random.default_rng(0).permutation(own)[:most] for own in trial.proposals]
    inputs, sizes, last = cycle(zip(trial.images, boxes)), [], {}

    def extract(count: int) -> int:
        images, own = zip(*islice(inputs, count))
        for rows in extractor.stream(images, own):
            last.update(rows)
            sizes.append(sum(each.nbytes for each in rows.values()) / len(rows["pool5"].scale))
        return sum(map(len, own))

    seconds = seconds_each(extract, trial.jobs_at_once, _MOST_IMAGES) / trial.devices
    regions = trial.regions(trial.everything) + sum(len(s.gt_boxes) for s in trial.dataset.train)
    size = regions * (float(np.mean(sizes)) + _BYTES_A_BOX * len(last))
    return Cost("features", regions * seconds, size, rate=rate(seconds, "regions")), last
