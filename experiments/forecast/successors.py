"""What the stages of R-CNN's successors cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np

from ...pipeline.detectors.map_heads import MapHeads, create_network
from ...pipeline.features.backbones.pretrained import as_arrays
from ...pipeline.features.maps import FeatureMap
from ...pipeline.features.pooled import PooledFeatures
from ...pipeline.features.trunk import Trunk
from ...pipeline.hardware.threads import map_ahead
from ...pipeline.training.adamw import AdamW
from ...pipeline.training.batches import Batches
from ...pipeline.training.end_to_end import ImageObjective, WholeNetwork
from ...pipeline.training.on_maps import MapObjective
from ...stages.maps import map_spec, pretrained
from ...stages.train import batching_of, head_spec
from ...stages.train_end_to_end import heads_and_weights
from .trial import Cost, Trial, rate, seconds_each

_MOST_IMAGES, _MOST_STEPS = 128, 32
_COPIES_OF_THE_WEIGHTS = 6  # Two checkpoints overlap, and each has AdamW's two moments too.


def costs(trial: Trial) -> Iterator[Cost]:
    run, has_proposals = trial.run, "proposals" in trial.run.stages
    if has_proposals:
        yield trial.proposing()
    maps, seconds = _maps(trial)
    if "maps" in run.stages:
        size = np.mean([sum(f.nbytes for f in vars(each.cells).values()) for each in maps])
        count, each = len(trial.everything), seconds / trial.devices
        yield Cost("maps", count * each, count * float(size), rate=rate(each, "images"))
    size = trial.samples[0].width, trial.samples[0].height
    boxes = trial.proposals[0] if has_proposals else None
    if "train" not in run.stages:
        yield trial.scoring(lambda: PooledFeatures(maps[0], trial.proposals[0], size))
        return
    yield _training(trial, maps)

    spec = head_spec(run, maps[0].cells.width)
    heads = MapHeads(spec, as_arrays(create_network(spec).state_dict()), str(trial.device))

    def detect(count: int) -> int:
        jobs = [[partial(heads.predict, maps[0], size, boxes)]] * count
        return len(list(map_ahead(jobs, trial.device)))

    each = seconds_each(detect, max(2, trial.jobs_at_once), _MOST_IMAGES) + seconds * (
        "maps" not in run.stages
    )
    yield Cost("detect", len(trial.split.scored) * each, rate=rate(each, "images"))


def _maps(trial: Trial) -> tuple[list[FeatureMap], float]:
    """Those of the first images, and the seconds that each takes."""
    trunk, maps = (
        Trunk(map_spec(trial.run), pretrained(trial.run, "detect")[1], str(trial.device)),
        [],
    )

    def compute(count: int) -> int:
        maps[:] = trunk.stream(islice(cycle(trial.images), count))
        return count

    seconds = seconds_each(compute, max(2, trial.jobs_at_once), _MOST_IMAGES)
    return maps[: len(trial.images)], seconds


def _training(trial: Trial, maps: list[FeatureMap]) -> Cost:
    run, samples = trial.run, trial.samples[: len(maps)]
    batching, ids = batching_of(run), [sample.id for sample in samples]
    proposals = trial.proposals[: len(maps)] if "proposals" in run.stages else None
    # With the few images repeated, every batch is full.
    size = batching.batch_size
    batches = Batches(
        replace(batching, epochs=4 * _MOST_STEPS), samples * size, proposals and proposals * size
    )
    if "maps" in run.stages:
        network = create_network(head_spec(run, maps[0].cells.width))
        objective = MapObjective(network, batches, dict(zip(ids, maps)).__getitem__)
    else:
        spec = map_spec(run)
        network = WholeNetwork(spec, *heads_and_weights(run, spec), seed=0)
        objective = ImageObjective(network, batches, dict(zip(ids, trial.images)).__getitem__)
    step = seconds_each(trial.steps(objective, AdamW(len(batches), 0, 0)), 1, _MOST_STEPS)
    steps = batching.epochs * len(trial.split.training) / size
    weights = sum(each.nbytes for each in network.parameters())
    return Cost(
        "train", steps * step, weights, _COPIES_OF_THE_WEIGHTS * weights, rate(step, "steps")
    )
