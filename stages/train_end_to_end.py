"""Train a successor's backbone together with its heads, from the images."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.store import Artefact
from ..pipeline.errors import RcnnError
from ..pipeline.features.backbones.paper import PaperBackbone
from ..pipeline.features.backbones.pretrained import as_tensors
from ..pipeline.features.spec import MapSpec, Weights
from ..pipeline.features.trunk import TrunkLayers
from ..pipeline.heads.spec import HeadSpec
from ..pipeline.training.adamw import AdamW
from ..pipeline.training.batches import Batches
from ..pipeline.training.end_to_end import ImageObjective, WholeNetwork
from .engine.revisions import producer
from .engine.run import Run
from .engine.supervisor import Supervisor
from .maps import map_spec, pretrained
from .params import Train
from .results.reading import image_files, split_of
from .results.records import Trained
from .train import Job, fit, head_spec, job_of, publish, trained

__all__ = ["build", "publish"]


@dataclass(frozen=True)
class Start:
    """What it rests on, beside its `Job`."""

    maps: MapSpec
    weights: Weights
    rate_factor: float
    images: list[ImageFile]


def train_network(job: Job, start: Start, supervisor: Supervisor) -> Artefact:
    network = WholeNetwork(start.maps, job.heads, start.weights, job.batching.seed)
    batches = Batches(job.batching, job.samples, job.proposals)
    images = {image.id: image for image in start.images}
    objective = ImageObjective(network, batches, lambda id: images[id].read())
    schedule = AdamW(
        len(batches), job.learning_rate, job.weight_decay, network.pretrained, start.rate_factor
    )
    meta = fit(objective, schedule, job, supervisor)
    return Artefact(network.weights(), meta)


def build(run: Run) -> Trained:
    maps = map_spec(run)
    heads, weights = heads_and_weights(run, maps)
    job, images = job_of(run, heads, shards={}), image_files(run, split_of(run).training)
    start = Start(maps, weights, run.params.train.pretrained_rate_factor, images)
    code, version = producer(run, train_network, maps.name)
    key, train = fingerprint(version, job, start), partial(train_network, job, start)
    return trained(run, code, key, train, heads).model_copy(update={"maps": maps})


def heads_and_weights(run: Run, maps: MapSpec) -> tuple[HeadSpec, Weights]:
    """A region head on AlexNet or VGG is the papers' own, and starts from their fc6 and fc7."""
    backbone, weights = pretrained(run, "train")
    trunk = TrunkLayers(maps, weights)
    with torch.no_grad():
        channels = trunk(trunk.resized(np.zeros((1, maps.size, 3), np.uint8))).shape[2]
    heads, layer = head_spec(run, channels), "pool5"
    if heads.regions and isinstance(backbone, PaperBackbone):
        if heads.width != Train().width:
            raise RcnnError(f"train.width has no effect with the fc6 and fc7 of {maps.name}")
        regions = replace(heads.regions, fc6_bins=backbone.cells)
        heads, layer = replace(heads, width=channels, regions=regions), "fc7"
    backbone.load(as_tensors(weights), [layer])
    return heads, {name: weights[name] for name in backbone.tensors_for(layer)}
