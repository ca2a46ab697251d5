import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from rcnn.pipeline import nms
from rcnn.pipeline.boxes.geometry import as_boxes, clip
from rcnn.pipeline.boxes.overlap import iou
from support import box, plain_iou, random_boxes


@given(box, box)
def test_iou_counts_pixels(a, b):
    assert iou(as_boxes(a), as_boxes(b))[0, 0] == pytest.approx(plain_iou(a, b))


def test_empty_input_is_ordinary():
    assert iou(as_boxes([]), as_boxes([0, 0, 1, 1])).shape == (0, 1)
    assert nms([], []).tolist() == []


@given(st.lists(st.tuples(box, st.integers(0, 4)), max_size=12), st.sampled_from([0, 0.3, 0.5, 1]))
def test_nms_equals_brute_force(scored, threshold):
    kept = []
    for index in sorted(range(len(scored)), key=lambda i: (-scored[i][1], -i)):
        if all(plain_iou(scored[index][0], scored[other][0]) <= threshold for other in kept):
            kept.append(index)
    assert nms([b for b, _ in scored], [s for _, s in scored], threshold).tolist() == kept


def test_nms_equals_torchvision():
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 400) + rng.random((400, 4)), rng.random(400)
    expected = torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3)
    assert nms(boxes, scores).tolist() == expected.tolist()


@given(st.lists(st.floats(-1e9, 1e9), min_size=4, max_size=4))
def test_a_clipped_box_is_a_box_inside_the_image(corners):
    x1, y1, x2, y2 = clip(np.array(corners), 50, 1)
    assert 0 <= x1 < x2 <= 50
    assert (y1, y2) == (0, 1)
