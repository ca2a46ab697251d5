import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets import results
from rcnn.pipeline.datasets.reading import open_source, read_dataset, read_truth
from support import box, detections, picture, write

CATEGORIES = [{"id": 90, "name": "dog"}, {"id": 3, "name": "cat"}, {"id": 7, "name": "unused"}]


def coco(folder, split, ids, annotations):
    for id in ids:
        write(folder / f"{split}2017" / f"{id:04}.jpg", picture(100, 100))
    images = [{"id": id, "file_name": f"{id:04}.jpg", "width": 100, "height": 100} for id in ids]
    content = {"images": images, "annotations": annotations, "categories": CATEGORIES}
    return write(folder / "annotations" / f"instances_{split}2017.json", content)


def labelled(image, category=3, bbox=(1, 2, 3, 4), **more):
    return {"image_id": image, "category_id": category, "bbox": list(bbox), **more}


def test_a_coco_root(tmp_path):
    coco(tmp_path, "train", [5, 9], [labelled(5, 90, (1.5, 2, 30.25, 40)), labelled(5, iscrowd=1)])
    coco(tmp_path, "val", [11], [labelled(11)])
    coco(tmp_path, "test", [12], [])
    write(tmp_path / "annotations/captions_val2017.json", {"images": []})
    write(tmp_path / "annotations/image_info_test2017.json", {"images": []})
    dataset = read_dataset(open_source(tmp_path))
    first, second = dataset.train
    assert dataset.classes == ["cat", "dog", "unused"]
    assert (first.file, first.labels.tolist()) == ("train2017/0005.jpg", [1, 0])
    assert first.gt_boxes.tolist() == [[1.5, 2, 31.75, 42]]
    assert len(second.boxes) == 0
    assert dataset.notes == ["There is no labelled test split, so val serves as one."]


def test_coco_images_of_one_name_in_two_splits(tmp_path):
    for split in ("train", "val"):
        file = coco(tmp_path, split, [1], [labelled(1)])
        file.write_text(file.read_text().replace('"width": 100', '"width": "100.0"'))
    dataset = read_dataset(open_source(tmp_path))
    assert (dataset.train[0].id, dataset.test[0].file) == ("train2017/0001", "val2017/0001.jpg")


@given(boxes=st.lists(box, min_size=1, max_size=4))
def test_a_single_coco_file_is_read_back_and_split(tmp_path_factory, boxes):
    sized = [(x1, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes]
    annotations = [labelled(image, bbox=each) for image in (1, 2) for each in sized]
    file = coco(tmp_path_factory.mktemp("coco"), "val", [1, 2], annotations)
    assert len(read_truth(open_source(file)).test) == 2
    dataset = read_dataset(open_source(file))
    assert np.array_equal([dataset.train[0].boxes, dataset.test[0].boxes], [boxes, boxes])


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (labelled(8), "image_id 8"),
        (labelled(1, 4), "category_id 4"),
        (labelled(1, bbox=(1, 2, 3)), "bbox"),
        (labelled(1, bbox=(9, 9, -3, 4)), "negative size"),
    ],
)
def test_coco_faults_are_named(tmp_path, annotation, message):
    coco(tmp_path, "all", [1, 2], [annotation])
    with pytest.raises(RcnnError, match=f"instances_all2017.json: annotation 1: .*{message}"):
        read_dataset(open_source(tmp_path))


IDS, CLASSES = ["a", "my photo 1", "猫"], ["cat", "../x", "a_b%41"]
scores = st.floats(-1e6, 1e6, width=32)


@given(rows=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), scores, box)))
def test_devkit_files_come_back_as_written(tmp_path_factory, rows):
    folder, written = (
        tmp_path_factory.mktemp("devkit"),
        detections(*sorted(rows, key=lambda r: r[1])),
    )
    for name, text in results.devkit_files(written, IDS, CLASSES, "my_test").items():
        assert write(folder / name, text).parent == folder
    found = results.as_detections(results.read_devkit(folder, IDS, CLASSES, "my_test"), CLASSES)
    found = found[np.argsort(found.labels, kind="stable")]
    for name, expected in vars(written).items():
        assert np.array_equal(np.float32(getattr(found, name)), np.float32(expected))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("comp4_det_test_cat.txt", "\ufeffa 0.5 11 21 50 60\r\n\r\n"),
        ("comp3_1f2e_det_test_Cat.TXT", "  a\t5e-1\t11.0\t2.1E+01\t50.\t60  \n"),
        ("cat.txt", "a .5 11 21 50 60"),
    ],
)
def test_result_files_as_people_save_them(tmp_path, name, content):
    write(tmp_path / name, content)
    _, found, boxes = results.read_devkit(tmp_path, IDS, CLASSES, "test")["cat"]
    assert (found.tolist(), boxes.tolist()) == ([0.5], [[10, 20, 50, 60]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b 0.5 1 1 9 9", "'b' is not in the split"),
        ("a nan 1 1 9 9", "score is 'nan'"),
        ("a 0,5 1 1 9 9", "with a point"),
        ("a 0.5 1 1 9", "expected"),
        ("a 0.5 30 30 9 9", "inverted"),
    ],
)
def test_a_bad_result_names_its_file_and_line(tmp_path, line, message):
    write(tmp_path / "comp4_det_test_cat.txt", f"a 1 1 1 9 9\n\n{line}\n")
    with pytest.raises(RcnnError, match=rf"cat\.txt, line 3: .*{message}"):
        results.read_devkit(tmp_path, IDS, CLASSES, "test")


@given(rows=st.lists(st.tuples(scores, box)))
def test_coco_results_come_back_as_written(tmp_path_factory, rows):
    content = [labelled(7, 3, (x, y, u - x, v - y), score=score) for score, (x, y, u, v) in rows]
    file = write(tmp_path_factory.mktemp("results") / "found.json", content)
    images, found, boxes = results.read_coco_results(file, {"7": 2}, {"3": "cat"})["cat"]
    assert list(zip(found, map(tuple, boxes))) == rows
    assert (images == 2).all()
