import shutil
import unicodedata

import pytest
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets.reading import open_source, read_dataset, read_truth
from support import picture, voc_folder, voc_object, voc_xml, write


@pytest.fixture
def pairs(tmp_path):
    """Each is a different picture, with its annotation beside it."""

    def make(*paths, name="cat"):
        for path in paths:
            write(tmp_path / f"{path}.jpg", picture(seed=len([*tmp_path.rglob("*")])))
            write(tmp_path / f"{path}.xml", voc_xml(voc_object(name)))
        return tmp_path

    return make


def read(folder, **options):
    dataset = read_dataset(open_source(folder), **options)
    return [each.id for each in dataset.train], [each.id for each in dataset.test], dataset.notes


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_images", "test_images"),
        ("Training Set", "TestData"),
        ("train", "eval"),
        ("train_test_split/train2", "train_test_split/val2"),
        ("training/train/cats", "training/test/cats"),
    ],
)
def test_the_owners_folders_are_kept_under_any_spelling_and_beside_a_loose_file(pairs, train, test):
    found = read(pairs(f"{train}/a", f"{train}/b", f"{test}/c", "example"))
    assert found[:2] == (["a", "b"], ["c"])
    assert found[2][-1] == "Labelled images in no split that is used: 1 (example)."


def test_a_folder_that_may_be_the_test_split_is_asked_about(pairs):
    folder = pairs("train/a", "train/b", "Unseen/c")
    with pytest.raises(RcnnError, match=r"also unseen, but no test split.*data\.test_split=unseen"):
        read(folder)
    assert read(folder, test_split="Unseen") == (["a", "b"], ["c"], [])
    assert "seeded draw" in read(folder, train_split="all")[2][0]


def test_an_unlabelled_test_split_is_taken_only_if_a_list_or_the_user_names_it(pairs):
    write((folder := pairs("train/a", "val/b")) / "test/c.jpg", picture(seed=99))
    assert (read(folder)[1], read(folder, test_split="test")[1]) == (["b"], ["c"])
    for name, id in (("train", "a"), ("val", "b"), ("test", "c")):
        write(folder / f"{name}.txt", id)
    assert read(folder)[:2] == (["a", "b"], ["c"])


def test_a_list_of_training_images_does_not_hide_a_folder_of_test_images(pairs):
    write((folder := pairs("a", "b", "test/c")) / "train.txt", "a\nb")
    assert read(folder)[:2] == (["a", "b"], ["c"])


@pytest.mark.parametrize(
    "lists",
    [
        {"ImageSets/Main/cat_train.txt": "a 1\nb -1\n", "ImageSets/Main/cat_val.txt": "c  1\n"},
        {"Main/cat_train.txt": "a 1", "Main/dog_train.txt": "b 0", "Main/dog_val.txt": "c -1"},
        {"train_list.txt": "a.jpg\nb.jpg", "test_files.txt": "c.jpg", "train notes.txt": "Hello"},
    ],
)
def test_lists_under_any_spelling(pairs, lists):
    folder = pairs("a", "b", "c")
    for name, text in lists.items():
        write(folder / name, text)
    assert read(folder)[:2] == (["a", "b"], ["c"])


def test_the_same_stem_in_two_folders_is_two_images(pairs):
    pairs("train/1", "train/2")
    dataset = read_dataset(open_source(folder := pairs("test/1", name="dog")))
    assert [(each.id, each.file, each.labels[0]) for each in (dataset.train[0], *dataset.test)] == [
        ("train/1", "train/1.jpg", 0),
        ("test/1", "test/1.jpg", 1),
    ]
    write(folder / "train.txt", "C:\\data\\test\\1.jpg")
    write(folder / "test.txt", "train/1\n2")
    assert read(folder)[:2] == (["test/1"], ["train/1", "2"])


def test_repeated_stems_pair_across_folders_of_images_and_of_annotations(tmp_path):
    for seed, split in enumerate(("train", "val")):
        write(tmp_path / f"images/{split}/1.jpg", picture(seed=seed))
        write(tmp_path / f"annotations/{split}/1.xml", voc_xml(voc_object()))
    assert read_dataset(open_source(tmp_path)).test[0].file == "images/val/1.jpg"


def test_a_copy_of_a_test_image_is_kept_out_of_training(pairs):
    folder = pairs("train/a", "train/b", "test/c", "test/d")
    shutil.copy(folder / "test/c.jpg", folder / "train/a.jpg")
    note = "Kept out of training, as copies of test images: 1 (a)."
    assert read(folder) == (["b"], ["c", "d"], [note])
    shutil.copy(folder / "test/d.jpg", folder / "train/b.jpg")
    with pytest.raises(RcnnError, match="every image of train is a copy"):
        read(folder)


def test_a_seeded_draw_keeps_a_photographs_copies_on_one_side(pairs):
    folder = pairs(*(f"{i:02}_jpg.rf.{k:032x}" for i in range(12) for k in range(3)))
    for i in range(12, 20):
        pairs(f"{i}", f"{i} again")
        shutil.copy(folder / f"{i}.jpg", folder / f"{i} again.jpg")
    dataset = read_dataset(open_source(folder))
    rest = {each.id for each in dataset.train}.difference(dataset.validation_ids)
    parts = rest, dataset.validation_ids, [each.id for each in dataset.test]
    assert [len({id[:2] for id in ids}) for ids in parts] == [11, 5, 4]


def test_voc_2007_and_2012_train_together(tmp_path):
    voc_folder(tmp_path / "VOCdevkit/VOC2007", ["000001"], ["000002"])
    recent = voc_folder(tmp_path / "VOCdevkit/VOC2012", ["2008_000001"], ["2008_000002"])
    (recent / "Annotations/2008_000002.xml").unlink()
    note = "The training images of VOC2007 and VOC2012 are joined."
    assert read(tmp_path / "VOCdevkit") == (["000001", "2008_000001"], ["000002"], [note])


def test_truth_with_no_split_and_no_images_is_all_scored(tmp_path):
    for id in "abcde":
        write(tmp_path / f"{id}.xml", voc_xml(voc_object()))
    counts = [len(read_truth(open_source(tmp_path), name).test) for name in (None, "all", "test")]
    assert counts == [5, 5, 1]


@pytest.mark.parametrize(
    "name", [unicodedata.normalize("NFD", "café noir"), "café\u00a0noir", "café\n noir\u200b"]
)
def test_class_names_that_look_the_same_are_one_class(pairs, name):
    pairs("train/a", name="café noir")
    assert read_dataset(open_source(pairs("test/b", name=name))).classes == ["café noir"]


def test_a_name_that_no_results_file_can_hold_is_refused_at_once(pairs):
    with pytest.raises(RcnnError, match="line break"):
        read(pairs("a\nb", "c"))
    with pytest.raises(RcnnError, match="too long"):
        read(pairs("c", name="猫" * 80))


@pytest.mark.parametrize("outer", [("train", "test"), ("bccdTrain", "bccdTest")])
def test_class_folders_within_a_split_are_no_splits(pairs, outer):
    folder = pairs(f"{outer[0]}/test_tube/a", f"{outer[0]}/car/b", f"{outer[1]}/train/c")
    assert read(folder)[:2] == (["a", "b"], ["c"])


@pytest.mark.parametrize("name", ["test_samples.txt", "test.txt", "bad_train_images.txt"])
def test_a_list_of_a_few_images_never_lets_the_test_folder_train(pairs, name):
    write((folder := pairs("train/a", "train/b", "test/c", "test/d")) / name, "c")
    assert read(folder)[0] == ["a", "b"]


def test_the_lists_of_a_cross_validation_are_no_split(pairs):
    folder = pairs(*"ab")
    for name, id in zip(("train_fold0", "val_fold0", "train_fold1", "val_fold1"), "abba"):
        write(folder / f"{name}.txt", id)
    assert "seeded draw" in read(folder)[2][0]


def test_masks_and_a_converted_copy_change_nothing(tmp_path):
    expected = read_dataset(open_source(voc_folder(tmp_path))).to_json()
    for id in "abc":
        write(tmp_path / f"Annotations/{id}.png", picture())
        write(tmp_path / f"SegmentationClass/{id}.png", picture())
    write(tmp_path / "voc_coco.json", {"images": [], "categories": [], "annotations": []})
    assert read_dataset(open_source(tmp_path)).to_json() == expected


def test_a_label_never_takes_the_image_of_another_split(pairs):
    ((folder := pairs("train/1", "train/2", "test/1")) / "test/1.jpg").unlink()
    with pytest.raises(RcnnError, match=r"test.1\.xml: its image is missing"):
        read(folder)


def test_all_may_train_but_for_the_test_split(pairs):
    assert read(pairs("train/a", "bus/b", "test/c"), train_split="all")[:2] == (["a", "b"], ["c"])
