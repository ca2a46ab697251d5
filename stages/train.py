"""Train a successor's heads on the cached maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..cache.code import Code
from ..cache.fingerprint import fingerprint
from ..cache.sharding import MAP_SHARDS_IN_MEMORY
from ..cache.shards import unpack_maps
from ..cache.store import Artefact, Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.detectors.map_heads import create_network
from ..pipeline.evaluation.tables import csv_text
from ..pipeline.features.backbones.pretrained import as_arrays
from ..pipeline.features.maps import FeatureMap
from ..pipeline.heads.spec import HeadSpec
from ..pipeline.training.adamw import AdamW
from ..pipeline.training.batches import Batches, Batching, epochs_for
from ..pipeline.training.loop import Objective, Trainer
from ..pipeline.training.on_maps import MapObjective
from .engine.revisions import producer
from .engine.run import Run
from .engine.supervisor import Supervisor
from .results.reading import dataset_of, find_maps, read_proposals, split_of
from .results.records import Trained


@dataclass(frozen=True)
class Job:
    """All that training rests on. An edit to the test split leaves it be."""

    heads: HeadSpec
    batching: Batching
    learning_rate: float
    weight_decay: float
    precision: str
    samples: list[Sample]
    proposals: list[np.ndarray] | None
    shards: dict[str, str]  # each image's, by id


def train_heads(job: Job, store: Store, supervisor: Supervisor) -> Artefact:
    unpacked = lru_cache(MAP_SHARDS_IN_MEMORY)(lambda name: unpack_maps(store.load(name)))

    def read_map(id: str) -> FeatureMap:
        return unpacked(job.shards[id])[id]

    network = create_network(job.heads, job.batching.seed)
    batches = Batches(job.batching, job.samples, job.proposals)
    schedule = AdamW(len(batches), job.learning_rate, job.weight_decay)
    meta = fit(MapObjective(network, batches, read_map), schedule, job, supervisor)
    return Artefact(as_arrays(network.state_dict()), meta)


def fit(objective: Objective, schedule: AdamW, job: Job, supervisor: Supervisor) -> dict[str, Any]:
    """Returns what there is to say of the training."""
    seed, device = job.batching.seed, supervisor.device
    trainer = Trainer(objective, schedule, seed=seed, device=device, precision=job.precision)
    supervisor.train(trainer)
    return {"curve": trainer.curve, "precision": str(trainer.dtype)}


def build(run: Run) -> Trained:
    samples = split_of(run).training
    shards = {each.id: shard.name for shard in find_maps(run, samples) for each in shard.samples}
    _, first_map = next(next(find_maps(run, samples)).read())
    job = job_of(run, head_spec(run, channels=first_map.cells.width), shards)
    code, version = producer(run, train_heads)
    return trained(
        run, code, fingerprint(version, job), partial(train_heads, job, run.store), job.heads
    )


def publish(run: Run) -> dict[str, str]:
    return {"plots/train.csv": csv_text(("step", "loss"), run.result(Trained).details["training"])}


def trained(
    run: Run, code: Code, key: str, train: Callable[[Supervisor], Artefact], heads: HeadSpec
) -> Trained:
    """It trains only if the store lacks the weights."""
    store = run.store
    if not store.has(name := f"train/heads/{key}"):
        run.plan("train", [checkpoint := f"train/checkpoint/{key}", name])
        weights = train(Supervisor(run, "train", code, checkpoint))
        code.verify()
        store.save(name, weights)
        store.path(checkpoint).unlink(missing_ok=True)
    weights = store.load(name)
    return Trained(
        weights=name,
        heads=heads,
        carried=[name],
        networks={"train": fingerprint(weights.arrays)},
        details={"training": weights.meta["curve"]},
    )


def head_spec(run: Run, channels: int) -> HeadSpec:
    groups = run.params.as_written()
    return HeadSpec.from_json(
        {part: groups.get(part) for part in ("regions", "rpn", "dense")}
        | {"method": run.params.method.name, "channels": channels, "width": run.params.train.width}
        | {"classes": len(dataset_of(run).classes)}
    )


def batching_of(run: Run) -> Batching:
    own = run.params.train
    epochs = own.epochs or epochs_for(split_of(run).training)
    return Batching(epochs, own.batch_size, own.mirror, own.seed)


def job_of(run: Run, heads: HeadSpec, shards: dict[str, str]) -> Job:
    own, samples = run.params.train, split_of(run).training
    return Job(
        heads,
        batching_of(run),
        own.learning_rate,
        own.weight_decay,
        run.params.backbone.precision,
        samples,
        read_proposals(run, samples) if "proposals" in run.stages else None,
        shards,
    )
