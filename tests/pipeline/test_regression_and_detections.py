import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from rcnn.pipeline import nms
from rcnn.pipeline.boxes.coding import decode, encode
from rcnn.pipeline.boxes.overlap import iou
from rcnn.pipeline.boxes.suppression import create_suppression, top_k
from rcnn.pipeline.detectors.candidates import Candidates, DatasetCap, Selection
from rcnn.pipeline.detectors.linear_heads import LinearHeads, detect_together
from rcnn.pipeline.features.quantised import Features
from rcnn.pipeline.heads.ridge import Regressor, train_regressor
from rcnn.pipeline.heads.scorer import Scorer
from sklearn.linear_model import Ridge
from support import box, features, random_boxes, regions, sample


@given(box, box)
def test_decode_inverts_encode(source, target):
    source, target = np.array(source, float), np.array(target, float)
    assert decode(source, encode(source, target)) == pytest.approx(target, abs=1e-9)


def test_targets_worked_by_hand():
    offsets = encode(np.array([0, 0, 10, 20.0]), np.array([0, 10, 20, 20.0]))
    assert offsets == pytest.approx([0.5, 0.25, np.log(2), np.log(0.5)])


@pytest.mark.parametrize("width", [6, 900])  # fewer features than examples, and more
def test_the_fit_is_ridge_on_scaled_features_and_centred_targets(width, monkeypatch):
    monkeypatch.setattr("rcnn.pipeline.heads.ridge._ROWS_A_BLOCK", 100)
    rng, images = np.random.default_rng(0), []
    for _ in range(12):
        item = sample([(20, 20, 70, 80)])
        proposals = item.boxes + rng.normal(1, 6, (40, 4))
        images.append(regions(item, proposals, rng.random((41, width)) - 0.2))
    regressor, counts = train_regressor(images, 12, 2, min_iou=0.6, penalty=1000)

    values = np.vstack([each.features["pool5"].decode() for each in images])
    boxes = np.vstack([each.boxes for each in images])
    used = iou(boxes, item.boxes)[:, 0] > 0.6
    design = np.c_[values * 20 / np.linalg.norm(values, axis=1).mean(), np.ones(len(values))]
    targets = encode(boxes[used], item.boxes)
    # Whitening the outputs of a ridge regression, and undoing it, changes nothing but rounding.
    ridge = Ridge(1000, fit_intercept=False).fit(design[used], targets - targets.mean(axis=0))
    assert counts == [used.sum(), 0]
    rows = rng.integers(len(values), size=(2, 100))
    offsets = regressor(Features.join([each.features["pool5"] for each in images]), rows)
    assert np.allclose(offsets[0], ridge.predict(design[rows[0]]) + targets.mean(axis=0), atol=1e-4)
    assert not offsets[1].any()


def test_ten_times_the_examples_take_little_more_memory():
    rng, item = np.random.default_rng(0), sample([(20, 20, 70, 80)])
    image = regions(item, item.boxes + rng.normal(0, 1, (49, 4)), rng.random((50, 1500)))

    def peak(images):
        tracemalloc.start()
        _, [count] = train_regressor([image] * images, images, 1, min_iou=0.6, penalty=1000)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count == 50 * images
        return most

    peak(1)  # Compiling takes memory too.
    assert peak(400) < 1.5 * peak(40)


def test_variants_share_a_regressors_work_and_find_what_each_would_alone(monkeypatch):
    rng, calls, apply = np.random.default_rng(0), [], Regressor.__call__

    def drawn(*shape):
        return rng.normal(0, 0.1, shape).astype(np.float32)

    shared, other = (Regressor(drawn(2, 4, 9), drawn(2, 4)) for _ in range(2))
    variants = [
        LinearHeads(
            Selection(max_per_image=most, nms_iou=0.3),
            "pool5",
            Scorer(drawn(2, 9), drawn(2), np.ones(2, bool)),
            regressor,
        )
        for most, regressor in ((20, shared), (5, other), (12, shared), (20, shared))
    ]
    image = random_boxes(rng, 30), {"pool5": features(rng.normal(size=(30, 9)))}, (100, 100)
    alone = [each(*image).regressed.detections for each in variants]
    monkeypatch.setattr(Regressor, "__call__", lambda *a: calls.append(a) or apply(*a))
    for found, expected in zip(detect_together(variants, *image), alone, strict=True):
        np.testing.assert_equal(vars(found.regressed.detections), vars(expected))
    assert len(calls) == 2


def test_a_one_pixel_object_gives_finite_weights():
    images = [regions(sample([(5, 5, 6, 6)]), np.empty((0, 4)), np.ones((1, 4)))]
    regressor, _ = train_regressor(images, 1, 1, min_iou=0.6, penalty=1000)
    assert np.isfinite(regressor.weights).all()


@pytest.mark.parametrize("offset", [1e30, -1e30])
def test_a_huge_offset_gives_a_finite_box_inside_the_image(offset):
    regressor = Regressor(np.zeros((1, 4, 3), np.float32), np.full((1, 4), offset))
    scorer = Scorer(np.zeros((1, 3), np.float32), np.zeros(1, np.float32), np.ones(1, bool))
    heads = LinearHeads(Selection(max_per_image=100, nms_iou=0.3), "pool5", scorer, regressor)
    found = heads(np.array([[10, 10, 30, 30]]), {"pool5": features(np.ones((1, 3)))}, (100, 50))
    [(x1, y1, x2, y2)] = found.regressed.detections.boxes
    assert 0 <= x1 < x2 <= 100
    assert 0 <= y1 < y2 <= 50


@pytest.mark.parametrize("most", [1, 7, 30, 100])
def test_the_best_of_each_class_are_those_of_a_stable_sort(most):
    scores = np.random.default_rng(0).integers(0, 9, (6, 30)).astype(np.float32)
    scores[0] = -np.inf
    expected = np.argsort(scores, kind="stable")[:, ::-1][:, :most]
    assert (top_k(scores, most) == expected).all()


def test_capping_after_nms_equals_the_originals_order():
    rng, most, quota = np.random.default_rng(0), 10, 35
    images = [(rng.random((2, 30), np.float32), random_boxes(rng, 30)) for _ in range(12)]
    cap, greedy = DatasetCap(2, quota), create_suppression("greedy", 0.3, {})
    for index, (scores, boxes) in reversed(list(enumerate(images))):
        candidates = Candidates(scores, boxes, most)
        cap.add(index, candidates.suppressed(candidates.boxes, greedy))
    found = cap.detections()

    for label in (0, 1):
        tops = [np.argsort(-scores[label])[:most] for scores, _ in images]
        cut = np.sort([scores[label, top] for (scores, _), top in zip(images, tops)], None)[-quota]
        expected = []
        for (scores, boxes), top in zip(images, tops):
            top = top[scores[label, top] >= cut]
            expected += boxes[top[nms(boxes[top], scores[label, top])]].tolist()
        assert found.boxes[found.labels == label].tolist() == expected
