"""What a release stored must open in every later one, and a revision must keep its word.

The release's own code, taken from git, makes a workspace for the present code to open.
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
import timm
import torch
from rcnn.cache.shards import unpack_boxes, unpack_features
from rcnn.cache.store import Artefact
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError
from rcnn.pipeline.features.warped import WarpedFeatures
from rcnn.pipeline.training.loop import Trainer
from rcnn.stages import proposals
from rcnn.stages.engine import revisions
from rcnn.stages.engine.params_file import read_yaml
from rcnn.stages.results.reading import dataset_of, read_network
from safetensors.numpy import load_file
from safetensors.torch import save_file
from support import call, edit, scored_map, set_params, write

RELEASE = "cb068e7"  # format 1
# The revisions that must give its outputs. For fine-tuning, AlexNet is the one exception.
RELEASED_REVISIONS = {"search_shard": 1, "fine_tune": 2, "extract_shard": 1}
NEW_KEYS = ("finetune.scope", "finetune.width")

# The release's command, which stops after saving its third step's checkpoint.
INTERRUPTED = """
from rcnn.cache.store import Store
from rcnn.cli.main import main
from rcnn.stages import finetune

def save(store, name, artefact, save=Store.save):
    save(store, name, artefact)
    if artefact.arrays.get("step") == 3:
        raise SystemExit

finetune.CHECKPOINT_SECONDS, Store.save = 0, save
main()
"""


@pytest.fixture(scope="module")
def released(tiny, tmp_path_factory):
    """A folder with the release's workspaces, from which its installation has gone."""
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "--prefix=rcnn/", RELEASE]
    source = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if source.returncode:
        pytest.skip("this checkout lacks the release's commit")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(folder, filter="data")
    (folder / "rcnn/__init__.py").touch()  # It then goes before the installed namespace.

    torch.manual_seed(0)  # This network is wide enough for Winograd.
    network = timm.create_model("resnet10t", zero_init_last=False)
    save_file(network.state_dict(), weights := folder / "weights.safetensors")
    changes = tiny | {
        "backbone.name": "resnet10t",
        "backbone.weights": weights,
        "data.max_test_images": 5,
        "proposals.max_boxes": 8,
        "proposals.keep": "by_shape",
        "finetune.iterations": 4,
        "detect.mean_per_image": 1000,
    }
    settings = " ".join(
        f"--set={key}={value}" for key, value in changes.items() if key not in NEW_KEYS
    )
    rcnn, script = f"{sys.executable} -m rcnn.cli", write(folder / "stop.py", INTERRUPTED)
    call(folder, f"{rcnn} init old --preset=quick {settings} && cp -a old stopped")
    call(folder, f"{rcnn} run evaluate -C old && {rcnn} evaluate old --out old/evaluation")
    call(folder, f"{sys.executable} {script} run -C stopped")
    set_text = (folder / "old/params.yaml").read_text().replace("float32", "auto")
    write(folder / "auto/params.yaml", set_text.replace("iterations: 4", "iterations: 0"))
    call(folder, f"{rcnn} run features -C auto")
    assert str(folder / "rcnn") in (folder / "old/dvc.yaml").read_text()
    shutil.rmtree(folder / "rcnn")
    return folder


@pytest.fixture
def old(released, tmp_path):
    return Path(shutil.copytree(released / "old", tmp_path / "workspace"))


@pytest.fixture
def steps(monkeypatch):
    """The steps of fine-tuning that are taken."""
    taken, update = [], Trainer._update
    monkeypatch.setattr(Trainer, "_update", lambda t, b: taken.append(t.step) or update(t, b))
    return taken


def stored(folder, stage, index=0):
    workspace = open_workspace(folder)
    return workspace.store.load(workspace.manifest(stage).artefacts[index])


def old_features(folder, layer):
    """By image: its boxes and features."""
    store = open_workspace(folder).store
    return {
        id: unpack_features(store.load(entry["layers"][layer]), index)
        for entry in stored(folder, "features").meta["index"]
        for index, id in enumerate(entry["ids"])
    }


def test_its_results_are_read_and_survive_cleaning(old, rcnn):
    assert "Removed 0 files" in rcnn("clean", "-C", old).out
    store = open_workspace(old).store
    assert all(isinstance(store.load(name), Artefact) for name in store.names())
    assert "made by an earlier release" in rcnn("status", "-C", old).out
    [run] = json.loads(rcnn("evaluate", old, "--json", "--out", old / "evaluation").out)["runs"]
    assert run["map"] == pytest.approx(scored_map(old))


def test_its_model_finds_what_it_found(old, tiny):
    detector = Detector.load(model := old / "results/model.safetensors", "cpu")
    first_test_id = (old / "results/splits/test.txt").read_text().split()[0]
    image = Path(tiny["data.path"], "JPEGImages", f"{first_test_id}.jpg")
    found = detector(image, threshold=-math.inf)

    arrays = stored(old, "detect", 1).arrays
    own = np.flatnonzero(arrays["regressed.images"] == 0)
    own = own[np.argsort(-arrays["regressed.scores"][own])]
    scores = arrays["regressed.scores"][own]
    assert [each.score for each in found] == pytest.approx(scores, abs=0.02)
    assert np.allclose([each.box for each in found], arrays["regressed.boxes"][own], atol=0.5)

    content = model.read_bytes()
    with pytest.raises(RcnnError, match="damaged"):
        Detector.load(write(model, content[: len(content) // 2].ljust(len(content), b"\0")))


def test_it_keeps_its_proposals_weights_and_features(
    old, rcnn, steps, network_regions, monkeypatch
):
    before = scored_map(old)
    monkeypatch.setattr(proposals, "create_proposer", None)
    assert f"mAP {before:.1%}" in rcnn("run", "-C", old).out
    assert (scored_map(old), before > 0) == (before, True)
    assert rcnn("clean", "-C", old).code == 0
    set_params(old, {"svm.c": 0.5})
    assert rcnn("run", "-C", old).code == 0
    assert (steps, network_regions) == ([], [])


def test_its_features_serve_auto_precision_only(released, tmp_path, update, network_regions):
    folder = Path(shutil.copytree(released / "auto", tmp_path / "workspace"))
    update(folder)
    assert network_regions == []
    set_params(folder, {"backbone.precision": "float32"})
    update(folder)
    assert len(network_regions) == 18


def test_its_features_lend_their_rows_to_another_budget(
    released, tmp_path, update, network_regions
):
    folder = Path(shutil.copytree(released / "auto", tmp_path / "workspace"))
    update(folder)
    set_params(folder, {"proposals.max_boxes": 9})
    update(folder)
    assert network_regions == [1] * 18


def test_its_unfinished_fine_tuning_resumes(released, tmp_path, rcnn, steps):
    folder = Path(shutil.copytree(released / "stopped", tmp_path / "workspace"))
    assert "Removed 0 files" in rcnn("clean", "-C", folder).out
    assert rcnn("run", "finetune", "-C", folder).code == 0
    assert steps == [3]


def test_its_dvc_yaml_becomes_todays_and_keeps_the_users_additions(old, fresh, rcnn):
    edit(
        old / "dvc.yaml",
        "run svm\n    deps:\n",
        "run svm\n    desc: mine\n    deps:\n    - mine.py\n",
    )
    assert rcnn("digests", "-C", old).code == 0
    stages, expected = (read_yaml(each / "dvc.yaml")["stages"] for each in (old, fresh()))
    expected["svm"] |= {"desc": "mine", "deps": ["mine.py", *expected["svm"]["deps"]]}
    for entry in (*stages.values(), *expected.values()):
        entry.get("deps", []).sort()
    assert stages == expected
    assert "summary.json" in call(old, "touch results/summary.json && git status --short -uall")


def test_the_recorded_digests_are_those_of_this_code():
    advice = "if results are meant to change, raise the revision; then run `make revisions`"
    assert revisions.recorded() == revisions.with_present_digests(), advice


def test_a_revision_stands_only_while_its_outputs_are_the_releases(old, tmp_path, update):
    stands = {
        name
        for entry, own in revisions.recorded().items()
        if own["revision"] == RELEASED_REVISIONS.get(name := entry.partition(":")[2])
    }
    new = tmp_path / "new"
    shutil.copy(old / "params.yaml", write(new / "params.yaml", ""))
    update(new, "finetune")
    run, store = open_workspace(new).run, open_workspace(old).store

    if "search_shard" in stands:
        for kind in ("boxes", "kept"):
            found, expected = (
                {
                    id: boxes
                    for name in each.names()
                    if name.startswith(f"proposals/{kind}")
                    for id, boxes in unpack_boxes(each.load(name)).items()
                }
                for each in (run.store, store)
            )
            np.testing.assert_equal(found, expected)
    (spec, ours), theirs = read_network(run), stored(old, "finetune", 1).arrays
    if stands >= {"search_shard", "fine_tune"}:
        # Rounding in the warp tips a few ReLUs, which each step makes more of.
        start = load_file(run.path("backbone.weights"))
        error, change = (
            np.linalg.norm(
                np.concatenate([(each[k] - theirs[k]).ravel() for k in ours if "running" not in k])
            )
            for each in (ours, start)
        )
        assert error < 0.1 * change
    if "extract_shard" in stands:
        extractor = WarpedFeatures(spec, theirs, ["fc7"], "cpu")
        for layer in ("pool5", "fc7"):
            cached = old_features(old, layer)
            for sample in dataset_of(run).train:
                boxes, expected = cached[sample.id]
                found = extractor(sample.read(run.image_folder), boxes)[layer].decode()
                assert (abs(found - expected.decode()) <= 1.1 * expected.scale[:, None]).all()
