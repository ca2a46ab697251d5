"""Every successor, through every interface."""

import json
import math
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rcnn.experiments import studies
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.presets import PRESETS
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError
from rcnn.pipeline.detectors.model import Model
from rcnn.pipeline.features.trunk import Trunk
from rcnn.stages.engine.cleaning import clean
from rcnn.stages.engine.params_file import read_yaml
from rcnn.stages.params import METHODS, keys_of
from rcnn.stages.results.reading import dataset_of, read_detections, read_scored_regions
from support import call, interrupt_after_step_3, outcome, scored_map, set_params

SUCCESSORS = METHODS[1:]
SMALL = {"maps.size": 192, "train.epochs": 2, "train.width": 16, "detect.mean_per_image": 1000}


@pytest.fixture(scope="module")
def make(tiny):
    def new(method, folder, changes=None):
        settings = {key: value for key, value in (tiny | SMALL).items() if key in keys_of(method)}
        return init_workspace(folder, method, settings | (changes or {})).folder

    return new


@pytest.fixture(scope="module")
def ran(make, tmp_path_factory):
    @cache
    def of(method):
        open_workspace(folder := make(method, tmp_path_factory.mktemp(method) / method)).update()
        return folder

    return of


@pytest.fixture
def copy(ran, tmp_path):
    return lambda method: shutil.copytree(ran(method), tmp_path / method)


@pytest.fixture
def passes(monkeypatch):
    """The images that go through the trunk."""
    images, original = [], Trunk._map
    monkeypatch.setattr(Trunk, "_map", lambda t, image: images.append(image) or original(t, image))
    return images


def assert_a_photograph_gets_the_pipelines_detections(folder):
    run, detector = open_workspace(folder).run, Detector.load(folder / "results/model.safetensors")
    cached, sample = read_detections(run), dataset_of(run).test[0]
    found = detector(run.image_folder / sample.file, threshold=-math.inf)
    own = cached[cached.images == 0]
    own = own[np.argsort(-own.scores, kind="stable")]
    assert [each.score for each in found] == pytest.approx(own.scores, abs=1e-3)
    assert np.allclose(found[0].box, own.boxes[0], atol=0.1)
    explanation = detector.explain(run.image_folder / sample.file)
    assert explanation.detections == detector(run.image_folder / sample.file)
    kept = [c.box for c, own in zip(explanation.candidates, explanation.decisions) if own.is_kept]
    assert kept == [each.box for each in found[: len(kept)]]
    return detector, run.image_folder / sample.file


@pytest.mark.parametrize("method", SUCCESSORS)
def test_it_runs_is_scored_and_gives_a_photograph_its_own_detections(ran, rcnn, tmp_path, method):
    folder = ran(method)
    assert "stale" not in rcnn("status", "-C", folder).out
    assert f"mAP {scored_map(folder):.1%}" in rcnn("run", "-C", folder).out
    [scored] = json.loads(rcnn("evaluate", folder, "--out", tmp_path, "--json").out)["runs"]
    assert scored["map"] == pytest.approx(scored_map(folder))
    has_regions = method not in ("yolo", "focal")
    assert ("Proposal recall" in (folder / "results/report.html").read_text()) == has_regions

    detector, photograph = assert_a_photograph_gets_the_pipelines_detections(folder)
    out = tmp_path / "steps"
    assert rcnn("explain", folder / "results/model.safetensors", photograph, "--out", out).code == 0
    own = {"faster": {"anchors", "regions"}, "yolo": {"grid"}, "focal": {"anchors"}}
    assert {file.stem[2:] for file in out.glob("*.png")} == {
        *own.get(method, ("segmentation", "hierarchy", "proposals")),
        *("map", "scores", "regression", "nms", "result"),
    }
    if not has_regions:
        with pytest.raises(RcnnError, match="takes no proposals"):
            detector(photograph, proposals=[[0, 0, 9, 9]])


@pytest.mark.parametrize(
    ("method", "spec", "points"),
    [
        ("spp", "svm.negative_iou=0.1", 2),
        ("fast", "regions.positive_iou=0.3", 2),
        ("faster", "rpn.positive_iou=0.4", 2),
        ("yolo", "nms", 7),
        ("focal", "imbalance", 4),
    ],
)
def test_its_own_thresholds_are_ablated_with_no_image_read_again(
    copy, passes, method, spec, points
):
    study, _ = studies.ablate(open_workspace(copy(method)), [spec])
    assert (len(study.points), passes) == (points, [])
    assert len({read_detections(run).scores.tobytes() for run in study.runs[1::2]}) > 1


@pytest.mark.parametrize("scope", ["head", "network"])
def test_training_resumes_after_a_kill(make, tmp_path, update, monkeypatch, caplog, scope):
    folder, whole = (make("faster", tmp_path / name, {"train.scope": scope}) for name in "ab")
    update(whole)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_step_3(patch, KeyboardInterrupt)
        update(folder)
    assert clean(open_workspace(folder)).files == []
    with caplog.at_level("INFO", "rcnn"):
        update(folder)
    assert "resuming at step 3" in caplog.text
    assert outcome(folder) == outcome(whole)


@pytest.mark.parametrize("method", ["fast", "focal"])
def test_one_setting_trains_the_backbone_too(copy, ran, update, method):
    set_params(folder := copy(method), {"train.scope": "network"})
    assert update(folder, "report") == ["train", "detect", "evaluate", "report"]
    assert_a_photograph_gets_the_pipelines_detections(folder)
    before, after = (
        Model.load(each / "results/model.safetensors").tensors["weights"]
        for each in (ran(method), folder)
    )
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {"conv1.0.weight", "layer4.0.conv1.weight"} <= changed
    assert not any("running" in name for name in changed)


def test_dvc_follows_a_change_of_scope_there_and_back(copy, ran, make, tmp_path, rcnn):
    def links(folder):
        stages = read_yaml(folder / "dvc.yaml")["stages"]
        return {
            (name, key, str(item))
            for name, entry in stages.items()
            for key in ("deps", "params", "outs")
            for item in entry.get(key, ())
        }

    folder, new = copy("faster"), make("faster", tmp_path / "new", {"train.scope": "network"})
    set_params(folder, {"train.scope": "network"})
    rcnn("digests", "-C", folder)
    assert links(folder) == links(new)
    set_params(folder, {"train.scope": "head"})
    rcnn("digests", "-C", folder)
    assert links(ran("faster")) <= links(folder) <= links(ran("faster")) | links(new)


def test_fasters_regions_feed_classic_rcnn_whose_model_then_stands_alone(
    ran, fresh, update, tmp_path, passes
):
    file = shutil.copy(ran("faster") / "results/model.safetensors", tmp_path)
    update(folder := fresh({"proposals.method": "rpn", "proposals.file": file}), "report")
    theirs, ours = (read_scored_regions(open_workspace(f).run) for f in (ran("faster"), folder))
    assert all(np.allclose(a[:5], b[:5], atol=0.01) for a, b in zip(theirs, ours, strict=True))
    with pytest.raises(RcnnError, match="was trained on 4 of the images of val"):
        studies.ablate(open_workspace(folder))

    passes.clear()
    set_params(folder, {"proposals.max_boxes": 10})
    assert ("proposals" in update(folder), passes) == (True, [])
    assert_a_photograph_gets_the_pipelines_detections(folder)
    model = Path(shutil.move(folder / "results/model.safetensors", file))
    shutil.rmtree(folder)
    assert Detector.load(model)(np.zeros((99, 99, 3), np.uint8), threshold=-math.inf)

    foreign = Model.load(model)
    foreign.settings["search"]["options"]["maps"]["name"] = "os:abort"
    with pytest.raises(RcnnError, match="is a plug-in"):
        Detector(foreign)
    with pytest.raises(RcnnError, match="only faster has an RPN"):
        update(fresh({"proposals.method": "rpn", "proposals.file": file}))


def test_a_proposer_that_never_saw_the_validation_images_may_propose_in_them(copy, fresh, update):
    set_params(first := copy("faster"), {"evaluate.split": "validation"})
    update(first)
    own = {"proposals.method": "rpn", "proposals.file": str(first / "results/model.safetensors")}
    study, _ = studies.ablate(open_workspace(fresh(own)), ["svm.negative_iou=0.1"])
    assert study.points[0].validation.images == 4


def test_a_workspace_changes_its_method_and_dvc_follows(copy, ran, make, tmp_path, passes):
    folder, expected = copy("spp"), ran("faster")
    passes.clear()
    set_params(folder, {"method.name": "faster", "detect.nms_iou": 0.45} | SMALL)
    assert "maps: done" not in call(folder, "rcnn digests && dvc repro")
    assert outcome(folder) == outcome(expected)
    stages, fresh = (read_yaml(each / "dvc.yaml")["stages"] for each in (folder, expected))
    assert {name: set(entry.get("deps", ())) for name, entry in stages.items()} == {
        name: set(entry.get("deps", ())) for name, entry in fresh.items()
    }
    removed = {file.parts[-3] for file in clean(open_workspace(folder)).files}
    assert removed >= {"proposals", "svm", "regression"}


def test_the_lineage_shares_the_maps_and_has_each_methods_own_score(
    copy, ran, rcnn, passes, monkeypatch
):
    folder, presets = copy("faster"), PRESETS
    monkeypatch.setitem(presets, "focal", presets["focal"] | SMALL)
    monkeypatch.setitem(presets, "modern", presets["modern"] | {"proposals.working_size": 100})
    expected = [scored_map(ran(method)) for method in ("faster", "focal")]
    passes.clear()
    printed = rcnn("lineage", "focal", "rcnn", "faster", "-C", folder)
    assert "rcnn has only 50 proposals" in printed.out
    [study] = folder.glob("studies/lineage-*")
    entries = json.loads((study / "results.json").read_text())["methods"]
    assert [each["method"] for each in entries] == ["rcnn", "faster", "focal"]
    assert [each["map"] for each in entries[1:]] == expected
    assert len(passes) == 2 * (1 + 7)  # only to time them
    assert ">focal<" in (study / "charts/accuracy-against-speed.svg").read_text()
    assert clean(open_workspace(folder)).files == []


def test_a_proposing_model_is_not_replaced_by_the_run_that_reads_it(copy, ran, rcnn):
    own = {"proposals.method": "rpn", "proposals.file": (file := "results/model.safetensors")}
    set_params(folder := copy("faster"), {"method.name": "fast"} | own)
    assert "copy it out of results/" in rcnn("run", "-C", folder).err
    assert (folder / file).read_bytes() == (ran("faster") / file).read_bytes()


def test_integers_for_a_network_that_cannot_have_them_are_refused_before_training(
    make, rcnn, tmp_path
):
    folder = make("fast", tmp_path / "a", {"train.scope": "network", "backbone.precision": "int8"})
    assert "only for timm's plain vision transformers" in rcnn("run", "-C", folder).err
    assert not any(folder.glob("artifacts/train/heads/*"))


def test_what_does_not_apply_is_refused(ran, rcnn, tiny, tmp_path):
    there, new = ("-C", ran("faster")), ("init", tmp_path / "new", "--data", tiny["data.path"])
    for arguments, message in (
        ((*new, "--preset", "faster", "-S", "svm.c=1"), "svm.c: not read by the method faster"),
        (("ablate", "negatives", *there), "svm.negative_iou: not read by the method faster"),
        (("ablate", "method.name=yolo", *there), "rcnn lineage"),
        (("ablate", "train.scope=network", *there), "train.scope cannot be varied"),
        (("ablate", "train.pretrained_rate_factor=1", *there), "unless scope is network"),
        ((*new, "-S", "backbone.precision=int8"), "int8 is not for the method rcnn"),
        ((*new, "-S", "proposals.method=rpn"), "takes a model of `faster`"),
        (("lineage", "ssd", *there), "the methods are rcnn, spp"),
        (("table", *there), "this workspace is faster"),
        (("units", 1, *there), "this workspace is faster"),
    ):
        printed = rcnn(*arguments)
        assert (printed.code, message in printed.err) == (1, True)
