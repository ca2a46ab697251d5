"""The plug-ins here are those of docs/plugins.md, as it prints them."""

import json
import math
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rcnn.experiments import studies
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError
from rcnn.pipeline.boxes.suppression import create_suppression
from rcnn.pipeline.detectors.model import Model
from rcnn.stages import detect, proposals
from rcnn.stages.machine import Machine
from rcnn.stages.results.reading import dataset_of, read_detections, read_proposals
from support import call, outcome, set_params, write

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
EXAMPLES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL))
ALL = {
    "proposals.method": "windows:sliding",
    "backbone.name": "tiny_net:network",
    "backbone.weights": None,
    "detect.suppression": "soft_nms:gaussian",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Where `fresh` makes its workspace. Each test imports its own copies."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in EXAMPLES.items():
        write(tmp_path / "fresh" / name, text)
    yield tmp_path / "fresh"
    for name in (*EXAMPLES, "bad.py"):
        sys.modules.pop(name.removesuffix(".py"), None)


def test_soft_nms_worked_by_hand(folder):
    sys.path.append(str(folder))
    boxes = np.array([[(0, 0, 10, 10), (0, 0, 10, 5), (0, 0, 5, 5), (50, 50, 60, 60)]], float)
    found = create_suppression("soft_nms:gaussian", 0.3, {"sigma": 0.25})(
        boxes, np.array([[4.0, 3, 2, 1]])
    )
    # The second has an IoU of 1/2 with the first; the third has 1/4, and 1/2 with the second.
    assert found[0] == pytest.approx([4, 3 - 1, 2 - 0.25 - 1, 1])


def test_all_three_run_are_swept_and_reach_new_images(fresh, update, tmp_path, monkeypatch):
    folder = fresh(ALL | {"detect.mean_per_image": 1000, "proposals.options.steps": 3})
    update(folder, "report")
    run = open_workspace(folder).run
    assert (run.params.detect.options, run.params.backbone.options) == (
        {"sigma": 0.5},
        {"width": 64},
    )
    assert {len(boxes) for boxes in read_proposals(run, dataset_of(run).train)} == {27}

    specs = ["detect.options.sigma=0.01", "detect.suppression=greedy", "backbone.options.width=16"]
    study, _ = studies.ablate(open_workspace(folder), specs)
    found = {read_detections(each).scores.tobytes() for each in study.runs[1::2]}
    assert (len(study.points), len(found)) == (6, 4)

    model, cached = folder / "results/model.safetensors", read_detections(run)
    image = run.image_folder / dataset_of(run).test[0].file
    detector = Detector.load(model, plugins=filter(None, ALL.values()))
    scores = [each.score for each in detector(image, threshold=-math.inf)]
    assert scores == sorted(cached.scores[cached.images == 0].tolist(), reverse=True)
    allowed = " ".join(f"--plugin {name}" for name in filter(None, ALL.values()))
    call(folder, f"rcnn detect {model} {image} --threshold -inf {allowed}")
    [entry] = json.loads((folder / "detections/detections.json").read_text())["images"]
    assert [each["score"] for each in entry["detections"]] == scores


def test_worker_processes_find_them(fresh, update, monkeypatch):
    folder = fresh(ALL)
    update(folder)
    alone = outcome(folder)
    call(folder, "rm -r artifacts results")
    monkeypatch.setattr(proposals, "_IMAGES_TO_REPAY_A_PROCESS", 1)
    monkeypatch.setattr(detect, "_SHARDS_TO_REPAY_A_PROCESS", 1)
    monkeypatch.setattr("rcnn.cache.sharding.REGIONS_A_SHARD", 200)
    open_workspace(folder, Machine(workers=2)).update("evaluate")
    assert outcome(folder) == alone


@pytest.mark.parametrize("key", ["proposals.method", "backbone.name", "detect.suppression"])
def test_a_model_file_imports_nothing_by_itself(fresh, update, key):
    folder = fresh(ALL)
    update(folder)
    del sys.modules[module := ALL[key].partition(":")[0]]
    others = [name for name in ALL.values() if name != ALL[key]]
    with pytest.raises(RcnnError, match=f"{ALL[key]}.*--plugin"):
        Detector.load(folder / "results/model.safetensors", plugins=others)
    assert module not in sys.modules


def test_a_model_file_cannot_name_a_bare_module(finished, folder):
    sys.path.append(str(folder))
    model = Model.load(finished / "results/model.safetensors")
    with pytest.raises(RcnnError, match="neither a choice of ours nor a plug-in"):
        Detector(replace(model, settings=model.settings | {"suppression": "soft_nms"}))
    assert "soft_nms" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detect.suppression": "sof_nms:gaussian"}, "cannot find the Python source of sof_nms"),
        ({"detect.suppression": "soft_nms:gauss"}, "has no attribute 'gauss'"),
        ({"detect.suppression": "soft_nms:np"}, "is not a function"),
        ({"detect.suppression": "windows:sliding"}, "cannot be called as a suppression plug-in"),
        (ALL | {"detect.options.sigm": 1}, "'sigm'. Its default options: sigma"),
        ({"backbone.name": "builtins:dict"}, "cannot find the Python source"),
    ],
)
def test_a_wrong_name_fails_at_init(fresh, folder, changes, message):
    with pytest.raises(RcnnError, match=message):
        fresh(changes)
    assert not (folder / "params.yaml").exists()


def test_a_wrong_name_in_params_yaml_fails_before_any_work(fresh, update):
    set_params(folder := fresh(), {"detect.suppression": "soft_nms:gauss"})
    with pytest.raises(RcnnError, match="no attribute 'gauss'"):
        update(folder)
    assert not any(folder.glob("artifacts/*/*/*.h5"))


@pytest.mark.parametrize(
    ("key", "function", "message"),
    [
        ("proposals.method", "lambda image: [[0, 0, 999, 9]]", "inside a 320 x 240 image"),
        ("proposals.method", "lambda image: [1, 2]", "must return N x 4"),
        ("detect.suppression", "lambda boxes, scores, iou: [0, 1]", "a score for each box"),
    ],
)
def test_a_wrong_answer_is_named(fresh, folder, update, key, function, message):
    write(folder / "bad.py", f"f = {function}")
    with pytest.raises(RcnnError, match=f"bad:f .*{message}"):
        update(fresh({key: "bad:f"}))
