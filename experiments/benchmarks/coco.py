"""COCO's twelve figures on synthetic detections, beside hotcoco and faster-coco-eval."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ...pipeline.datasets.reading import open_source, read_truth
from ...pipeline.errors import RcnnError
from ...pipeline.evaluation.coco import CocoMatches
from ...pipeline.evaluation.voc import GroundTruth
from ...pipeline.results.matching import ResultReader
from ...stages.engine.workspace import Workspace
from .inputs import sizes
from .timing import Result, Turns

_IMAGES_A_UNIT = 50  # for each of `--images`
_CLASSES, _OBJECTS, _DETECTIONS, _SIDE = 80, 7, 50, 640  # about as in COCO's validation set
_TURNS = 5
_PEERS = {"hotcoco": "COCOeval", "faster_coco_eval": "COCOeval_faster"}
_PEERS_SCRIPT = """
import sys, {0} as peer
truth = peer.COCO(sys.argv[1])
scoring = peer.{1}(truth, truth.loadRes(sys.argv[2]), "bbox")
scoring.evaluate(), scoring.accumulate(), scoring.summarize()
"""
_ONE_CORE = {"RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def coco(workspace: Workspace, images: int) -> Iterator[Result]:
    if not all(map(find_spec, _PEERS)):
        raise RcnnError("its baselines are missing: `pip install hotcoco faster-coco-eval`")
    for count in sizes(images):
        with TemporaryDirectory() as folder:
            files = _write_files(Path(folder), count * _IMAGES_A_UNIT)
            work = f"{count * _IMAGES_A_UNIT * _DETECTIONS} synthetic detections on one core"
            yield _from_arrays(*files, f"coco, from arrays to twelve figures, {work}")
            if count == images:
                yield from _as_commands(*files, f"coco, rcnn evaluate --no-page, {work}")


def _from_arrays(truth_file: Path, results_file: Path, work: str) -> Result:
    """Neither side's time includes reading the files, or building its index of them."""
    os.environ.setdefault("RAYON_NUM_THREADS", "1")  # hotcoco's threads
    peer, source = import_module("hotcoco"), open_source(truth_file)
    dataset = read_truth(source)
    results = ResultReader(source, dataset, None).read(results_file)
    labels = np.array([dataset.classes.index(name) for name in results.classes], np.int32)
    found = replace(results.detections, labels=labels[results.detections.labels])
    truth, their_truth = GroundTruth(dataset.test, dataset.classes), peer.COCO(str(truth_file))
    their_results = their_truth.loadRes(str(results_file))

    def theirs(_: object) -> list[float]:
        scoring = peer.COCOeval(their_truth, their_results, "bbox")
        with redirect_stdout(io.StringIO()):
            for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
                step()
        return list(scoring.stats)

    contenders = (lambda _: [*CocoMatches(found, truth).figures().values()]), theirs
    Turns([0], *contenders)
    turns = Turns(range(_TURNS), *contenders)
    gap = np.nanmax(abs(np.subtract(*turns.answers)))
    return turns.result(work, "hotcoco", note=f"figures differ by at most {gap:.0e}")


def _as_commands(truth: Path, results: Path, work: str) -> Iterator[Result]:
    def python(*arguments: object) -> None:
        command, environment = [sys.executable, *map(str, arguments)], os.environ | _ONE_CORE
        subprocess.run(
            command, cwd=results.parent, env=environment, capture_output=True, check=True
        )

    ours = "-m", "rcnn.cli", "evaluate", results, "--data", truth, "--metric=coco", "--no-page"
    for peer in _PEERS.items():
        script = "-c", _PEERS_SCRIPT.format(*peer), truth, results
        turns = Turns(range(_TURNS), lambda _: python(*ours), lambda _, own=script: python(*own))
        yield replace(turns.result(work, peer[0].replace("_", "-")), peak=None)


def _write_files(folder: Path, images: int) -> tuple[Path, Path]:
    """Half of the detections lie near an object, and score higher the nearer they lie."""
    rng, count = np.random.default_rng(0), images * _OBJECTS

    def boxes(count: int) -> np.ndarray:
        sides = np.exp(rng.uniform(np.log(8), np.log(_SIDE / 2), (count, 1))) * rng.uniform(
            0.6, 1.6, (count, 2)
        )
        return np.hstack([rng.random((count, 2)) * (_SIDE - sides), sides])

    def entries(images: np.ndarray, labels: np.ndarray, boxes: np.ndarray) -> list[dict[str, Any]]:
        rows = zip(images.tolist(), labels.tolist(), boxes.round(2).tolist())
        return [
            {"image_id": image, "category_id": label, "bbox": box} for image, label, box in rows
        ]

    owners, objects = np.sort(rng.integers(images, size=count)), boxes(count)
    labels = 1 + (_CLASSES * rng.random(count) ** 2).astype(int)
    near = np.sort(rng.integers(count, size=images * _DETECTIONS))
    errors = rng.uniform(0, 0.4, (len(near), 1))
    shaken = abs(
        objects[near] + errors * np.tile(objects[near, 2:], 2) * rng.uniform(-1, 1, (len(near), 4))
    )
    is_near = rng.random(len(near)) < 0.5
    guesses = np.where(is_near, labels[near], 1 + rng.integers(_CLASSES, size=len(near)))
    found = entries(owners[near], guesses, np.where(is_near[:, None], shaken, boxes(len(near))))
    scores = rng.random(len(near)) * np.where(is_near, 1 - errors[:, 0], 0.5)
    truth = {
        "images": [
            {"id": i, "file_name": f"{i:012}.jpg", "width": _SIDE, "height": _SIDE}
            for i in range(images)
        ],
        "categories": [{"id": label + 1, "name": f"class {label}"} for label in range(_CLASSES)],
        "annotations": [
            each
            | {
                "id": id,
                "area": 0.7 * each["bbox"][2] * each["bbox"][3],
                "iscrowd": int(id % 100 == 0),
            }
            for id, each in enumerate(entries(owners, labels, objects), start=1)
        ],
    }
    results = [each | {"score": score} for each, score in zip(found, scores.round(5).tolist())]
    files = folder / "instances_val.json", folder / "results.json"
    for file, content in zip(files, (truth, results)):
        file.write_text(json.dumps(content))
    return files
