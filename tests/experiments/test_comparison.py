"""Our own runs in `rcnn evaluate`, and what it writes."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from rcnn.experiments import studies
from rcnn.experiments.comparison import compare
from rcnn.experiments.workspaces import open_workspace
from support import call, scored_map, set_params, write


@pytest.fixture
def own_data(copied, tiny, tmp_path):
    data = Path(shutil.copytree(tiny["data.path"], tmp_path / "data"))
    set_params(copied, {"data.path": str(data)})
    return data


def test_a_workspace_keeps_its_own_settings_whatever_its_dataset_gains(copied, own_data, update):
    own = {"evaluate.metric": "area", "evaluate.match_iou": 0.3, "data.max_test_images": 4}
    set_params(copied, own)
    update(copied)
    write(own_data / "README.txt", "Hello")
    set_params(copied, {"evaluate.match_iou": 0.9})
    found = compare([copied], thorough=False)
    assert (found.metric, found.match_iou, len(found.truth.samples)) == ("area", 0.3, 4)
    assert found.runs[0].map == scored_map(copied)
    assert compare([copied], metric="11point", match_iou=0.6, thorough=False).match_iou == 0.6


def test_edited_results_are_refused(copied):
    write(copied / "results/detections/comp4_det_test_ball.txt", "")
    assert "changed or missing since" in compare([copied]).failures["copied"]


def test_a_workspace_made_on_other_pictures_is_refused(copied, finished, own_data, update):
    first, second = sorted((own_data / "JPEGImages").iterdir())[-2:]
    write(first, first.read_bytes() + b"\0")
    update(copied)
    failure = compare([finished, copied], thorough=False).failures["copied"]
    assert (first.stem in failure, second.stem in failure) == (True, False)


def test_results_for_a_whole_split_are_scored_beside_a_subset(copied, finished, update):
    set_params(copied, {"data.max_test_images": 3})
    update(copied)
    found = compare([copied, finished, finished / "results/coco_results.json"], thorough=False)
    assert (len(found.truth.samples), found.failures) == (3, {})
    assert found.runs[1].map == pytest.approx(found.runs[2].map)
    assert "on images that are not scored here" in found.notes[-1]


def test_a_studys_points_are_runs(copied):
    study, folder = studies.ablate(open_workspace(copied), ["detect.nms_iou=0.1"])
    found = compare([folder, Path(f"{folder}@detect.nms_iou=0.1")], thorough=False)
    expected = [study.points[index].test.map for index in (0, 1)]
    assert [run.map for run in found.runs] == pytest.approx(expected)
    assert found.runs[1].name == f"{folder.name}@detect.nms_iou=0.3"
    assert "has no point x" in compare([copied, Path(f"{folder}@x")]).failures[f"{folder.name}@x"]


def test_a_revision_is_a_run(copied, update):
    before = scored_map(copied)
    names = "-c user.name=a -c user.email=a@example.com"
    call(copied, f"rcnn run && dvc commit -q -f && git add -A && git {names} commit -qm a")
    set_params(copied, {"detect.nms_iou": 0.9})
    update(copied)
    found = compare([Path(f"{copied}@HEAD"), copied, Path(f"{copied}@nothing")], thorough=False)
    assert [run.map for run in found.runs] == [before, scored_map(copied)]
    assert before != scored_map(copied)
    assert "DVC has no results" in found.failures["copied@nothing"]


def test_cocos_metric_through_a_run_a_study_and_the_command(copied, rcnn, tmp_path):
    set_params(copied, {"evaluate.metric": "coco"})
    assert rcnn("run", "-C", copied).code == 0
    metrics = json.loads((copied / "results/metrics.json").read_text())
    assert 0 < metrics["map"] == pytest.approx(metrics["coco"]["AP"])
    assert "AR100" in (copied / "results/report.html").read_text()
    study, _ = studies.ablate(open_workspace(copied), ["detect.nms_iou=0.9"])
    low, high = study.points[1].test.interval
    assert low <= study.points[1].test.change <= high

    runs, out = (copied, copied / "results/coco_results.json"), tmp_path / "out"
    assert rcnn("evaluate", copied, "--out", out).code == 0
    own, listed = json.loads(rcnn("evaluate", *runs, "--out", out, "--no-page", "--json").out)[
        "runs"
    ]
    assert own["coco"] == pytest.approx(metrics["coco"]) == listed["coco"]
    assert listed["change_interval"] == pytest.approx([0, 0])
    assert ((out / "report.html").exists(), (out / "coco.tex").exists()) == (False, True)
    assert "takes no matching IoU" in rcnn("evaluate", copied, "--match-iou", 0.7, "--out", out).err


def test_memory_follows_the_sum_of_objects_and_detections(tmp_path):
    corners = np.random.default_rng(0).integers(2, 950, (2000, 2)).tolist()
    objects = [{"image_id": 1, "category_id": 1, "bbox": [x, y, 30, 30]} for x, y in corners]
    truth = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "a"}]}
    data = write(tmp_path / "data/val.json", truth | {"annotations": objects})
    run = write(tmp_path / "run.json", [each | {"score": 1} for each in objects])
    assert compare([run], data).runs[0].map == pytest.approx(1, abs=0.1)
    tracemalloc.start()
    compare([run], data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000  # less than a byte for each pair
