"""What is rebuilt after each kind of change, and what is not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from rcnn.cache import fingerprint
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError, read_image, selective_search
from rcnn.stages import proposals
from rcnn.stages.cleaning import clean
from rcnn.stages.detect import read_detections
from rcnn.stages.inputs import read_proposals
from rcnn.stages.machine import Machine
from safetensors.torch import load_file, save_file
from support import outcome, picture, set_params, write

AFTER_FEATURES = ["svm", "regression", "detect", "evaluate"]


@pytest.fixture
def own_data(copied, tiny, update):
    """A finished workspace whose dataset a test may edit."""
    shutil.copytree(tiny["data.path"], copied / "data")
    set_params(copied, {"data.path": "data"})
    update(copied)
    return copied


def test_a_second_run_does_nothing(copied, update):
    assert update(copied, "report") == []
    workspace = open_workspace(copied)
    assert not any(map(workspace.staleness, workspace.run.stages))


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"svm.negative_iou": 0.1}, ["svm", "detect", "evaluate"]),
        ({"regression.min_iou": 0.5}, ["regression", "detect", "evaluate"]),
        ({"detect.nms_iou": 0.5}, ["detect", "evaluate"]),
        ({"evaluate.match_iou": 0.7}, ["evaluate"]),
    ],
)
def test_a_later_threshold_reruns_only_what_follows(
    copied, update, network_regions, change, stages
):
    before = outcome(copied)
    set_params(copied, change)
    assert next(iter(change)) in open_workspace(copied).staleness(stages[0])
    assert update(copied) == stages
    assert outcome(copied) != before
    assert network_regions == []


@pytest.mark.parametrize("change", [{"warp.context": 0}, {"warp.mode": "square"}])
def test_a_warp_setting_rebuilds_the_features(copied, update, network_regions, change):
    set_params(copied, change)
    assert update(copied) == ["finetune", "features", *AFTER_FEATURES]
    assert sum(network_regions) >= 20 * 40


def test_only_fine_tunings_own_parameters_rebuild_its_features(copied, update, network_regions):
    set_params(copied, {"finetune.iterations": 3})
    update(copied)
    for change, rebuilds in (
        ({"finetune.positive_iou": 0.3}, True),
        ({"svm.negative_iou": 0.2, "regression.min_iou": 0.5, "detect.nms_iou": 0.4}, False),
        ({"detect.scorer": "softmax"}, False),
    ):
        network_regions.clear()
        set_params(copied, change)
        update(copied)
        assert (sum(network_regions) >= 20 * 40) if rebuilds else not network_regions
    scores = read_detections(open_workspace(copied).run).scores
    assert 0 <= scores.min() < scores.max() <= 1
    assert (copied / "results/plots/finetune.csv").read_text().splitlines()[1].startswith("3,")


def test_new_content_in_the_weight_file_rebuilds_the_features(
    copied, tiny, update, network_regions
):
    weights = load_file(tiny["backbone.weights"])
    save_file(weights, copied / "w.safetensors")
    set_params(copied, {"backbone.weights": "w.safetensors"})
    update(copied)
    assert network_regions == []
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, copied / "w.safetensors")
    update(copied)
    assert sum(network_regions) >= 20 * 40


def test_an_edited_image_or_annotation_rebuilds_only_its_shard(own_data, update, network_regions):
    before = outcome(own_data)
    write(own_data / "data/JPEGImages/synthetic_0019.jpg", picture(320, 240))
    update(own_data)
    assert 0 < len(network_regions) < 13
    assert outcome(own_data) != before

    network_regions.clear()
    before, file = outcome(own_data), own_data / "data/Annotations/synthetic_0018.xml"
    file.write_text(file.read_text().replace("<name>", "<name>other "))
    update(own_data)
    assert network_regions == []
    assert outcome(own_data) != before


@pytest.mark.parametrize(
    ("file", "first_stage", "needs_network"),
    [
        ("solvers.py", "svm", False),
        ("warp.py", "finetune", True),
        ("inputs.py", "finetune", False),
        ("precision.py", "proposals", False),
    ],
)
def test_an_edit_to_the_method_rebuilds_what_calls_it(
    copied, update, monkeypatch, network_regions, file, first_stage, needs_network
):
    read = Path.read_bytes
    monkeypatch.setattr(proposals, "selective_search", None)

    def after_appending(text):
        monkeypatch.setattr(Path, "read_bytes", lambda p: read(p) + text * (p.name == file))
        fingerprint._parsed.cache_clear()
        return update(copied)

    try:
        assert after_appending(b"# a comment\n") == []
        assert after_appending(b"_CONSTANT = 1\n")[0] == first_stage
        assert bool(network_regions) == needs_network
    finally:
        fingerprint._parsed.cache_clear()


def test_proposals_depend_on_neither_workers_nor_shards(fresh, finished, tiny, monkeypatch):
    monkeypatch.setattr(proposals, "_IMAGES_A_SHARD", 2)
    monkeypatch.setattr(proposals, "_IMAGES_TO_REPAY_A_PROCESS", 1)
    workspace = open_workspace(fresh(), Machine(workers=2))
    workspace.update("proposals")
    found = read_proposals(workspace.run)
    np.testing.assert_equal(found, read_proposals(open_workspace(finished).run))
    image = read_image(Path(tiny["data.path"], "JPEGImages/synthetic_0003.jpg"))
    alone = selective_search(image, working_size=160, min_side=10)
    assert np.array_equal(found["synthetic_0003"], alone[:40])


@pytest.mark.parametrize("split", ["test", "validation"])
def test_only_imported_proposals_are_candidates_and_never_the_truth(copied, update, split):
    for index in range(20):
        write(copied / "boxes/note.txt", "")
        np.save(copied / f"boxes/synthetic_{index:04}.npy", [[0, 0, 30, 30], [100, 100, 320, 240]])
    settings = {"method": "file", "file": "boxes", "layout": "half_open"}
    set_params(
        copied, {f"proposals.{k}": v for k, v in settings.items()} | {"evaluate.split": split}
    )
    update(copied)
    found = read_detections(open_workspace(copied).run, "plain")
    assert np.unique(found.boxes, axis=0).tolist() == [[0, 0, 30, 30], [100, 100, 320, 240]]


@pytest.mark.parametrize(("most", "by_shape"), [(8, True), (1000, False)])
def test_shapes_choose_the_proposals_only_where_the_first_fail(copied, update, most, by_shape):
    recalls = []
    for keep in ("first", "auto"):
        set_params(copied, {"proposals.max_boxes": most, "proposals.keep": keep})
        update(copied)
        run = open_workspace(copied).run
        recalls.append(run.result("evaluate").meta["metrics"]["proposals"]["recall"])
    assert ("prior" in run.result("proposals").arrays) == (recalls[1] > recalls[0]) == by_shape


def test_an_unlabelled_test_split_is_detected_but_not_scored(own_data, update):
    for id in (own_data / "data/ImageSets/Main/test.txt").read_text().split():
        (own_data / f"data/Annotations/{id}.xml").unlink()
    update(own_data, "report")
    metrics = json.loads((own_data / "results/metrics.json").read_text())
    assert (metrics["map"], metrics["ap"]["star"], metrics["proposals"]["recall"]) == (None,) * 3
    assert metrics["unscored"]["reason"] == "test has no annotations"
    assert (own_data / "results/detections/comp4_det_test_star.txt").read_text()


def test_a_class_with_no_training_object_is_named_and_the_others_train(own_data, update, caplog):
    for file in sorted((own_data / "data/Annotations").iterdir())[13:]:
        file.write_text(file.read_text().replace("star", "comet"))
    update(own_data)
    metrics = json.loads((own_data / "results/metrics.json").read_text())
    assert "never detected: comet" in caplog.text
    assert (metrics["ap"]["comet"], metrics["unscored"]["classes"]) == (0, ["star"])
    assert metrics["ap"]["ball"] > 0


def test_the_paper_preset_goes_through_every_stage(fresh, update, tmp_path, network_regions):
    torch.manual_seed(0)
    save_file(torchvision.models.alexnet().state_dict(), tmp_path / "random.safetensors")
    changes = {"backbone.name": "alexnet", "backbone.weights": str(tmp_path / "random.safetensors")}
    changes |= {"warp.size": None, "warp.context": 16, "proposals.max_boxes": 8}
    changes |= {"finetune.iterations": 2, "data.max_train_images": 4, "data.max_test_images": 2}
    folder = fresh(changes, preset="paper")
    assert len(update(folder, "report")) == 9
    run = open_workspace(folder).run
    shards = run.result("features").meta["index"][0]["layers"]
    assert run.result("finetune").meta["spec"]["size"] == 227
    assert {k: run.store.load(v).meta["width"] for k, v in shards.items()} == {
        "pool5": 9216,
        "fc7": 4096,
    }

    network_regions.clear()
    set_params(folder, {"features.layer": "fc6"})
    assert update(folder)[0] == "features"
    assert network_regions == []  # It comes from the cached pool5.


def test_a_missing_layer_is_named(copied, update):
    set_params(copied, {"features.layer": "fc6"})
    with pytest.raises(RcnnError, match="test_resnet has no layer fc6"):
        update(copied)


def test_clean_removes_what_nothing_uses_and_nothing_else(copied, update):
    old = open_workspace(copied).run
    set_params(copied, {"svm.c": 0.5})
    update(copied, "report")
    mine = write(copied / "artifacts/svm/result/notes.h5", "mine")
    stages = "svm", "detect", "evaluate", "report"
    expected = {old.store.path(name) for stage in stages for name in old.artefacts(stage)}
    assert set(clean(open_workspace(copied), dry_run=True).files) == expected
    assert set(clean(open_workspace(copied)).files) == expected
    assert mine.exists()
    assert not any(file.exists() for file in expected)
    assert update(copied, "report") == []


def test_workspaces_share_a_store_and_clean_spares_the_other(copied, fresh, update, monkeypatch):
    update(copied)
    monkeypatch.setenv("RCNN_STORE", str(copied / "artifacts"))
    guest = fresh({"svm.c": 0.5})
    assert update(guest) == ["svm", "detect", "evaluate"]
    assert clean(open_workspace(guest)).files == clean(open_workspace(copied)).files == []
