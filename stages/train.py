"""Train a successor's heads on the cached maps."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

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
from ..pipeline.training.loop import Trainer
from ..pipeline.training.on_maps import Batching, MapObjective, epochs_for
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

    network, seed = create_network(job.heads, job.batching.seed), job.batching.seed
    objective = MapObjective(network, job.batching, job.samples, job.proposals, read_map)
    schedule = AdamW(len(objective.batches), job.learning_rate, job.weight_decay)
    trainer = Trainer(
        objective, schedule, seed=seed, device=supervisor.device, precision=job.precision
    )
    supervisor.train(trainer)
    meta = {"curve": trainer.curve, "precision": str(trainer.dtype)}
    return Artefact(as_arrays(network.state_dict()), meta)


def build(run: Run) -> Trained:
    store, samples = run.store, split_of(run).training
    shards = {each.id: shard.name for shard in find_maps(run, samples) for each in shard.samples}
    _, first_map = next(next(find_maps(run, samples)).read())
    job = _job(run, samples, shards, channels=first_map.cells.width)
    code, version = producer(run, train_heads)
    key = fingerprint(version, job)
    if not store.has(name := f"train/heads/{key}"):
        run.plan("train", [checkpoint := f"train/checkpoint/{key}", name])
        trained = train_heads(job, store, Supervisor(run, "train", code, checkpoint))
        code.verify()
        store.save(name, trained)
        store.path(checkpoint).unlink(missing_ok=True)
    trained = store.load(name)
    return Trained(
        weights=name,
        heads=job.heads,
        carried=[name],
        networks={"train": fingerprint(trained.arrays)},
        details={"training": trained.meta["curve"]},
    )


def publish(run: Run) -> dict[str, str]:
    return {"plots/train.csv": csv_text(("step", "loss"), run.result(Trained).details["training"])}


def _job(run: Run, samples: list[Sample], shards: dict[str, str], channels: int) -> Job:
    groups, own = run.params.as_written(), run.params.train
    heads = HeadSpec.from_json(
        {part: groups.get(part) for part in ("regions", "rpn", "dense")}
        | {"method": run.params.method.name, "channels": channels, "width": own.width}
        | {"classes": len(dataset_of(run).classes)}
    )
    proposals = read_proposals(run) if "proposals" in run.stages else None
    return Job(
        heads,
        Batching(own.epochs or epochs_for(len(samples)), own.batch_size, own.mirror, own.seed),
        own.learning_rate,
        own.weight_decay,
        run.params.backbone.precision,
        samples,
        [proposals[sample.id] for sample in samples] if proposals else None,
        shards,
    )
