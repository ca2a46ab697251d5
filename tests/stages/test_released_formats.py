"""What a release stored must open in every later one.

Each release's own code, taken from git, makes a workspace for the present code to open.
"""

import io
import json
import math
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from rcnn.cache.shards import unpack_features
from rcnn.cache.store import Artefact
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector

RELEASES = {"format-1": "3d73b5351d3a25493ce05ffbe77a1c200f2246c9"}


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    command = ["git", "archive", "--prefix=rcnn/", RELEASES[request.param]]
    source = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if source.returncode:
        pytest.skip("this checkout lacks the release's commit")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(folder, filter="data")
    (folder / "rcnn/__init__.py").touch()  # It then goes before the installed namespace.

    changes = tiny | {"proposals.max_boxes": 8, "detect.mean_per_image": 1000}
    settings = [f"--set={key}={value}" for key, value in changes.items()]
    for arguments in (["init", "old", "--preset=quick", *settings], ["run", "evaluate", "-Cold"]):
        subprocess.run([sys.executable, "-m", "rcnn.cli", *arguments], cwd=folder, check=True)
    assert str(folder / "rcnn") in (folder / "old/dvc.yaml").read_text()
    return folder / "old"


@pytest.fixture
def old(released, tmp_path):
    return Path(shutil.copytree(released, tmp_path / "workspace"))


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


def test_its_model_finds_what_it_found(old, tiny):
    detector, store = (
        Detector.load(old / "results/model.safetensors", "cpu"),
        open_workspace(old).store,
    )
    first_test_id = (old / "results/splits/test.txt").read_text().split()[0]
    [entry] = [
        each for each in stored(old, "features").meta["index"] if first_test_id in each["ids"]
    ]
    boxes, _ = unpack_features(store.load(entry["layers"]["fc7"]), 0)
    image = Path(tiny["data.path"], "JPEGImages", f"{first_test_id}.jpg")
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
