"""Propose regions. Shards hold them all, so that any `proposals.max_boxes` can reuse them."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.fingerprint import fingerprint
from ..cache.shards import into_shards, pack_boxes, unpack_boxes
from ..cache.store import Artefact, Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.errors import RcnnError, raise_all
from ..pipeline.scoring.coverage import Coverage
from ..pipeline.scoring.matching import Truth
from ..pipeline.search.budget import shape_prior, within_budget
from ..pipeline.search.imported import ImportedProposals
from ..pipeline.search.selective import one_opencv_thread, selective_search
from .estimates import check_disk
from .run import Run
from .tasks import carry_out

_IMAGES_A_SHARD = 16
_BYTES_AN_IMAGE = 40_000
_IMAGES_TO_REPAY_A_PROCESS = 12
_IMAGES_TO_JUDGE_BY = 200
_CLEAR_GAIN = 0.1  # in recall. Short of it, the paper's order stays.

log = logging.getLogger(__name__)


def build(run: Run) -> Artefact:
    settings = run.params.proposals.model_dump(exclude={"max_boxes", "keep", "file"})
    code = run.code_of("pipeline/search/selective.py", "pipeline/search/imported.py")
    recipe = code, settings, run.causes("proposals")["files"]
    shards = {
        f"proposals/boxes/{fingerprint(recipe, list(map(run.image_identity, samples)))}": samples
        for split in (run.dataset.train, run.dataset.test)
        for samples in into_shards(split, _IMAGES_A_SHARD)
    }
    missing = {name: samples for name, samples in shards.items() if not run.store.has(name)}
    images = sum(map(len, missing.values()))
    run.plan("proposals", shards)
    check_disk(run.store, "proposals", images * _BYTES_AN_IMAGE)

    if missing and (file := run.path("proposals.file")):
        _import(ImportedProposals(file, settings["layout"]), missing, run.store)
    elif missing:
        search = run.params.proposals.search_arguments()
        tasks = [
            partial(_search, run.store, name, samples, run.image_folder, search)
            for name, samples in missing.items()
        ]
        done = carry_out(run, tasks, processes=images // _IMAGES_TO_REPAY_A_PROCESS)
        for _ in run.machine.track(done, images, "proposals"):
            pass
    return _kept(run, shards)


def _kept(run: Run, shards: dict[str, list[Sample]]) -> Artefact:
    """`meta["kept"]` names the shards whose first `max_boxes` boxes go on."""
    most, prior = run.params.proposals.max_boxes, _prior(run, shards)
    if prior is None:
        return Artefact(meta={"shards": list(shards), "kept": list(shards), "notes": []})
    code = run.code_of("pipeline/search/budget.py")
    kept = [f"proposals/kept/{fingerprint(name, code, most, prior)}" for name in shards]
    for (source, samples), name in zip(shards.items(), kept):
        if not run.store.has(name):
            ranked = unpack_boxes(run.store.load(source))
            boxes = [within_budget(ranked[s.id], most, prior, s.width, s.height) for s in samples]
            run.store.save(name, pack_boxes(list(ranked), boxes))
    notes = [f"Each image keeps {most} proposals, chosen to match the training objects' shapes."]
    return Artefact({"prior": prior}, {"shards": [*shards, *kept], "kept": kept, "notes": notes})


def _prior(run: Run, shards: dict[str, list[Sample]]) -> np.ndarray | None:
    """A shape prior, if one is asked for or if the search's own order clearly fails this data."""
    settings, dataset = run.params.proposals, run.dataset
    held_out = set(dataset.validation_ids)
    if settings.max_boxes is None or settings.keep == "first":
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
    first, by_shape = (
        Coverage(
            Truth(judges, dataset.classes),
            [
                within_budget(ranked[s.id], settings.max_boxes, each, s.width, s.height)
                for s in judges
            ],
        ).recall()
        for each in (None, prior)
    )
    if not by_shape - first > _CLEAR_GAIN:
        return None
    log.info(
        "proposals: keeping %d by the training objects' shapes; validation recall %.2f, not %.2f",
        *(settings.max_boxes, by_shape, first),
    )
    return prior


def _search(
    store: Store, name: str, samples: list[Sample], folder: Path, settings: dict[str, Any]
) -> list[str]:
    with one_opencv_thread():  # Every core has a process of its own.
        boxes = [selective_search(sample.read(folder), **settings) for sample in samples]
    ids = [sample.id for sample in samples]
    store.save(name, pack_boxes(ids, boxes))
    return ids


def _import(source: ImportedProposals, shards: dict[str, list[Sample]], store: Store) -> None:
    faults = []
    for name, samples in shards.items():
        try:
            boxes = [source.boxes(sample.id, sample.width, sample.height) for sample in samples]
            store.save(name, pack_boxes([sample.id for sample in samples], boxes))
        except RcnnError as error:
            faults.append(str(error))
    raise_all(faults)
