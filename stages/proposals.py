"""Propose regions. Shards hold them all, so that any `proposals.max_boxes` can reuse them."""

from pathlib import Path
from typing import Any

import cv2
from joblib import Parallel, delayed

from ..cache.fingerprint import fingerprint
from ..cache.shards import into_shards, pack_boxes
from ..cache.store import Artefact, Store
from ..pipeline.datasets.dataset import Sample
from ..pipeline.errors import RcnnError, raise_all
from ..pipeline.search.imported import ImportedProposals
from ..pipeline.search.selective import selective_search
from .estimates import check_disk
from .run import Run

_IMAGES_A_SHARD = 16
_BYTES_AN_IMAGE = 40_000
_IMAGES_TO_REPAY_A_PROCESS = 12


def build(run: Run) -> Artefact:
    settings = run.params.proposals.model_dump(exclude={"max_boxes", "file"})
    recipe = run.code("proposals"), settings, run.causes("proposals")["files"]
    shards = {
        f"proposals/boxes/{fingerprint(recipe, list(map(run.image_identity, samples)))}": samples
        for split in (run.dataset.train, run.dataset.test)
        for samples in into_shards(split, _IMAGES_A_SHARD)
    }
    missing = {name: samples for name, samples in shards.items() if not run.store.has(name)}
    images = sum(map(len, missing.values()))
    check_disk(run.store, "proposals", images * _BYTES_AN_IMAGE)

    if missing and (file := run.path("proposals.file")):
        _import(ImportedProposals(file, settings["layout"]), missing, run.store)
    elif missing:
        search = run.params.proposals.model_dump(exclude={"max_boxes", "file", "layout"})
        workers = max(1, min(run.machine.cores, images // _IMAGES_TO_REPAY_A_PROCESS))
        done: Any = Parallel(workers, return_as="generator_unordered")(
            delayed(_search)(run.store, name, samples, run.image_folder, search)
            for name, samples in missing.items()
        )
        for _ in run.machine.track((id for ids in done for id in ids), images, "proposals"):
            pass
    return Artefact(meta={"shards": list(shards)})


def _search(
    store: Store, name: str, samples: list[Sample], folder: Path, settings: dict[str, Any]
) -> list[str]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # Every core has a process of its own.
    try:
        boxes = [selective_search(sample.read(folder), **settings) for sample in samples]
    finally:
        cv2.setNumThreads(threads)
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
