import shutil
import unicodedata
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rcnn.pipeline import RcnnError
from rcnn.pipeline.datasets import voc
from rcnn.pipeline.datasets.reading import open_source, read_dataset
from support import box, picture, voc_folder, voc_object, voc_xml, write

CLEAN = voc_xml(voc_object())
PART = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"


def read(folder, **options):
    return read_dataset(open_source(folder), **options)


@pytest.fixture
def folder(tmp_path):
    return voc_folder(tmp_path / "my data")


@pytest.mark.parametrize(
    "content",
    [
        voc_xml(voc_object(box=("11.0", " 21 ", "\n5e1\n", "+60.000"))),
        CLEAN.replace("<xmin>11</xmin>", "").replace("</bndbox>", "<xmin>11</xmin></bndbox>"),
        voc_xml(voc_object(extra=PART)),
        CLEAN.replace("</object>", f"{PART}</object>"),
        voc_xml(voc_object(), size=None),
        voc_xml(voc_object(), size=(0, 0)),
        voc_xml(voc_object(), size=("", "Unspecified")),
        voc_xml(voc_object(), size=("100.0", "80.0")),
        voc_xml("<filename>other.png</filename><path>C:\\other.png</path>", voc_object()),
        voc_xml(voc_object(extra="<truncated>Unspecified</truncated><difficult/><pose/>")),
        voc_xml(voc_object(extra="<difficult>Unspecified</difficult>")),
        voc_xml(voc_object(extra="<difficult>False</difficult>")),
        voc_xml(voc_object(" CAT ")),
        voc_xml(voc_object("c<!-- a note -->at")),
        voc_xml(f"<objects>{voc_object()}</objects>"),
        CLEAN.upper(),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">'),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f'\n\n<?xml version="1.0"?>\n{CLEAN}',
    ],
)
def test_annotations_as_people_save_them(folder, content):
    expected = read(folder).to_json()
    write(folder / "Annotations/a.xml", content)
    assert read(folder).to_json() == expected
    assert expected["train"][0]["boxes"] == [[10, 20, 50, 60]]


@pytest.mark.parametrize(
    ("encoding", "name"), [("GBK", "猫"), ("windows-1251", "кот"), ("UTF-8", "ñ")]
)
def test_a_declared_encoding(folder, encoding, name):
    content = f'<?xml version="1.0" encoding="{encoding}"?>{voc_xml(voc_object(name))}'
    write(folder / "Annotations/a.xml", content.encode(encoding))
    assert read(folder).classes == ["cat", name]


@given(
    objects=st.lists(
        st.tuples(st.text("ab <&é猫", min_size=1).filter(str.strip), box, st.booleans())
    )
)
def test_what_is_written_is_read(tmp_path_factory, objects):
    content = voc_xml(
        *(
            voc_object(escape(name), np.add(b, (1, 1, 0, 0)), f"<difficult>{hard}</difficult>")
            for name, b, hard in objects
        )
    )
    found = voc.read_xml(write(tmp_path_factory.mktemp("xml") / "a.xml", content), "a", None)
    assert found.objects == [(name.strip(), b, hard, False) for name, b, hard in objects]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc_xml(voc_object(), size=(200, 160)), "200 x 160.* is 100 x 80"),
        (voc_xml(voc_object(), voc_object("dog", (50, 1, 10, 9))), r"object 2 \(dog\).*inverted"),
        (voc_xml("<object><name>cat</name></object>"), "object 1.*no <bndbox>"),
        (voc_xml(voc_object("")), "no <name>"),
        (voc_xml(voc_object(box=("11,5", 21, 50, 60))), "<xmin> is '11,5'.*with a point"),
        (voc_xml(voc_object(box=(11, 21, "nan", 60))), "<xmax>"),
        (voc_xml(voc_object(box=(0.1, 0.2, 0.5, 0.6))), "fractions"),
        (voc_xml(voc_object(box=(150, 21, 190, 60))), "outside the 100 x 80"),
        (voc_xml(voc_object(box=(11, 21, 300, 60)), size=None), "outside the 100 x 80"),
        (voc_xml(voc_object(extra="<difficult>maybe</difficult>")), "<difficult>"),
        (CLEAN[:-20], "malformed"),
        (voc_xml(voc_object("é")).encode("latin-1"), "malformed"),
        ("", "malformed"),
        ("<html/>", "not a VOC annotation"),
        (voc_xml("<a>" * 300, "</a>" * 300), "limit of 256"),
        (f'<!DOCTYPE a [<!ENTITY x "cat">]>{voc_xml(voc_object("&x;"))}', "entities"),
        (f'<!DOCTYPE a [<!ENTITY x SYSTEM "b.xml">]>{voc_xml(voc_object("&x;"))}', "entities"),
    ],
)
def test_a_fault_names_its_file_and_cause(folder, content, message):
    write(folder / "Annotations/a.xml", content)
    with pytest.raises(RcnnError, match=rf"a\.xml.*{message}"):
        read(folder)


def test_too_large_an_annotation_is_refused(folder):
    write(folder / "Annotations/a.xml", CLEAN + " " * voc.MAX_XML_BYTES)
    with pytest.raises(RcnnError, match="limit of 20 MB"):
        read(folder)


def test_all_faults_come_in_one_message(tmp_path):
    folder = voc_folder(tmp_path, train="abde")
    write(folder / "Annotations/a.xml", "<")
    (folder / "JPEGImages/b.jpg").unlink()
    (folder / "Annotations/d.xml").unlink()
    write(folder / "JPEGImages/e.jpg", "rubbish")
    with pytest.raises(RcnnError, match=r"(?s)4 faults.*a\.xml.*b\.xml.*missing.*'d'.*e\.jpg"):
        read(folder)


def test_edges_are_clipped_and_counted_and_equal_corners_are_a_pixel(folder):
    boxes = (0, 0, 50, 60), (11, 21, 103, 81), (7, 7, 7, 7)
    write(folder / "Annotations/a.xml", voc_xml(*(voc_object(box=each) for each in boxes)))
    write(folder / "Annotations/b.xml", voc_xml())
    dataset = read(folder)
    assert dataset.train[0].boxes.tolist() == [[0, 0, 50, 60], [10, 20, 100, 80], [6, 6, 7, 7]]
    assert dataset.train[1].boxes.shape == (0, 4)
    assert dataset.notes == ["Boxes clipped to their image: 2."]


def test_file_names_as_people_have_them(tmp_path):
    ids = ["a.rgb", "my photo", "фото", "café"]
    folder = voc_folder(tmp_path, train=ids)
    images = folder / "JPEGImages"
    (images / "a.rgb.jpg").rename(images / "a.rgb.JPG")
    (images / "café.jpg").rename(images / unicodedata.normalize("NFD", "café.jpg"))
    for hidden in ("._c.xml", ".DS_Store", ".ipynb_checkpoints/c.xml"):
        write(folder / "Annotations" / hidden, b"\0\5\26")
    write(folder / "SegmentationClassAug/c.png", picture())
    assert [each.id for each in read(folder).train] == ids


@pytest.mark.parametrize(
    "content", ["a\r\n\r\n b \r\na\r\n", "\ufeffa.jpg\nb.XML", "a\rb\r", "C:\\x\\a.JPG\n./y/b.jpg"]
)
def test_split_lists_as_people_save_them(folder, content):
    write(folder / "ImageSets/Main/trainval.txt", content)
    assert [each.id for each in read(folder).train] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\nc", "c: in both"), ("a\nb".encode("utf-16"), "save it as UTF-8"), ("\n", "empty")],
)
def test_faults_in_split_lists(folder, content, message):
    write(folder / "ImageSets/Main/trainval.txt", content)
    with pytest.raises(RcnnError, match=message):
        read(folder)


@pytest.mark.parametrize(
    ("images", "labels"), [("images", "annotations"), ("", ""), ("a/b", "XML")]
)
def test_loose_folders_get_a_seeded_split(tmp_path, images, labels):
    for index in range(10):
        write(tmp_path / images / f"{index}.png", picture(seed=index))
        write(tmp_path / labels / f"{index}.xml", CLEAN)
    write(tmp_path / images / "unlabelled.png", picture())
    write(tmp_path / labels / "classes.txt", "cat")
    dataset = read(tmp_path)
    assert (len(dataset.train), len(dataset.validation)) == (8, 3)
    assert [each.id for each in dataset.test] == [each.id for each in read(tmp_path).test]
    assert "no annotation: 1" in dataset.notes[0]
    assert "seeded draw holds out 2" in dataset.notes[1]


def test_folders_named_after_splits_are_the_splits(tmp_path):
    for split, id in (("train", "a"), ("valid", "b")):
        write(tmp_path / split / f"{id}.png", picture())
        write(tmp_path / split / f"{id}.xml", CLEAN)
    dataset = read(tmp_path)
    assert (dataset.train[0].id, dataset.test[0].id, dataset.test_split) == ("a", "b", "valid")
    write(tmp_path / "test/c.png", picture())
    write(tmp_path / "test/c.xml", CLEAN)
    dataset = read(tmp_path)
    assert ([each.id for each in dataset.train], dataset.validation_ids) == (["a", "b"], ["b"])


def test_stray_xml_is_passed_over_and_odd_images_are_read_or_named(folder, monkeypatch):
    write(folder / "Annotations/a.jpg.aux.xml", "<PAMDataset/>")
    (folder / "JPEGImages/a.jpg").rename(folder / "JPEGImages/a.jfif")
    write(short := folder / "JPEGImages/b.jpg", short.read_bytes()[:-6])
    assert read(folder).notes == ["Read, though the last few bytes are missing: JPEGImages/b.jpg."]
    monkeypatch.setattr("rcnn.pipeline.images.find_spec", lambda name: None)
    write(short, b"\0\0\0\x18ftypheic\0\0\0\0mif1heic").rename(short.with_suffix(".HEIC"))
    with pytest.raises(RcnnError, match=r"b\.HEIC: .*pip install pillow-heif"):
        read(folder)


def test_a_file_name_that_is_not_utf_8_is_named(folder):
    write(folder / "Annotations/caf\udce9.xml", CLEAN)
    with pytest.raises(RcnnError, match=r"caf.*not UTF-8"):
        read(folder)


def test_voc_2012_has_area_ap_and_an_unlabelled_test_split(tmp_path, monkeypatch):
    folder = voc_folder(tmp_path / "VOCdevkit" / "VOC2012")
    (folder / "Annotations/c.xml").unlink()
    dataset = read(tmp_path)
    assert (dataset.metric, dataset.test_is_labelled, dataset.test[0].width) == ("area", False, 100)
    monkeypatch.chdir(folder)
    assert read(Path()).metric == "area"
    assert read(shutil.move(folder, tmp_path / "VOC2007")).metric == "11point"


@pytest.mark.parametrize(
    ("size", "corners", "shape", "is_noted"),
    [
        ((80, 100), (11, 21, 50, 60), (100, 80), False),
        ((100, 80), (11, 21, 50, 60), (80, 100), False),
        (None, (11, 21, 99, 60), (80, 100), False),
        (None, (11, 21, 50, 60), (100, 80), True),
    ],
)
def test_boxes_follow_the_orientation_they_were_drawn_on(folder, size, corners, shape, is_noted):
    exif = Image.Exif()
    exif[0x112] = 6
    picture().save(folder / "JPEGImages/a.jpg", exif=exif)
    write(folder / "Annotations/a.xml", voc_xml(voc_object(box=corners), size=size))
    dataset = read(folder)
    first = dataset.train[0]
    assert first.read(folder).shape[:2] == (first.height, first.width) == shape
    assert any("EXIF" in note for note in dataset.notes) == is_noted


def test_bccd_is_read_as_it_is(real_data):
    dataset = read(real_data / "bccd")
    assert dataset.classes == ["Platelets", "RBC", "WBC"]
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (292, 87, 72)
