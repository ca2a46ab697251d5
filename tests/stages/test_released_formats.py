"""What a release stored must open in every later one.

Each archive is a workspace that the release made: drawn scenes, and a tiny random network.
"""

import json
import math
import tarfile
from pathlib import Path

import numpy as np
import pytest
from rcnn.cache.shards import unpack_features
from rcnn.cache.store import Artefact
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector


@pytest.fixture(params=["format-1"])
def old(request, tmp_path):
    with tarfile.open(Path(__file__).parent / "data" / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "workspace"


def stored(folder, stage):
    workspace = open_workspace(folder)
    return workspace.store.load(workspace.manifest(stage)["artefacts"][0])


def test_its_results_are_read_and_survive_cleaning(old, rcnn, tmp_path):
    assert "Removed 0 files" in rcnn("clean", "-C", old).out
    store = open_workspace(old).store
    assert all(isinstance(store.load(name), Artefact) for name in store.names())
    assert rcnn("status", "-C", old).code == 0
    [run] = json.loads(rcnn("evaluate", old, "--json", "--out", tmp_path / "page").out)["runs"]
    assert run["map"] == pytest.approx(
        json.loads((old / "results/metrics.json").read_text())["map"]
    )


def test_its_model_finds_what_it_found(old):
    detector, store = (
        Detector.load(old / "results/model.safetensors", "cpu"),
        open_workspace(old).store,
    )
    first_test_id = (old / "results/splits/test.txt").read_text().split()[0]
    [entry] = [
        each for each in stored(old, "features").meta["index"] if first_test_id in each["ids"]
    ]
    boxes, _ = unpack_features(store.load(entry["layers"]["fc7"]), 0)
    image = old / "scenes/JPEGImages" / f"{first_test_id}.jpg"
    found = detector(image, proposals=boxes, threshold=-math.inf)

    arrays = stored(old, "detect").arrays
    own = np.flatnonzero(arrays["regressed.images"] == 0)
    own = own[np.argsort(-arrays["regressed.scores"][own])]
    assert [each.score for each in found] == pytest.approx(
        arrays["regressed.scores"][own], abs=0.02
    )
    assert np.allclose([each.box for each in found], arrays["regressed.boxes"][own], atol=0.5)


def test_it_runs_again(old, rcnn):
    assert "mAP" in rcnn("run", "evaluate", "-C", old).out
