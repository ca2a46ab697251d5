"""Fine-tune only the fully connected layers, on the pretrained network's cached pool5."""

import math
from collections.abc import Iterable
from itertools import chain

from ..cache.fingerprint import fingerprint
from ..cache.shards import unpack_features
from ..cache.store import Store
from ..pipeline.features.quantised import Features
from ..pipeline.training.banks import RowBank
from .engine.estimates import check_disk
from .engine.revisions import producer
from .engine.run import Run
from .engine.supervisor import Supervisor
from .finetune import Job, Tuned, described, fit, job_of, pretrained, publish, saved_weights, tuned
from .results.extracting import Extraction, Shard
from .results.reading import dataset_of
from .results.records import Network

__all__ = ["build", "publish"]


def tune_head(job: Job, store: Store, shards: list[Shard], supervisor: Supervisor) -> Tuned:
    draws, pool5 = job.draws(), _pool5(store, shards, {image.id for image in job.images})
    batches = chain(map(draws.training, range(job.schedule.iterations)), draws.held_out())
    with supervisor.scratch_file() as file:
        rows = RowBank(batches, supervisor.track(pool5, len(job.images), "rows"), file)
        return fit(job, draws, rows, supervisor)


def build(run: Run) -> Network:
    start, backbone = pretrained(run)
    job, trunk = job_of(run, start), saved_weights(run, start.weights)
    # These are the very shards of the features stage, with or without fine-tuning.
    cache = Extraction.of(run, start.spec, trunk, backbone.underived, [dataset_of(run).train])
    run.plan("finetune", needed := [trunk, *cache.artefacts])
    cache.fill()

    def train(supervisor: Supervisor) -> Tuned:
        drawn = job.schedule.iterations * job.sampling.batch_size
        rows = min(drawn, sum(map(len, job.boxes)))
        check_disk(run.store, "finetune", rows * math.prod(backbone.shape("pool5")))
        return tune_head(job, run.store, cache.shards, supervisor)

    code, version = producer(run, tune_head, start.spec.name)
    key = fingerprint(version, cache.contents.network, job)
    network = described(run, start.spec, *tuned(run, code, [key], train, needed))
    own = {"trunk": trunk, "trunk_layers": backbone.underived, "shards": needed}
    return network.model_copy(update=own)


def _pool5(store: Store, shards: list[Shard], ids: set[str]) -> Iterable[Features]:
    for shard in shards:
        if places := [place for place, image in enumerate(shard.images) if image.id in ids]:
            stored = store.load(shard.names["pool5"])
            yield from (unpack_features(stored, place)[1] for place in places)
