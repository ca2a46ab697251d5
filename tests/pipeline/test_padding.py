"""The fixed-size forms that a GPU trains with, beside the plain ones."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rcnn.pipeline.hardware.padding import padded_nms, padded_sample
from support import random_boxes
from torchvision.ops import nms


@given(st.integers(1, 400), st.sampled_from([0.3, 0.7]), st.integers(1, 120), st.integers(0, 99))
def test_padded_nms_is_torchvisions(count, iou, most, seed):
    rng = np.random.default_rng(seed)
    boxes, is_eligible = (
        torch.tensor(random_boxes(rng, count)),
        torch.tensor(rng.random(count) < 0.9),
    )
    eligible = boxes[is_eligible]
    expected = eligible[nms(eligible, -torch.arange(len(eligible)).double(), iou)][:most]
    found = padded_nms(boxes, is_eligible, iou, most)
    assert len(found) == min(most, count)
    assert torch.equal(found[: len(expected)], expected)
    assert not found[len(expected) :].any()


@given(st.lists(st.sampled_from("+-?"), min_size=1, max_size=40))
def test_a_padded_sample_has_the_plain_ones_numbers_of_each_kind(kinds):
    masks = (torch.tensor([each == kind for each in kinds]) for kind in "+-")
    rows, is_real = padded_sample(*masks, 3, 10)
    chosen, positives = [kinds[row] for row in rows[is_real].unique()], min(3, kinds.count("+"))
    assert sorted(chosen) == ["+"] * positives + ["-"] * min(10 - positives, kinds.count("-"))


def test_a_padded_sample_favours_no_row():
    torch.manual_seed(0)
    is_positive = torch.arange(20) < 8
    rows = torch.cat([padded_sample(is_positive, ~is_positive, 2, 8)[0] for _ in range(1000)])
    assert rows.bincount() / 1000 == pytest.approx([2 / 8] * 8 + [6 / 12] * 12, abs=0.06)
