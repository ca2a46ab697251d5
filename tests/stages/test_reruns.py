"""What is rebuilt after each kind of change, and what is not."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torchvision
from rcnn.cache import sharding
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import RcnnError, read_image, selective_search
from rcnn.stages import proposals
from rcnn.stages.machine import Machine
from rcnn.stages.results.reading import (
    dataset_of,
    read_detections,
    read_proposals,
)
from rcnn.stages.results.records import FeatureIndex, Network, Proposals, Scores
from safetensors.torch import load_file, save_file
from support import (
    edit,
    outcome,
    picture,
    scored_map,
    set_params,
    voc_folder,
    voc_object,
    voc_xml,
    write,
)
from threadpoolctl import threadpool_info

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
    update(copied, "report")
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


@pytest.mark.parametrize("stage", ["proposals", "finetune", "features"])
def test_images_that_change_during_a_run_stop_it_and_poison_nothing(
    fresh, tiny, tmp_path, update, stage
):
    data = Path(shutil.copytree(tiny["data.path"], tmp_path / "data"))
    changes = {"data.path": str(data), "finetune.iterations": 1}
    calm, disturbed = fresh(changes, "calm"), fresh(changes, "disturbed")
    one, other = (data / f"JPEGImages/synthetic_000{index}.jpg" for index in (7, 8))
    original = one.read_bytes()

    def swap(items, total, label):
        if label == {"finetune": "decode"}.get(stage, stage):
            shutil.copy(other, one)
        return items

    with pytest.raises(RcnnError, match=r"synthetic_0007\.jpg changed during the run"):
        open_workspace(disturbed, Machine(track=swap)).update("evaluate")
    one.write_bytes(original)
    assert update(disturbed)[0] == stage
    update(calm)
    assert outcome(disturbed) == outcome(calm)


def test_an_annotation_that_changes_while_it_is_read_stops_the_run(own_data):
    def spoil(items, total, label):
        edit(own_data / "data/Annotations/synthetic_0000.xml", "ball", "star")
        return items

    set_params(own_data, {"data.max_test_images": 5})
    with pytest.raises(RcnnError, match=r"synthetic_0000\.xml changed during the run"):
        open_workspace(own_data, Machine(track=spoil)).update()


def test_weights_that_change_before_they_are_read_stop_the_run(fresh, tiny, tmp_path):
    file = Path(shutil.copy(tiny["backbone.weights"], tmp_path))

    def spoil(items, total, label):
        save_file({name: 2 * tensor for name, tensor in load_file(file).items()}, file)
        return items

    workspace = open_workspace(fresh({"backbone.weights": str(file)}), Machine(track=spoil))
    with pytest.raises(RcnnError, match=r"weights\.safetensors changed during the run"):
        workspace.update("finetune")


def test_one_workspace_object_sees_an_edit_between_two_runs(own_data):
    workspace, before = open_workspace(own_data), scored_map(own_data)
    assert workspace.update("evaluate") == []
    for file in sorted((own_data / "data/Annotations").iterdir())[13:]:
        file.write_text(file.read_text().replace("star", "moon"))
    workspace.update("evaluate")
    assert scored_map(own_data) != before


def test_a_dataset_may_move_but_its_name_can_choose_the_metric(own_data, update):
    for name, work in (("elsewhere", False), ("VOC2012", True)):
        shutil.copytree(own_data / "data", own_data / name)
        set_params(own_data, {"data.path": name})
        assert bool(update(own_data)) == work
    assert open_workspace(own_data).run.result(Scores).metric == "area"


def test_two_parameters_may_name_one_folder(own_data):
    settings = {"method": "file", "file": "data", "layout": "half_open"}
    set_params(own_data, {f"proposals.{key}": value for key, value in settings.items()})
    before = open_workspace(own_data).run.key("proposals")
    np.save(own_data / "data/synthetic_0000.npy", [[0, 0, 30, 30]])
    assert open_workspace(own_data).run.key("proposals") != before


def test_shards_of_two_precisions_never_share_a_name_or_a_run(
    fresh, update, monkeypatch, network_regions
):
    def shards(folder, has_bfloat16):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
        update(folder, "features")
        run = open_workspace(folder).run
        names = [name for name in run.result(FeatureIndex).shards if "contents" not in name]
        return {name: run.store.load(name).meta["precision"] for name in names}

    first, second = (fresh({"backbone.precision": "auto"}, name) for name in ("first", "second"))
    half, full = shards(first, True), shards(second, False)
    assert (set(half.values()), set(full.values())) == ({"bfloat16"}, {"float32"})
    assert not half.keys() & full.keys()

    network_regions.clear()
    set_params(first, {"features.layer": "pool5"})
    assert (shards(first, False), network_regions) == (half, [])  # A whole set serves any device.
    open_workspace(first).store.path(min(name for name in half if "pool5" in name)).unlink()
    assert shards(first, False) == full


def test_a_network_that_is_trained_again_is_never_paired_with_the_old_svms(
    copied, update, monkeypatch
):
    set_params(copied, {"finetune.iterations": 2})
    update(copied)
    for folder in ("artifacts/finetune", "artifacts/carried/finetune"):
        shutil.rmtree(copied / folder)
    monkeypatch.setattr("rcnn.pipeline.heads.softmax._HEAD_STD", 0.5)  # as a GPU's noise would
    before = outcome(copied)[Path("results/plots/mining.csv")]
    assert update(copied) == ["finetune", "features", *AFTER_FEATURES]
    assert outcome(copied)[Path("results/plots/mining.csv")] != before


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core has no threads to limit")
@pytest.mark.parametrize("asked_by", ["--workers", "OMP_NUM_THREADS"])
def test_every_library_keeps_to_the_cores_that_were_asked_for(fresh, monkeypatch, asked_by):
    def threads():
        pools = [pool["num_threads"] for pool in threadpool_info()]
        return [torch.get_num_threads(), cv2.getNumThreads(), *pools]

    def watch(items, total, label):
        for item in items:
            seen[label] = max(seen.get(label, 0), *threads())
            yield item

    seen, before = {}, threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1" * (asked_by == "OMP_NUM_THREADS"))
    machine = Machine(workers=1 if asked_by == "--workers" else None, track=watch)
    open_workspace(fresh({"finetune.iterations": 1}), machine).update()
    assert seen.keys() >= {"proposals", "finetune", "features", "svm", "regression", "detect"}
    assert (set(seen.values()), threads()[: len(before)]) == ({1}, before)


def test_proposals_depend_on_neither_workers_nor_shards(fresh, finished, tiny, monkeypatch):
    monkeypatch.setattr(sharding, "PROPOSAL_IMAGES_A_SHARD", 2)
    monkeypatch.setattr(proposals, "_IMAGES_TO_REPAY_A_PROCESS", 1)
    workspace = open_workspace(fresh(), Machine(workers=2))
    workspace.update("proposals")
    samples = [*dataset_of(workspace.run).train, *dataset_of(workspace.run).test]
    found = read_proposals(workspace.run, samples)
    np.testing.assert_equal(found, read_proposals(open_workspace(finished).run, samples))
    image = read_image(Path(tiny["data.path"], "JPEGImages/synthetic_0003.jpg"))
    alone = selective_search(image, working_size=160, min_side=10)
    assert np.array_equal(found[3], alone[:40])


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
        recalls.append(run.result(Scores).proposals.recall)
    assert bool(run.result(Proposals).shape_prior) == (recalls[1] > recalls[0]) == by_shape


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
    shards = run.result(FeatureIndex).index[0].layers
    assert run.result(Network).spec.size == 227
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


def test_the_cap_across_the_dataset_grows_with_a_crowded_class(fresh, update, tmp_path):
    kept = []
    for count in (4, 16):
        objects = [voc_object(box=(5 * i + 1, 11, 5 * i + 20, 60)) for i in range(count)]
        data = voc_folder(tmp_path / f"data{count}", xml=voc_xml(*objects))
        changes = {"data.path": str(data), "detect.mean_per_image": 3, "detect.nms_iou": 1}
        update(folder := fresh(changes, f"with{count}"))
        kept.append(len(read_detections(open_workspace(folder).run)))
    assert kept == [3, 12]


def test_a_users_missing_folder_called_scenes_is_not_drawn(copied, rcnn):
    set_params(copied, {"data.path": "scenes"})
    assert "does not exist" in rcnn("run", "-C", copied).err
    assert not (copied / "scenes").exists()
