"""Propose regions. Shards hold them all, so that any budget of boxes can reuse them."""

import logging
from functools import partial
from pathlib import Path

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.image_file import ImageFile
from ..cache.sharding import proposal_shards
from ..cache.shards import pack_boxes, unpack_boxes
from ..cache.store import Artefact
from ..pipeline.datasets.dataset import Sample
from ..pipeline.errors import RcnnError, raise_all
from ..pipeline.evaluation.coverage import Coverage
from ..pipeline.evaluation.voc import GroundTruth
from ..pipeline.proposals.budget import select_proposals, shape_prior
from ..pipeline.proposals.imported import ImportedProposals
from ..pipeline.proposals.proposer import ProposerSpec, create_proposer
from ..pipeline.proposals.selective.search import one_opencv_thread
from .engine import format1
from .engine.estimates import check_disk
from .engine.revisions import producer
from .engine.run import Run
from .engine.tasks import run_tasks, save_shard
from .results.reading import budget_of, dataset_of, image_files
from .results.records import Proposals

_BYTES_AN_IMAGE = 40_000
_IMAGES_TO_REPAY_A_PROCESS = 12
_IMAGES_TO_JUDGE_BY = 200
_CLEAR_GAIN = 0.1  # in recall. Short of it, the paper's order stays.

Shards = dict[str, list[Sample]]  # by name

log = logging.getLogger(__name__)


def search_shard(spec: ProposerSpec, images: list[ImageFile]) -> Artefact:
    propose = create_proposer(spec)
    with one_opencv_thread():  # Every core has a process of its own.
        boxes = [propose(image.read()) for image in images]
    return pack_boxes([image.id for image in images], boxes)


def build(run: Run) -> Proposals:
    spec, file, groups = search_spec(run), run.path("proposals.file"), groups_of(run)
    return kept(run, spec, _import(run, file, groups) if file else _search(run, spec, groups))


def search_spec(run: Run) -> ProposerSpec:
    own = run.params.proposals
    method = "selective" if own.file else own.method  # It stands in for a file on new images.
    return ProposerSpec(method, own.working_size, own.min_side, own.seed, own.options)


def groups_of(run: Run) -> list[list[Sample]]:
    return [*proposal_shards(dataset_of(run).train), *proposal_shards(dataset_of(run).test)]


def kept(run: Run, spec: ProposerSpec, shards: Shards) -> Proposals:
    prior, selected, notes = _prior(run, shards), [], []
    if prior is not None:
        selected = _select(run, shards, prior)
        notes.append("The proposals that go on are chosen to match the training objects' shapes.")
    ids = ([sample.id for sample in samples] for samples in shards.values())
    return Proposals(
        shards=[*shards, *selected],
        kept=dict(zip(selected or shards, ids)),
        search=spec,
        shape_prior=prior,
        tensors={},
        details={"notes": notes},
    )


def _search(run: Run, spec: ProposerSpec, groups: list[list[Sample]]) -> Shards:
    code, version = producer(run, search_shard, spec.method)
    shards, tasks, count = {}, [], 0
    for samples in groups:
        images = image_files(run, samples)
        keys = [fingerprint(version, spec, images)]
        if version == format1.REVISION:
            keys.append(format1.proposals_key(spec, images))
        names = [f"proposals/boxes/{key}" for key in keys]
        if not (name := next(filter(run.store.has, names), None)):
            name, count = names[0], count + len(images)
            fill = partial(search_shard, spec, images)
            tasks.append(partial(save_shard, run.store, name, code, fill))
        shards[name] = samples

    run.plan("proposals", shards)
    check_disk(run.store, "proposals", count * _BYTES_AN_IMAGE)
    done = run_tasks(run, code, tasks, processes=count // _IMAGES_TO_REPAY_A_PROCESS)
    for _ in run.machine.track(done, count, "proposals"):
        pass
    return shards


def _import(run: Run, file: Path, groups: list[list[Sample]]) -> Shards:
    """Importing is quick, so its shards simply go by the stage's own key."""
    source, faults = ImportedProposals(file, str(run.params.proposals.layout)), []
    run.verify("proposals")
    shards = {_own_name(run, "boxes", [s.id for s in samples]): samples for samples in groups}
    for name, samples in shards.items():
        try:
            boxes = [source.boxes(sample.id, sample.width, sample.height) for sample in samples]
            run.store.save(name, pack_boxes([sample.id for sample in samples], boxes))
        except RcnnError as error:
            faults.append(str(error))
    raise_all(faults)
    return shards


def _select(run: Run, shards: Shards, prior: list[float]) -> list[str]:
    """Shards of the boxes that a shape prior keeps."""
    names = [_own_name(run, "kept", source) for source in shards]
    for (source, samples), name in zip(shards.items(), names):
        if not run.store.has(name):
            boxes = _selected(run, samples, unpack_boxes(run.store.load(source)), prior)
            run.code("proposals").verify()
            run.store.save(name, pack_boxes([sample.id for sample in samples], boxes))
    return names


def _own_name(run: Run, kind: str, part: object) -> str:
    return f"proposals/{kind}/{fingerprint(run.key('proposals'), part)}"


def _selected(
    run: Run, samples: list[Sample], ranked: dict[str, np.ndarray], prior: list[float] | None
) -> list[np.ndarray]:
    budget = budget_of(run, samples[0])  # They are all of one split.
    return [select_proposals(ranked[s.id], budget, prior, s.width, s.height) for s in samples]


def _prior(run: Run, shards: Shards) -> list[float] | None:
    """A shape prior, if one is asked for or if the search's own order clearly fails this data."""
    settings, dataset = run.params.proposals, dataset_of(run)
    held_out, budget = set(dataset.validation_ids), budget_of(run, dataset.train[0])
    if budget is None or settings.keep == "first":
        return None
    prior = shape_prior([sample for sample in dataset.train if sample.id not in held_out])
    if settings.keep == "by_shape":
        return prior
    if settings.file or not held_out:
        return None

    judges = dataset.validation[:_IMAGES_TO_JUDGE_BY]
    wanted, ranked = {sample.id for sample in judges}, {}
    for name, samples in shards.items():
        if not wanted.isdisjoint(sample.id for sample in samples):
            ranked |= unpack_boxes(run.store.load(name))

    def recall(prior: list[float] | None) -> float:
        truth = GroundTruth(judges, dataset.classes)
        return Coverage(truth, _selected(run, judges, ranked, prior)).recall()

    if not 1 - (first := recall(None)) > _CLEAR_GAIN:
        return None
    if not (by_shape := recall(prior)) - first > _CLEAR_GAIN:
        return None
    log.info(
        "proposals: keeping %d by the training objects' shapes; validation recall %.2f, not %.2f",
        *(budget, by_shape, first),
    )
    return prior
