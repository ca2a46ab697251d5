"""COCO's twelve figures, beside pycocotools."""

import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rcnn.experiments.comparison import compare
from rcnn.pipeline.datasets.reading import open_source, read_truth
from rcnn.pipeline.evaluation.coco import CocoMatches
from rcnn.pipeline.evaluation.voc import GroundTruth
from rcnn.pipeline.results.matching import ResultReader
from support import detections, sample, write

NAMES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def pycocotools_figures(truth, results):
    truth = COCO(truth)
    truth.dataset.setdefault("info", {})
    scoring = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return dict(zip(NAMES, (None if each < 0 else each for each in scoring.stats)))


def crowded_scenes(rng, many):
    """Objects overlap, hang over the edge and sit on the sizes' limits; IoUs and scores tie."""

    def bbox():
        return [
            *(8 * rng.integers(-1, 4, 2)).tolist(),
            *rng.choice([16, 32, 40, 96, 104], 2).tolist(),
        ]

    ids = rng.permutation(20)[:4].tolist()
    images = [{"id": id, "file_name": f"p{id}.jpg", "width": 120, "height": 120} for id in ids]
    objects, results = [], []
    for id in range(1, rng.integers(2, 30)):
        own = {
            "image_id": int(rng.choice(ids)),
            "category_id": int(rng.choice([3, 7])),
            "bbox": bbox(),
        }
        area = own["bbox"][2] * own["bbox"][3] * rng.choice([1, 0.5])
        objects.append(own | {"id": id, "area": area, "iscrowd": int(rng.random() < 0.2)})
    for _ in range(700 if many else rng.integers(1, 60)):
        own = objects[rng.integers(len(objects))]
        near = np.add(own["bbox"], rng.choice([0, 0, 0, 4, -4, 8], 4)).tolist()
        found = {"bbox": near if rng.random() < 0.8 else bbox(), "score": int(rng.integers(6)) / 8}
        results.append({key: own[key] for key in ("image_id", "category_id")} | found)
    categories = [{"id": id, "name": f"c{id}"} for id in (7, 3, 9)]
    return {"images": images, "annotations": objects, "categories": categories}, results


@settings(max_examples=60)
@given(seed=st.integers(0, 10_000))
def test_overlapping_objects_crowds_and_ties(tmp_path_factory, seed):
    truth, results = crowded_scenes(np.random.default_rng(seed), many=seed % 10 == 0)
    folder = tmp_path_factory.mktemp("scenes")
    files = write(folder / "data/truth.json", truth), write(folder / "results.json", results)
    given = {"metric": "coco", "class_numbers": {3: "c3", 7: "c7"}, "thorough": False}
    [run] = compare(files[1:], files[0], **given).runs
    assert run.coco == pytest.approx(pycocotools_figures(*files), abs=1e-12)
    assert run.map == pytest.approx(
        run.coco["AP"] if run.coco["AP"] is not None else np.nan, nan_ok=True
    )


def test_a_detection_whose_best_object_is_taken_tries_the_next():
    truth = GroundTruth([sample([(0, 0, 10, 10), (0, 0, 10, 12)])], ["cat"])
    twice = detections((0, 0, 2, (0, 0, 10, 10)), (0, 0, 1, (0, 0, 10, 10)))
    assert CocoMatches(twice, truth).figures()["AP75"] == 1


@given(seed=st.integers(0, 999), counts=st.lists(st.integers(0, 3), min_size=3, max_size=3))
def test_a_resample_equals_scoring_repeated_images(seed, counts):
    rng, counts = np.random.default_rng(seed), [1, *counts]
    boxes = np.tile(rng.integers(0, 20, (4, 3, 2)), 2) + np.array([0, 0, 40, 40])
    samples = [
        sample(own, [0, 0, 1], crowd=[image], difficult=[3 - image])
        for image, own in enumerate(boxes)
    ]
    picks = zip(rng.integers(4, size=40), rng.integers(3, size=40))
    rows = [(i, k // 2, rng.random(), boxes[i, k] + rng.integers(-5, 6, 4)) for i, k in picks]
    copies = np.repeat(np.arange(4), counts)
    repeated = [(new, *row[1:]) for row in rows for new in np.flatnonzero(copies == row[0])]
    expected = CocoMatches(detections(*repeated), GroundTruth([samples[i] for i in copies], "ab"))
    found = CocoMatches(detections(*rows), GroundTruth(samples, "ab"))
    resampled = found.average_precisions(np.array(counts)[:, None])[:, 0]
    assert resampled == pytest.approx(expected.average_precisions(), nan_ok=True)


def test_the_yolov2_detections(real_data, tmp_path):
    with tarfile.open(real_data / "voc07-test-scoring.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    dataset = read_truth(source := open_source(tmp_path / "VOC2007"))
    found, classes, _ = ResultReader(source, dataset, None).read(tmp_path / "yolov2")

    def entry(item, name, box):
        bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
        return {"image_id": int(item.id), "category_id": dataset.classes.index(name), "bbox": bbox}

    objects = []
    for item in dataset.test:
        for box, label, is_difficult in zip(item.boxes.tolist(), item.labels, item.difficult):
            own = entry(item, dataset.classes[label], box)
            area = -1 if is_difficult else own["bbox"][2] * own["bbox"][3]  # It counts at no size.
            objects.append(own | {"id": len(objects) + 1, "area": area, "iscrowd": 0})
    truth = {"images": [{"id": int(item.id)} for item in dataset.test], "annotations": objects}
    truth["categories"] = [{"id": label} for label in range(20)]
    results = [
        entry(dataset.test[image], classes[label], box) | {"score": score}
        for image, label, score, box in zip(*(each.tolist() for each in vars(found).values()))
    ]
    expected = pycocotools_figures(
        write(tmp_path / "t.json", truth), write(tmp_path / "r.json", results)
    )
    [run] = compare([tmp_path / "yolov2"], tmp_path / "VOC2007", metric="coco", thorough=False).runs
    assert run.coco == pytest.approx(expected, abs=1e-6)
