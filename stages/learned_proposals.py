"""Propose regions with the RPN of a trained Faster R-CNN."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..cache.code import Code
from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.shards import pack_boxes
from ..cache.store import Artefact, Store
from ..pipeline.detectors.model import Model
from ..pipeline.errors import RcnnError
from ..pipeline.proposals.proposer import ProposerSpec
from ..pipeline.proposals.rpn import LearnedProposer, proposing_parts
from .engine.devices import fill_shards, require_precision, shard_precision, task_device
from .engine.revisions import producer
from .engine.run import Run
from .engine.tasks import device_lock, resident, worker_device
from .proposals import groups_of, kept
from .results.reading import image_files, image_marks, split_of
from .results.records import Proposals


@dataclass(frozen=True)
class _StoredProposer:
    store: Store
    options: dict[str, Any]
    tensors: dict[str, str]
    device: str | None

    def load(self) -> LearnedProposer:
        tensors = {group: self.store.load(name).arrays for group, name in self.tensors.items()}
        return LearnedProposer(self.options, tensors, self.device or worker_device())


def propose_shard(
    stored: _StoredProposer, images: list[ImageFile], name: str, code: Code
) -> Iterator[tuple[int, int]]:
    """Compute and save one shard. Yields a step and its bytes for each image."""
    proposer, pictures = resident(stored, stored.load), [image.read() for image in images]
    require_precision(proposer.trunk.precision, stored.options["maps"]["precision"])
    with device_lock:  # A GPU's memory is reckoned for one task.
        maps = list(proposer.trunk.stream(pictures))
        sizes = ((each.shape[1], each.shape[0]) for each in pictures)
        boxes = list(map(proposer.regions, maps, sizes))
    code.verify()
    stored.store.save(name, pack_boxes([image.id for image in images], boxes))
    yield from ((1, own.nbytes) for own in boxes)


def build(run: Run) -> Proposals:
    store, groups, (options, tensors) = run.store, groups_of(run), _stored_parts(run)
    code, version = producer(run, propose_shard)
    keys = [fingerprint(version, options, tensors, image_files(run, each)) for each in groups]

    def names(precision: str) -> list[str]:
        return [f"proposals/boxes/{fingerprint(key, precision)}" for key in keys]

    maps = options["maps"]
    precision = shard_precision(
        run, maps["precision"], lambda each: all(map(store.has, names(each))), maps["name"]
    )
    shards = dict(zip(names(precision), groups))
    if missing := {name: samples for name, samples in shards.items() if not store.has(name)}:
        run.plan("proposals", [*tensors.values(), *shards])
        settled = options | {"maps": maps | {"precision": precision}}
        stored = _StoredProposer(store, settled, tensors, task_device(run))
        tasks = [
            partial(propose_shard, stored, image_files(run, samples), name, code)
            for name, samples in missing.items()
        ]
        count = sum(map(len, missing.values()))
        fill_shards(run, "proposals", code, tasks, count, count, "images", precision)

    own = run.params.proposals
    found = kept(
        run, ProposerSpec("rpn", own.working_size, own.min_side, own.seed, options), shards
    )
    found.shards.extend(tensors.values())
    return found.model_copy(update={"tensors": tensors})


def _stored_parts(run: Run) -> tuple[dict[str, Any], dict[str, str]]:
    """The proposer's options, and the names of its tensors in the store."""
    file = run.path("proposals.file")
    assert file
    if any(file.resolve().is_relative_to((each / "results").resolve()) for each in run.folders):
        raise RcnnError(
            f"this run would replace {file}: copy it out of results/, and name the copy"
        )
    options, groups = proposing_parts(model := Model.load(file))
    if run.params.evaluate.split != "calibration":  # It may have no other images to go by.
        _refuse_seen_images(run, model)
    run.verify("proposals")
    names = {group: f"proposals/weights/{fingerprint(own)}" for group, own in groups.items()}
    for group, name in names.items():
        if not run.store.has(name):
            run.store.save(name, Artefact(groups[group]))
    return options, names


def _refuse_seen_images(run: Run, model: Model) -> None:
    """A network proposes too well in its own training images, which would flatter the score."""
    split, trained_on = split_of(run), model.tensors["training"].get("images", [])
    # Some datasets hold a picture twice, once in each split. That is not the proposer's fault.
    others = np.setdiff1d(trained_on, image_marks(run, split.training))
    if seen := np.isin(image_marks(run, split.scored), others).sum():
        raise RcnnError(
            f"proposals.file was trained on {seen} of the images of {split.name}, which are to be "
            "scored: name a model that was trained on the same splits, with "
            f"evaluate.split={run.params.evaluate.split}"
        )
