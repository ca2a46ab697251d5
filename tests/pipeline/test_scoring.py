import json
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rcnn.experiments.comparison import compare
from rcnn.pipeline.evaluation import errors as diagnosis
from rcnn.pipeline.evaluation.confusion import confusion_matrix
from rcnn.pipeline.evaluation.coverage import Coverage
from rcnn.pipeline.evaluation.precision import average_precisions, class_mean
from rcnn.pipeline.evaluation.tide import tide_costs
from rcnn.pipeline.evaluation.voc import GroundTruth, Matches, Outcome
from support import box, detections, plain_iou, sample

A, B, C, NOWHERE = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (80, 80, 90, 90)
FALSE, HIT, IGNORED = Outcome


def matched(samples, rows, classes=("cat",)):
    matches = Matches(detections(*rows), GroundTruth(samples, classes))
    return matches, matches.outcomes(0.5)


def ranked(*boxes):
    return [(0, 0, -place, each) for place, each in enumerate(boxes)]


def test_the_devkits_matching():
    item = sample([A, (0, 0, 10, 12), B, (60, 0, 100, 40)], difficult=[2], crowd=[3])
    rows = ranked(A, A, B, B, (70, 10, 80, 20), NOWHERE, (0, 6, 10, 12))
    # The second may not fall back on the object behind. The last has an IoU of exactly 0.5.
    assert matched([item], rows)[1].tolist() == [HIT, FALSE, IGNORED, IGNORED, IGNORED, FALSE, HIT]


def test_ap_worked_by_hand():
    matches, outcomes = matched([sample([A, B, C, (60, 0, 70, 10)])], ranked(A, NOWHERE, B, C))
    assert average_precisions(matches, outcomes, "area") == pytest.approx([(1 + 0.75 + 0.75) / 4])
    assert average_precisions(matches, outcomes, "11point") == pytest.approx([(3 + 5 * 0.75) / 11])


def test_tied_scores_keep_their_input_order():
    for boxes, expected in (((A, NOWHERE), 1), ((NOWHERE, A), 0.5)):
        matches, outcomes = matched([sample([A])], [(0, 0, 1, each) for each in boxes])
        assert average_precisions(matches, outcomes, "area") == [expected]


def test_no_detections_score_zero_and_no_objects_score_nothing():
    samples = [sample([A, B, C], [0, 1, 2], difficult=[2]), sample()]
    matches, outcomes = matched(samples, [(1, 0, 2, A), (0, 0, 1, A), (0, 3, 1, A)], "abcd")
    aps = average_precisions(matches, outcomes, "11point")
    np.testing.assert_equal(aps, [0.5, 0, np.nan, np.nan])
    assert class_mean(aps) == 0.25


scenes = st.lists(
    st.tuples(
        st.lists(st.tuples(box, st.booleans()), min_size=1, max_size=3),
        st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8), st.integers(0, 9)), max_size=5),
    ),
    min_size=1,
    max_size=4,
)


def from_scenes(drawn):
    """Detections are objects' boxes, stretched by a few pixels."""
    samples, rows = [], []
    for image, (objects, guesses) in enumerate(drawn):
        boxes = [each for each, _ in objects]
        samples.append(sample(boxes, difficult=np.flatnonzero([hard for _, hard in objects])))
        for which, stretch, score in guesses:
            rows.append(
                (image, 0, score, np.add(boxes[which % len(boxes)], (0, 0, stretch, stretch)))
            )
    return samples, rows


@given(scenes)
def test_ap_equals_a_loop_over_detections(drawn):
    samples, rows = from_scenes(drawn)
    total = sum((~each.difficult).sum() for each in samples)
    taken, judged, points = set(), 0, []
    for image, _, _, guess in sorted(rows, key=lambda row: -row[2]):
        overlaps = [plain_iou(guess, each) for each in samples[image].boxes]
        best = int(np.argmax(overlaps))
        if overlaps[best] >= 0.5:
            if samples[image].difficult[best]:
                continue
            taken.add((image, best))
        judged += 1
        points.append((len(taken) / max(total, 1), len(taken) / judged))
    levels = [max((p for r, p in points if r >= i * 0.1), default=0) for i in range(11)]
    expected = np.mean(levels) if total else np.nan
    found = average_precisions(*matched(samples, rows), "11point")[0]
    assert found == pytest.approx(expected, nan_ok=True)


@given(
    scenes,
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from(["11point", "area"]),
)
def test_a_resample_equals_scoring_repeated_images(drawn, counts, metric):
    samples, rows = from_scenes(drawn)
    rows = [(image, 0, score + place / 100, b) for place, (image, _, score, b) in enumerate(rows)]
    counts = [1, *counts][: len(samples)]
    copies = np.repeat(np.arange(len(samples)), counts)
    repeated = [(new, *row[1:]) for row in rows for new in np.flatnonzero(copies == row[0])]
    expected = average_precisions(*matched([samples[i] for i in copies], repeated), metric)
    found = average_precisions(*matched(samples, rows), metric, weights=np.array(counts)[:, None])
    assert found[:, 0] == pytest.approx(expected, nan_ok=True)


def test_area_ap_and_crowds_agree_with_pycocotools():
    rng, samples, rows = np.random.default_rng(0), [], []
    for image in range(40):
        boxes = np.array([(100 * i, 0, 100 * i + 60, 60) for i in range(5)], float)
        samples.append(sample(boxes, [0, 0, 1, 1, image % 2], crowd=[4]))
        for which in rng.integers(0, 5, 12):
            label = which // 2 % 2 if rng.random() < 0.8 else rng.integers(2)
            rows.append((image, label, rng.random(), boxes[which] + rng.uniform(-18, 18, 4)))

    def entry(image, label, corners):
        size = corners[2:] - corners[:2]
        return {"image_id": image, "category_id": int(label), "bbox": [*corners[:2], *size]}

    truth = COCO()
    objects = [
        entry(image, label, corners) | {"iscrowd": int(crowd), "area": 3600}
        for image, each in enumerate(samples)
        for corners, label, crowd in zip(each.boxes, each.labels, each.crowd)
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(40)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [each | {"id": id} for id, each in enumerate(objects, start=1)],
    }
    truth.createIndex()
    results = truth.loadRes([entry(i, label, b) | {"score": s} for i, label, s, b in rows])
    outside = COCOeval(truth, results, "bbox")
    # Each class has 80 objects. Sampling the middle of each step of recall gives the exact area.
    outside.params.iouThrs, outside.params.recThrs = np.array([0.5]), (np.arange(80) + 0.5) / 80
    outside.evaluate()
    outside.accumulate()
    expected = outside.eval["precision"][0, :, :, 0, -1].mean(axis=0)
    assert 0.2 < expected.min() < expected.max() < 0.9
    assert average_precisions(*matched(samples, rows, "ab"), "area") == pytest.approx(expected)


def test_published_yolov2_aps(real_data, tmp_path):
    with tarfile.open(real_data / "voc07-test-scoring.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    comparison = compare([tmp_path / "yolov2"], tmp_path / "VOC2007")
    found = dict(zip(comparison.truth.classes, comparison.runs[0].ap))
    expected = json.loads((real_data / "yolov2-expected-ap.json").read_text())
    assert found == pytest.approx(expected, abs=1e-6)


def test_error_kinds_and_their_costs_worked_by_hand():
    item = sample([A, B, C, (0, 20, 10, 30)], [0, 1, 2, 0])
    touching_cat_and_dog, grazing = (0, 0, 30, 10), (9.5, 0, 19, 10)
    rows = ranked(A, A, touching_cat_and_dog, B, C, NOWHERE, grazing, (0, 20, 10, 30))
    matches, outcomes = matched([item], rows, ["cat", "dog", "chair"])
    kinds = diagnosis.find_errors(matches, outcomes, 0.5).kinds
    assert [diagnosis.ERRORS[k] for k in kinds if k >= 0] == [
        "Loc",
        "Loc",
        "Sim",
        "Oth",
        "BG",
        "BG",
    ]
    # The second cat comes 8th; without a kind it comes 6th or 7th. The mean is over 3 classes.
    gains = [(2 / place - 2 / 8) / 2 / 3 for place in (6, 7, 7, 6)]
    assert diagnosis.error_costs(matches, outcomes, kinds, "area") == pytest.approx(gains)
    shares = diagnosis.error_shares(matches, kinds, np.array([2, 4]))
    assert shares.T.tolist() == [[1, 0, 0, 0], [0.5, 0.25, 0.25, 0]]


def test_ap_by_size_ignores_other_sizes():
    large = (0, 20, 200, 220)
    matches, _ = matched([sample([A, large])], ranked(NOWHERE, large, A))
    np.testing.assert_equal(diagnosis.mean_ap_by_size(matches, 0.5, "area"), [0.5, np.nan, 1])


def test_proposal_coverage_is_a_mean_over_classes():
    truth = GroundTruth([sample([A, B, C, NOWHERE], [0, 0, 1, 1], difficult=[3])], "abc")
    coverage = Coverage(truth, [np.array([(0, 0, 10, 8), (20, 0, 30, 4), C])])
    assert coverage.recall() == pytest.approx((0.5 + 1) / 2)
    assert coverage.mabo() == pytest.approx((0.6 + 1) / 2)
    assert coverage.recall_by_count() == pytest.approx([0.25, 0.25, 0.75])


def test_tides_costs_and_the_confusion_matrix_worked_by_hand():
    places = [(20 * i, 0, 20 * i + 10, 10) for i in range(6)]
    truth = GroundTruth([sample(places, [0, 0, 0, 0, 0, 1])], ["a", "b"])
    rows = [
        *((0, 0, 0.9, places[0]), (0, 0, 0.8, places[0]), (0, 0, 0.7, places[1])),  # a duplicate
        (0, 0, 0.6, (40, 0, 44, 10)),  # A poor box, so only the fifth object is missed.
        *((0, 1, 0.9, places[5]), (0, 1, 0.8, places[3]), (0, 1, 0.1, (0, 50, 9, 59))),
    ]
    matches = Matches(detections(*rows), truth)
    errors = diagnosis.find_errors(matches, outcomes := matches.outcomes(0.5), 0.5)
    assert errors.culprits.tolist() == [-1, 0, -1, 2, -1, 3, -1]
    found = 1 + 2 / 3
    assert tide_costs(matches, outcomes, errors, 0.5, "area") == pytest.approx(
        {"Dupe": (2 / 5 - found / 5) / 2, "Miss": (found / 4 - found / 5) / 2}
    )
    matrix = confusion_matrix(matches, outcomes, errors, threshold=0.5)
    assert matrix.tolist() == [[2, 1, 2], [0, 1, 0], [2, 0, 0]]
