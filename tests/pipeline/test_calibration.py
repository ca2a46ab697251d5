import pickle

import numpy as np
import pytest
from rcnn.pipeline.detectors.calibration import Calibration, fit_calibration
from rcnn.pipeline.detectors.detection import Detection
from rcnn.pipeline.evaluation.threshold import best_threshold
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score


def drawn(count, seed=0):
    rng = np.random.default_rng(seed)
    scores = -np.sort(rng.normal(0.5, 0.6, count))
    return scores, rng.random(count) < Calibration(4, 1, 1, False)(scores)


def test_on_a_logistic_curve_it_agrees_with_scikit_learn():
    scores, right = drawn(3000)
    ours = fit_calibration(scores, right, of_probabilities=False)
    expected = (
        LogisticRegression(C=1e6).fit(scores[:, None], right).predict_proba(scores[:, None])[:, 1]
    )
    assert ours(scores) == pytest.approx(expected, abs=0.02)


def test_sure_scores_on_boxes_that_often_fit_badly_level_off():
    scores, right = drawn(5000)
    right &= np.random.default_rng(1).random(5000) < 0.6
    fitted = fit_calibration(scores, right, of_probabilities=False)
    assert fitted(np.array(9.0)) == pytest.approx(0.6, abs=0.05)
    assert fitted.score_at(0.8) == np.inf


def test_probabilities_that_are_right_stay_as_they_are():
    scores, right = drawn(20000)
    probabilities = Calibration(4, 1, 1, False)(scores)
    fitted = fit_calibration(probabilities, right, of_probabilities=True)
    assert fitted(np.array([0, 0.2, 0.8, 1])) == pytest.approx([0, 0.2, 0.8, 1], abs=0.02)
    assert fitted(np.array(fitted.score_at(0.3))) == pytest.approx(0.3)
    assert (fitted.score_at(0), fitted.score_at(1)) == (0, np.inf)


def test_a_better_score_is_never_less_confident():
    scores, right = drawn(200)
    fitted = fit_calibration(scores, ~right, of_probabilities=False)
    assert (np.diff(fitted(scores)) < 0).all()


def test_the_threshold_has_the_best_f1():
    scores, right = drawn(100)
    best = max(scores, key=lambda threshold: f1_score(right, scores >= threshold))
    assert best_threshold(scores, right, right.sum()) == best


def test_a_detection_unpacks_into_three_and_keeps_its_confidence():
    label, score, box = found = Detection("cat", -0.15, (0, 0, 1, 1), 0.8)
    assert (label, score, box) == found == ("cat", -0.15, (0, 0, 1, 1))
    assert pickle.loads(pickle.dumps(found)).confidence == found._replace(score=1).confidence == 0.8
    assert (found.caption, Detection(*found).caption) == ("cat 80%", "cat -0.15")
