"""`rcnn explain` for classic R-CNN. test_methods.py has it for the successors."""

import json
from pathlib import Path

import numpy as np
import pytest
from rcnn.pipeline import Detector, iou, nms
from support import picture, write


@pytest.fixture(scope="module")
def model(finished):
    return finished / "results/model.safetensors"


@pytest.fixture(scope="module")
def image(tiny):
    return Path(tiny["data.path"], "JPEGImages/synthetic_0000.jpg")


@pytest.fixture(scope="module")
def explanation(model, image):
    return Detector.load(model).explain(image)


def test_it_ends_in_the_boxes_of_detect_with_a_picture_a_step(model, image, rcnn, tmp_path):
    assert rcnn("explain", model, image, "--out", tmp_path).code == 0
    [detected] = json.loads(rcnn("detect", model, image, "--out", tmp_path, "--json").out)["images"]
    explained = json.loads((tmp_path / "explanation.json").read_text())
    assert explained["detections"] == detected["detections"] != []
    assert [file.stem[2:] for file in sorted(tmp_path.glob("*.png"))] == [
        *("segmentation", "hierarchy", "proposals", "warps"),
        *("scores", "regression", "nms", "result"),
    ]
    write(tmp_path / "4-warps.png", "annotated for a lecture")
    assert "4-warps.png" in rcnn("explain", model, image, "--out", tmp_path).err


def test_each_decision_is_that_of_nms_and_has_its_reason(explanation):
    candidates = explanation.candidates
    for each in candidates:
        assert each.score == explanation.scores[explanation.classes.index(each.label), each.region]
        assert each.start == tuple(explanation.regions[each.region])
    for threshold, decisions in explanation.decisions_by_iou.items():
        for label in explanation.classes:
            rows = [i for i, each in enumerate(candidates) if each.label == label]
            kept = nms([candidates[i].box for i in rows], -np.array(rows), threshold)
            assert [rows[i] for i in kept] == [i for i in rows if decisions[i].is_kept]
        for place, (_, rival, overlap) in enumerate(decisions):
            assert decisions[place].is_kept == (overlap <= threshold)
            if rival is not None:
                assert rival < place and decisions[rival].is_kept
                assert overlap == iou(candidates[place].box, candidates[rival].box).item()


def test_the_hierarchy_merges_two_neighbours_at_a_time_into_proposals(explanation, image):
    from rcnn.pipeline import selective_search

    hierarchy = explanation.hierarchy
    assert np.array_equal(hierarchy.level(hierarchy.segment_count), hierarchy.segments)
    scale = max(explanation.image.shape) / max(hierarchy.segments.shape)
    proposals = (selective_search(image, working_size=160, min_side=1) / scale).round().tolist()
    for count in range(1, min(12, hierarchy.segment_count)):
        level, finer = hierarchy.level(count), hierarchy.level(count + 1)
        assert len(np.unique(level)) == count
        assert len({*zip(level.flat, finer.flat)}) == count + 1
        y, x = np.nonzero(level == level.max())
        assert [x.min(), y.min(), x.max() + 1, y.max() + 1] in proposals


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (30, 40)])
def test_a_picture_of_any_shape_is_explained(model, size, rcnn, tmp_path):
    file = write(tmp_path / "<b>.png", picture(*size))
    assert rcnn("explain", model, file, "--out", tmp_path / "out").code == 0
    assert "<b>" not in (tmp_path / "out/index.html").read_text()


def test_the_sliders_show_the_detectors_own_decisions(
    model, image, explanation, rcnn, visit, tmp_path
):
    rcnn("explain", model, image, "--out", tmp_path)
    page = visit(tmp_path / "index.html")
    boxes = page.locator("#boxes .kept")
    assert boxes.count() == len(explanation.detections)
    page.locator("#score").press("Home")
    assert boxes.count() == sum(each.is_kept for each in explanation.decisions)
    slider = page.locator("#iou")
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 5})
    assert (page.inner_text("#iou-shown"), boxes.count()) == ("1.00", len(explanation.candidates))
    page.click("#reset")
    assert boxes.count() == len(explanation.detections)
    page.locator("#decisions tr").first.focus()
    assert page.locator("#boxes .dashed").count() == 1
