import pytest
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets.reading import open_source, read_dataset
from support import picture, write

LINE = "1 0.25 0.5 0.25 0.5\n"
BOX = [12.5, 20, 37.5, 60]
IDS = {"train": "ab", "val": "c"}


def yolo(folder, images="images/{}", labels="labels/{}", files=()):
    for split, ids in IDS.items():
        for id in ids:
            write(folder / images.format(split) / f"{id}.jpg", picture(seed=ord(id)))
            write(folder / labels.format(split) / f"{id}.txt", LINE)
    for name, text in dict(files or {"data.yaml": "names: [no, cat]"}).items():
        write(folder / name, text)
    return folder


def read(path):
    return read_dataset(open_source(path))


@pytest.mark.parametrize(
    ("images", "labels", "files"),
    [
        (  # Ultralytics
            "images/{}",
            "labels/{}",
            {
                "x.yaml": "path: ../x\ntrain: images/train\nval: images/val\n"
                "names:\n  0: no\n  1: cat"
            },
        ),
        (  # Roboflow
            "{}/images",
            "{}/labels",
            {
                "data.yaml": "train: ../train/images\nval: ../val/images\n"
                "test: ../test/images\nnames: ['no', 'cat']"
            },
        ),
        ("{}", "{}", {"train/classes.txt": "\ufeffno\r\ncat\r\n", "val/classes.txt": "no\ncat"}),
        (  # Darknet
            "obj",
            "obj",
            {
                "obj.names": "no\ncat",
                "train.txt": "data/obj/a.jpg\ndata/obj/b.jpg",
                "valid.txt": "data/obj/c.jpg",
            },
        ),
        (
            "images",
            "labels",
            {
                "data.yml": "train: [C:\\d\\one.txt]\nval: /content/two.txt\nnames: [no, cat]",
                "one.txt": "./images/a.jpg\nb.jpg",
                "two.txt": "c.jpg",
            },
        ),
    ],
)
def test_each_tools_layout(tmp_path, images, labels, files):
    dataset = read(yolo(tmp_path, images, labels, files))
    assert [[each.id for each in part] for part in (dataset.train, dataset.test)] == [
        ["a", "b"],
        ["c"],
    ]
    assert (dataset.classes, dataset.class_numbers) == (["cat", "no"], [2, 1])
    assert (dataset.test[0].boxes.tolist(), dataset.test[0].labels.tolist()) == ([BOX], [0])


def test_the_yaml_file_may_be_named_and_its_splits_go_before_the_folders_names(tmp_path):
    text = "train: images/val\nval: images/train\nnames: [no, cat]"
    dataset = read(
        yolo(tmp_path, files={"other.yaml": text, "x.yaml": "names: [a]"}) / "other.yaml"
    )
    assert [each.id for each in dataset.train] == ["c"]
    with pytest.raises(RcnnError, match="name different classes"):
        read(tmp_path)


def test_a_val_that_repeats_train_is_no_split(tmp_path):
    text = "train: images\nval: images\nnames: [no, cat]"
    assert "seeded draw" in read(yolo(tmp_path, "images", "labels", {"data.yaml": text})).notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1.0\t.25 5e-1  0.25 0.5 \r\n\r\n",
        "1 0.25 0.5 0.25 0.5 0.93",
        "1 0.125 0.25 0.375 0.3 0.2 0.75",
    ],
)
def test_lines_as_tools_write_them_and_polygons(tmp_path, text):
    write(yolo(tmp_path) / "labels/train/a.txt", text)
    assert read(tmp_path).train[0].boxes.tolist() == [BOX]


def test_no_labels_mean_background_unless_a_whole_split_has_none(tmp_path):
    write(yolo(tmp_path) / "labels/train/a.txt", "")
    for name in ("images/train/d.jpg", "images/test/e.jpg", "runs/detect/train/labels.jpg"):
        write(tmp_path / name, picture(seed=len(name)))
    dataset = read(tmp_path)
    assert [(each.id, len(each.boxes)) for each in dataset.train] == [("a", 0), ("b", 1), ("d", 0)]
    assert (dataset.test_split, "no label file: 1" in dataset.notes[1]) == ("val", True)


def test_the_yaml_files_splits_need_no_names_and_one_that_is_not_there_is_named(tmp_path):
    lists = {"s1.txt": "c.jpg\nb.jpg", "s2.txt": "a.jpg", "data.yaml": "train: s1.txt\nval: s2.txt"}
    assert read(yolo(tmp_path, "images", "labels", lists)).test[0].id == "a"
    (tmp_path / "s2.txt").unlink()
    assert "The YAML file's val, s2.txt, is not there." in read(tmp_path).notes


def test_classes_with_no_names_go_by_their_numbers(tmp_path):
    assert read(yolo(tmp_path, files={"README.txt": "Cats"})).classes == ["1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 25 40 25 40", "pixels"),
        ("1 0 0 0 0", "all zero"),
        ("2 0.5 0.5 0.1 0.1", "names no class 2"),
        ("cat 0.5 0.5 0.1 0.1", "its class is 'cat'"),
        ("1 0,5 0,5 0,1 0,1", "with a point"),
        ("1 0.5 0.5 0.1", "expected"),
        ("1 0.5 0.5 -0.1 0.1", "negative"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, text, message):
    write(yolo(tmp_path) / "labels/train/b.txt", f"{LINE}\n{text}")
    with pytest.raises(RcnnError, match=rf"b\.txt, line 3: .*{message}"):
        read(tmp_path)


def test_a_label_file_without_its_image_is_an_error(tmp_path):
    (yolo(tmp_path) / "images/train/b.jpg").unlink()
    with pytest.raises(RcnnError, match=r"b\.txt: its image is missing"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["nc: 2\rnames:\r  - no\r  - cat\r", '{"names": ["no", "cat"]}'])
def test_yaml_with_any_line_ends_or_none(tmp_path, text):
    assert read(yolo(tmp_path, files={"data.yaml": text})).classes == ["cat", "no"]
