from dataclasses import replace

import numpy as np
import pytest
from rcnn.pipeline.heads.scorer import Scorer
from rcnn.pipeline.heads.svm import mining
from rcnn.pipeline.heads.svm.mining import SvmConfig, train_svms
from rcnn.pipeline.heads.svm.pool import RowPool
from rcnn.pipeline.training.labels import is_negative, negative_overlaps
from rcnn.stages.params import Params
from sklearn.svm import LinearSVC
from support import features, random_boxes, regions, sample

CLASSES = 3  # The last has no object.


def synthetic(images=60, proposals=200, width=48, signed=False):
    """Each class has a direction, which a region shows as far as it overlaps that class."""
    rng = np.random.default_rng(0)
    directions, made = rng.normal(size=(CLASSES, width)), []
    for index in range(images):
        item = sample(random_boxes(rng, 2), [0, 1], id=str(index))
        boxes = random_boxes(rng, proposals)
        overlaps = negative_overlaps(item, np.vstack([item.boxes, boxes]), CLASSES)
        values = 1.5 * overlaps @ directions + rng.normal(size=(len(overlaps), width))
        made.append(regions(item, boxes, values if signed else values.clip(min=0)))
    return made


def problem(images, **changes):
    return SvmConfig({each.sample.id for each in images}, **Params().svm.model_dump() | changes)


def whole_set(images, label):
    """All positives and all negatives, scaled to a mean norm of 20."""
    values = np.vstack([each.features["pool5"].decode() for each in images])
    overlaps = np.vstack([negative_overlaps(e.sample, e.boxes, CLASSES) for e in images])[:, label]
    positive = np.concatenate([np.arange(len(each.boxes)) == label for each in images])
    used, scale = positive | (overlaps < 0.3), 20 / np.linalg.norm(values, axis=1).mean()
    return scale * values[used], np.where(positive[used], 1, -1), scale


def objective(weights, bias, values, signs):
    losses = np.maximum(0, 1 - signs * (values @ weights + bias)) * np.where(signs > 0, 2, 1)
    return (weights @ weights + (bias / 10) ** 2) / 2 + 0.001 * losses.sum()


@pytest.mark.parametrize(
    ("solver", "signed"), [("warm", False), ("warm", True), ("liblinear", False)]
)
def test_mining_reaches_the_objective_of_one_fit_on_all_negatives(solver, signed):
    images = synthetic(signed=signed)
    [(scorer, rounds)] = train_svms(
        lambda: images, "pool5", CLASSES, [problem(images, solver=solver)]
    )
    for label in (0, 1):
        values, signs, scale = whole_set(images, label)
        whole = LinearSVC(
            C=0.001,
            loss="hinge",
            class_weight={1: 2},
            intercept_scaling=10,
            tol=1e-3,
            max_iter=10**5,
        ).fit(values, signs)
        best = objective(whole.coef_[0], whole.intercept_[0], values, signs)
        mined = objective(scorer.weights[label] / scale, scorer.bias[label], values, signs)
        assert mined == pytest.approx(best, rel=0.01)
        last = [each for each in rounds if each.label == label][-1]
        assert last.objective == pytest.approx(best, rel=0.02)
        assert last.kept < len(values) / 4
    assert scorer.trained.tolist() == [True, True, False]


def test_folded_scaling_gives_the_decision_function_on_scaled_features(monkeypatch):
    fitted, fit = [], LinearSVC.fit
    monkeypatch.setattr(LinearSVC, "fit", lambda *a, **k: fitted.append((fit(*a, **k), a[1])))
    images = synthetic(images=1, proposals=100)
    [(scorer, _)] = train_svms(
        lambda: images, "pool5", CLASSES, [problem(images, solver="liblinear")]
    )
    values = images[0].features["pool5"].decode()
    scaled = values * 20 / np.linalg.norm(values, axis=1).mean()
    for label, (last_fit, _) in enumerate(fitted[-2:]):
        assert np.allclose(scorer(values)[label], last_fit.decision_function(scaled), atol=1e-4)
    assert np.isneginf(scorer(values)[2]).all()


def test_a_problems_result_depends_on_no_other_and_on_no_thread_count(monkeypatch):
    monkeypatch.setattr(mining, "_ADDITIONS_BEFORE_RETRAINING", 150)
    images = synthetic(images=20)
    first = problem(images)
    problems = [first, replace(first, negative_iou=0.0, passes=3), problem(images[5:], c=0.01)]
    together = train_svms(lambda: images, "pool5", CLASSES, problems, threads=3)
    for each, (scorer, rounds) in zip(problems, together):
        [(alone, own_rounds)] = train_svms(lambda: images, "pool5", CLASSES, [each])
        np.testing.assert_equal(tuple(scorer), tuple(alone))
        assert rounds == own_rounds


def test_which_regions_are_negatives():
    item = sample([(0, 0, 10, 10), (50, 50, 90, 90)], [0, 0], crowd=[1])
    boxes = np.array([(0, 0, 10, 3), (0, 0, 10, 2.9), (20, 20, 30, 30), (60, 60, 70, 70)])
    overlaps = negative_overlaps(item, boxes, 2)
    assert is_negative(overlaps[:, 0], 0.3).tolist() == [False, True, True, False]
    assert is_negative(overlaps[:, 0], 0).tolist() == [False, False, True, False]
    assert is_negative(overlaps[:, 1], 0).all()


def test_the_pool_grows_with_what_is_kept_and_not_with_what_passes_through():
    kept, rng = [], np.random.default_rng(0)
    pool, stored = RowPool(features(np.ones((1, 8))), lambda: kept), []
    for _ in range(100):
        rows = features(rng.random((50, 8)))
        kept.append(pool.add(rows)[:1])
        stored.append(rows[:1].decode())
    assert len(pool.features) < 200
    assert np.array_equal(pool.features[np.concatenate(kept)].decode(), np.vstack(stored))


def test_a_softmax_scorer_gives_probabilities_without_the_background():
    weights = np.log(np.array([[1], [3], [4]], np.float32))
    scorer = Scorer(weights, np.full(3, 90, np.float32), np.array([True, True]))
    assert scorer(np.ones((1, 1), np.float32))[:, 0] == pytest.approx([3 / 8, 4 / 8], rel=1e-4)
