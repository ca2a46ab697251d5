"""Other tools' result files. Most here hold perfect detections, and so must score 1."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rcnn.experiments.comparison import compare
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets.reading import open_source, read_truth
from rcnn.pipeline.datasets.results import coco_results, devkit_files
from rcnn.pipeline.results.class_numbers import parse_class_numbers
from rcnn.pipeline.results.matching import ResultReader
from support import box, detections, picture, voc_object, voc_xml, write

BBOX, OTHER = [30, 20, 20, 30], [60, 45, 35, 30]


def coco_truth(folder, files=("bench.jpg",), names=("nut",), first=1):
    """Image i has one object, of class i and in one of two places."""
    content = {
        "images": [
            {"id": i + 1, "file_name": f, "width": 100, "height": 80} for i, f in enumerate(files)
        ],
        "categories": [{"id": first + i, "name": name} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": i + 1, "category_id": first + i % len(names), "bbox": [BBOX, OTHER][i % 2]}
            for i in range(len(files))
        ],
    }
    return write(folder / "data/instances_val.json", content)


def voc_truth(folder, names):
    for name in names:
        write(folder / f"data/{name}.xml", voc_xml(voc_object(name, (31, 21, 50, 50))))
    return folder / "data"


def hit(image=1, category=1, bbox=BBOX, **more):
    return {"image_id": image, "category_id": category, "bbox": bbox, "score": 0.9, **more}


def scored(data, content, name="r.json", **options):
    """The mAP or the refusal, and the notes."""
    file = write(data.parents[data.is_file()] / "runs" / name, content)
    found = compare(
        [file if name.endswith("json") else file.parent], data, thorough=False, **options
    )
    return found.runs[0].map if found.runs else next(iter(found.failures.values())), " ".join(
        found.notes
    )


IDS, CLASSES = ["a", "my photo 1", " 猫"], ["cat", "../x", "a_b%41"]
rows = st.tuples(st.integers(0, 2), st.integers(0, 2), st.floats(-1e6, 1e6, width=32), box)


@given(rows=st.lists(rows))
def test_our_own_files_come_back_as_written(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("results")
    source = open_source(coco_truth(folder, [f"{id}.jpg" for id in IDS], CLASSES))
    dataset, written = read_truth(source), detections(*sorted(rows, key=lambda row: row[1]))
    for name, text in devkit_files(written, IDS, dataset.classes, "val").items():
        assert write(folder / "devkit" / name, text).parent.name == "devkit"
    write(folder / "all.json", coco_results(written, dataset.test, dataset))
    for path in (folder / "devkit", folder / "all.json"):
        found, classes, _ = ResultReader(source, dataset, None).read(path, is_ours=True)
        labels = np.array([dataset.classes.index(classes[label]) for label in found.labels], int)
        order = np.argsort(labels, kind="stable")
        for name, values in (vars(found) | {"labels": labels}).items():
            assert np.array_equal(np.float32(values[order]), np.float32(getattr(written, name)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("comp4_det_val_nut.txt", "\ufeffbench 0.5 31 21 50 50\r\n\r\n"),
        ("comp3_1f2e_det_val_Nut.TXT", "  bench\t5e-1\t31.0\t2.1E+01\t50.\t50  \n"),
        ("comp4_det_test_nut.txt", "bench .5 31 21 50 50"),
        ("nut.txt", "C:\\data\\bench.JPG .5 31 21 50 50"),
        ("bench.txt", "nut .5 31 21 50 50"),
        ("bench.txt", "0 0.4 0.4375 0.2 0.375 0.9"),
        ("labels/bench.txt", "0 0.3 0.25 0.5 0.25 0.5 0.625 0.9"),
        ("r.json", [hit("bench", file_name="bench.jpg")]),
        ("r.json", [hit("bench.jpg", "nut")]),
        ("r.json", [hit(1.0, 1.0)]),
        ("r.json", [hit("1", "1", ["30", "20", "20", "30"], segmentation={"size": [1, 1]})]),
        ("r.json", json.dumps([hit()]).encode("utf-16")),
        ("r.json", {"annotations": [hit()]}),
        (
            "r.json",
            {
                "annotations": [hit(8, 5)],
                "images": [{"id": 8, "file_name": "bench.jpg"}],
                "categories": [{"id": 5, "name": "nut"}],
            },
        ),
    ],
)
def test_result_files_as_tools_write_them(tmp_path, name, content):
    assert scored(coco_truth(tmp_path), content, name, match_iou=0.99)[0] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "nut.txt",
            "bench 1 1 1 9 9\n\nb 0.5 1 1 9 9",
            r"line 3: the image 'b' is not in the dataset",
        ),
        ("nut.txt", "bench 1 1 1 9 9\nbench nan 1 1 9 9", "line 2: the score is 'nan'"),
        ("nut.txt", "bench 0,5 1 1 9 9", "with a point"),
        ("nut.txt", "bench 0.5 1 1 9", "line 1: expected"),
        ("nut.txt", "bench 0.5 30 30 9 9", "inverted"),
        ("nut.txt", "bench 0.9 0.3 0.25 0.5 0.625", "fractions"),
        ("bench.txt", "0 0.4 0.4375 0.2 0.375", "save_conf"),
        ("notes.txt", "Hello", "has no file like"),
        ("r.json", [hit(), hit(5)], "detection 2: the image 5 is not"),
        ("r.json", [hit(), hit(bbox=[1, 2, 3])], "detection 2: Expected `array` of length 4"),
        ("r.json", [hit(bbox=[1, 2, -3, 4])], "negative size"),
        ("r.json", '[\n{"score": NaN}]', "line 2: malformed JSON near"),
        ("r.json", {"a": 1}, "not a COCO result file"),
        ("r.json", [hit(bbox=[0.3, 0.25, 0.2, 0.375])], "fractions"),
        ("r.json", [hit(bbox=[30, 20, 50, 50])], "far better as x1 y1 x2 y2"),
        ("r.json", [hit(bbox=[40, 35, 20, 30])], "far better as centre and size"),
    ],
)
def test_a_bad_result_is_refused_with_its_cause(tmp_path, name, content, message):
    assert message in scored(coco_truth(tmp_path), content, name)[0]


def test_boxes_with_y_before_x_are_refused(tmp_path):
    data = coco_truth(tmp_path, ["a.jpg", "b.jpg"])
    assert "y before x" in scored(data, "b 0.9 46 61 75 95", "nut.txt")[0]


def test_boxes_at_another_scale_get_a_warning(tmp_path):
    value, notes = scored(coco_truth(tmp_path), [hit(bbox=[300, 200, 200, 300])])
    assert (value, "see to its boxes' scale" in notes) == (0, True)


@pytest.mark.parametrize("names", [True, False])
def test_ultralytics_stems_are_not_taken_for_the_datasets_ids(tmp_path, names):
    found = [
        hit(2, file_name="2.jpg" * names or None),
        hit(1, 1, OTHER, file_name="1.jpg" * names or None),
    ]
    value, notes = scored(coco_truth(tmp_path, ["2.jpg", "1.jpg"]), found)
    assert (value, "stems as image_id" in notes) == (1, not names)


def test_yolos_files_are_told_from_the_devkits_where_all_names_are_digits(tmp_path):
    data = coco_truth(tmp_path, ["1.jpg", "0.jpg"], ["0", "1"])
    write(tmp_path / "runs/0.txt", "1 0.775 0.75 0.35 0.375 0.9")
    assert scored(data, "0 0.4 0.4375 0.2 0.375 0.9", "1.txt")[0] == 1
    write(tmp_path / "runs/0.txt", "1 0.9 31 21 50 50")
    assert scored(data, "0 0.9 61 46 95 75", "1.txt")[0] == 1


def test_class_numbers_are_shown_doubted_and_can_be_given(tmp_path):
    data = voc_truth(tmp_path, ["washer", "bolt"])
    for first in (0, 1):
        value, notes = scored(data, [hit("bolt", first), hit("washer", first + 1)])
        assert (value, f"taken as {first}=bolt, {first + 1}=washer" in notes) == (1, True)
    swapped = [hit("washer", 1), hit("bolt", 2)]
    assert "far better as 1=washer, 2=bolt" in scored(data, swapped)[0]
    assert scored(data, swapped, class_numbers=parse_class_numbers("1=washer, bolt"))[0] == 1
    assert scored(data, [each | {"category_name": each["image_id"]} for each in swapped])[0] == 1


def test_class_numbers_as_users_give_them(tmp_path):
    file = write(tmp_path / "classes.txt", "a\nb c\n")
    assert parse_class_numbers(str(file)) == parse_class_numbers("a, b c") == {0: "a", 1: "b c"}
    with pytest.raises(RcnnError, match="one name"):
        parse_class_numbers("1=a,1=b")


def test_roboflows_unused_class_does_not_hide_numbers_that_count_from_0(tmp_path):
    data = coco_truth(tmp_path, ["a.jpg", "b.jpg"], ["bolt", "nut"])
    content = json.loads(data.read_text())
    content["categories"].append({"id": 0, "name": "hardware"})
    refusal, _ = scored(write(data, content), [hit(1, 0), hit(2, 1, OTHER)])
    assert "far better as 0=bolt, 1=nut" in refusal


def test_more_images_and_classes_than_are_scored_are_left_out_and_counted(tmp_path):
    write((data := voc_truth(tmp_path, ["bolt", "nut"])) / "test.txt", "nut")
    value, notes = scored(data, [hit("nut", 2), hit("bolt", 1), hit("nut", 57), hit("nut", 58)])
    assert value == 1
    assert "1 detections on images that are not scored" in notes
    assert "2 detections of class numbers that the dataset lacks" in notes
    assert "none of its detections" in scored(data, [hit("bolt", 1)])[0]


def test_two_rare_classes_that_are_swapped_are_noticed(tmp_path):
    data = coco_truth(tmp_path, [f"p{i}.jpg" for i in range(40)], "abc")
    content = json.loads(data.read_text())
    for index, each in enumerate(objects := content["annotations"]):
        each["category_id"] = 1 if index > 3 else 2 + index % 2
    found = [
        each | {"score": 1, "category_id": (1, 3, 2)[each["category_id"] - 1]} for each in objects
    ]
    assert "far better as 2=c, 3=b" in scored(write(data, content), found)[0]


def test_a_detector_that_scores_every_box_for_every_class_is_not_doubted(tmp_path):
    data = coco_truth(tmp_path, [f"p{i}.jpg" for i in range(30)], ["cat", "dog"])
    found = [
        hit(
            i + 1, 1 + label, [BBOX, OTHER][i % 2], score=(0.9, 0.3)[label] - 0.1 * (label != i % 2)
        )
        for i in range(30)
        for label in (0, 1)
    ]
    assert scored(data, found) == (1, "")


def test_results_on_a_stem_that_both_splits_have_go_by_their_folders(tmp_path):
    for seed, split in enumerate(("train", "val")):
        write(tmp_path / f"data/{split}/images/3.jpg", picture(seed=seed))
        write(tmp_path / f"data/{split}/labels/3.txt", "0 0.4 0.4375 0.2 0.375")
    wrong = hit(None, 0, OTHER, file_name="/x/train/images/3.jpg", score=1)
    assert scored(tmp_path / "data", [wrong, hit(None, 0, file_name="/x/val/images/3.jpg")])[0] == 1
    write(tmp_path / "runs/train/labels/3.txt", "0 0.1 0.1 0.1 0.1 1")
    write(tmp_path / "runs/val/labels/3.txt", "0 0.4 0.4375 0.2 0.375 0.9")
    assert compare([tmp_path / "runs"], tmp_path / "data", thorough=False).runs[0].map == 1


@pytest.mark.parametrize("names", [None, "names: {0: a, 2: b, 10: c}"])
def test_yolos_class_numbers_keep_their_meaning_past_gaps_and_nine(tmp_path, names):
    for number in (0, 2, 10):
        write(tmp_path / f"data/images/p{number}.png", picture(seed=number))
        write(tmp_path / f"data/labels/p{number}.txt", f"{number} 0.5 0.5 0.2 0.2")
        write(tmp_path / f"runs/p{number}.txt", f"{number} 0.5 0.5 0.2 0.2 0.9")
    if names:
        write(tmp_path / "data/data.yaml", names)
    assert compare([tmp_path / "runs"], tmp_path / "data").runs[0].map == 1
