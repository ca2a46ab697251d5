import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets.reading import open_source, read_dataset, read_truth
from support import box, picture, voc_object, voc_xml, write

CATEGORIES = [{"id": 90, "name": "dog"}, {"id": 3, "name": "cat"}, {"id": 7, "name": "unused"}]


def coco(folder, split, ids, annotations):
    for id in ids:
        write(
            folder / f"{split}2017" / f"{id:04}.jpg", picture(100, 100, seed=id * 10 + len(split))
        )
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


@given(boxes=st.lists(box.filter(lambda b: max(b) > 2), min_size=1, max_size=4))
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
        (labelled(1, bbox=(0.1, 0.15, 0.42, 0.47)), "fractions"),
        (labelled(1, bbox=(0, 0, 0, 0)), "all zeros"),
    ],
)
def test_coco_faults_are_named(tmp_path, annotation, message):
    coco(tmp_path, "all", [1, 2], [annotation])
    with pytest.raises(RcnnError, match=f"instances_all2017.json: annotation 1: .*{message}"):
        read_dataset(open_source(tmp_path))


def test_a_file_of_another_name_is_counted_or_asked_about(tmp_path):
    coco(tmp_path, "train", [1, 2], [labelled(1)])
    coco(tmp_path, "default", [3, 4], [labelled(3)])
    with pytest.raises(RcnnError, match=r"set data\.test_split=default2017"):
        read_dataset(open_source(tmp_path))
    assert len(read_dataset(open_source(tmp_path), test_split="default2017").test) == 2
    coco(tmp_path, "test", [15], [labelled(15)])
    [note] = read_dataset(open_source(tmp_path)).notes
    assert "2 (0003, 0004), among them all of default2017" in note


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0001.jpg.aux.xml", "<PAMDataset/>"),
        ("dataset-metadata.json", {"title": "nuts"}),
        ("empty.json", ""),
        ("0001.xml", voc_xml(voc_object())),
        ("README_test.txt", "0 is a cat"),
    ],
)
def test_a_stray_file_changes_nothing(tmp_path, name, content):
    coco(tmp_path, "all", [1, 2, 3], [labelled(1)]).rename(tmp_path / "labels.json")
    expected = read_dataset(open_source(tmp_path)).to_json()
    write(tmp_path / name, content)
    assert read_dataset(open_source(tmp_path)).to_json() == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encodings_of_json(tmp_path, encoding):
    file = coco(tmp_path, "val", [1], [labelled(1.0, "3")])
    write(file, file.read_text().encode(encoding))
    assert read_truth(open_source(tmp_path)).test[0].boxes.tolist() == [[1, 2, 4, 6]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("annotations.xml", "<annotations><image/></annotations>", "CVAT's XML"),
        ("a.json", {"imagePath": "a.jpg", "shapes": []}, "LabelMe's JSON"),
        ("labels.csv", "filename,class\n", "CSV"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, content, message):
    write(tmp_path / "a.jpg", picture())
    for path in (write(tmp_path / name, content), tmp_path):
        with pytest.raises(RcnnError, match=f"{message} is not read; export"):
            open_source(path)


@pytest.mark.parametrize("name", ["null", '" "'])
def test_a_category_needs_a_name(tmp_path, name):
    file = coco(tmp_path, "val", [1], [labelled(1)])
    with pytest.raises(RcnnError, match="the category 3 has no name"):
        read_truth(open_source(write(file, file.read_text().replace('"cat"', name))))
