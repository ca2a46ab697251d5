import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageChops
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline import Detector, RcnnError, read_image
from rcnn.stages.results.reading import (
    dataset_of,
    read_detections,
)
from support import outcome, picture, set_params, write
from torchvision.transforms.functional import pil_to_tensor, to_tensor


@pytest.fixture
def model(finished, tmp_path):
    return Path(shutil.copy(finished / "results/model.safetensors", tmp_path))


def settings(values):
    typed = (f"{key}={'null' if value is None else value}" for key, value in values.items())
    return [part for setting in typed for part in ("-S", setting)]


def test_the_demo_runs_every_stage_and_says_it_is_synthetic(tiny, finished, rcnn, tmp_path):
    small = settings({key: value for key, value in tiny.items() if key != "data.path"})
    printed = rcnn("demo", tmp_path / "demo", "--images", 20, *small)
    assert (printed.code, "synthetic" in printed.out) == (0, True)
    for name in ("metrics.json", "warps.jpg", "detections/comp4_det_test_star.txt"):
        assert (tmp_path / "demo/results" / name).read_bytes() == outcome(finished)[
            Path("results", name)
        ]
    assert "Nothing to compute" in rcnn("demo", tmp_path / "demo").out


def test_init_takes_paths_as_typed_and_prepare_summarises(tiny, rcnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny["data.path"], "my [data] #1")
    assert rcnn("init", "work space", "--preset", "quick", "--data", "my [data] #1").code == 0
    printed = rcnn("run", "prepare", "-C", "work space")
    assert "Training on 13 images (trainval), testing on 7 (test)." in printed.err
    assert len(Path("work space/results/splits/test.txt").read_text().split()) == 7
    lines = rcnn("status", "-C", "work space").out.splitlines()
    assert ("current" in lines[1], "not run yet" in lines[2]) == (True, True)


def test_mistakes_get_one_line_and_lose_nothing(copied, tiny, rcnn, tmp_path):
    before, data = (copied / "params.yaml").read_text(), ("--data", tiny["data.path"])
    for arguments, message in (
        (("run", "-C", tmp_path), "params.yaml does not exist"),
        (("run", "svn", "-C", copied), "svn is not a stage"),
        (("init", copied, *data), "exists already"),
        (("demo", copied), "exists already"),
        (("scenes", copied), "not empty"),
        (("init", tmp_path / "new", "--data", "nowhere"), "nowhere does not exist"),
        (("init", tmp_path / "new", *data, "--preset", "fastest"), "fastest is not a preset"),
        (("init", tmp_path / "new", *data, "-S", "backbone.name=alexnot"), "alexnot"),
        (("init", tmp_path / "new", *data, "-S", "svm.c"), "should look like"),
        (("init", tmp_path / "new", *data, "-S", "svm.c=big"), "svm.c is 'big'"),
        (("init", Path(tiny["data.path"], "new"), *data), "inside the dataset"),
        (("evaluate", tmp_path), "--data"),
        (("detect", copied / "params.yaml", tiny["data.path"]), "not a model"),
    ):
        printed = rcnn(*arguments)
        assert (printed.code, printed.err.count("\n"), message in printed.err) == (1, 1, True)
    assert (copied / "params.yaml").read_text() == before
    assert not (tmp_path / "new").exists()


def test_status_does_not_import_the_heavy_libraries(finished):
    command = [sys.executable, "-X", "importtime", "-m", "rcnn.cli", "status", "-C", finished]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "h5py" in imported
    assert not {"torch", "numba", "sklearn", "matplotlib", "cv2"} & set(imported)


def test_ablate_and_clean_print_their_results(copied, rcnn):
    assert "baseline" in rcnn("ablate", "detect.nms_iou=0.5", "-C", copied).out
    assert "Removed 0 files" in rcnn("clean", "-C", copied).out
    shutil.rmtree(copied / "studies")
    assert "Removed 11 files" in rcnn("clean", "-C", copied).out


@pytest.mark.parametrize(
    "change",
    [{}, {"proposals.keep": "by_shape"}, {"finetune.iterations": 2, "detect.scorer": "softmax"}],
)
def test_detect_gives_the_pipelines_own_detections(copied, update, rcnn, tmp_path, change):
    set_params(copied, change | {"detect.mean_per_image": 1000})
    update(copied)
    run = open_workspace(copied).run
    files = [run.image_folder / each.file for each in dataset_of(run).test]
    options = "--out", tmp_path / "out", "--threshold", "-inf", "--json"
    printed = rcnn("detect", copied / "results/model.safetensors", *files, *options)
    cached = read_detections(run)
    for index, image in enumerate(json.loads(printed.out)["images"]):
        own = cached[cached.images == index]
        names = [dataset_of(run).classes[label] for label in own.labels]
        expected = sorted(zip(names, own.scores.tolist(), own.boxes.tolist()))
        assert sorted(tuple(each.values())[:3] for each in image["detections"]) == expected
    assert index == 6


def test_an_unreadable_image_is_named_and_the_others_are_done(model, rcnn, tmp_path):
    photos = tmp_path / "photos"
    for name in ("one/a.jpg", "two/a.jpg", "two/a.PNG"):
        write(photos / name, picture())
    write(photos / "bad.jpg", "rubbish")
    originals = {file: file.read_bytes() for file in photos.rglob("*.*")}
    for _ in range(2):  # Drawings beside the photographs are not taken for more photographs.
        printed = rcnn("detect", model, photos, "--out", photos)
    assert (printed.code, "bad.jpg" in printed.err) == (1, True)
    assert len(json.loads((photos / "detections.json").read_text())["images"]) == 3
    assert len(list(photos.rglob("*.detected.jpg"))) == 3
    assert all(file.read_bytes() == content for file, content in originals.items())


def test_the_detector_takes_a_path_an_array_or_a_pil_image(model, tiny):
    detector, file = (
        Detector.load(model, "cpu"),
        Path(tiny["data.path"], "JPEGImages/synthetic_0000.jpg"),
    )
    everything = detector(file, threshold=-math.inf)
    shown = [each for each in everything if each.score >= detector.threshold]
    assert detector(str(file)) == detector(read_image(file)) == detector(Image.open(file)) == shown
    assert 0 < len(shown) < len(everything) / 4
    assert detector(file, proposals=[]) == []
    assert len(detector(np.zeros((1, 1), np.uint8), threshold=-math.inf)) == len(detector.classes)


def test_the_detector_takes_lists_and_tensors_and_draws_bare_boxes(model):
    detector, images = Detector.load(model, "cpu"), [picture(seed=seed) for seed in (1, 2)]
    alone = [detector(image, threshold=-math.inf) for image in images]
    for batch in (images, [*map(pil_to_tensor, images)], torch.stack([*map(to_tensor, images)])):
        assert detector(batch, threshold=-math.inf) == alone
    assert detector([]) == []
    assert detector(images, proposals=[[], torch.empty(0, 4)]) == [[], []]
    with pytest.raises(RcnnError, match="normalise"):
        detector(to_tensor(images[0]) - 0.5)
    with pytest.raises(RcnnError, match="channels x height"):
        detector(torch.zeros(80, 100, 3))

    boxes = [[10, 10, 50, 60]]
    drawings = [detector.draw(images[0], make(boxes)) for make in (list, np.array, torch.tensor)]
    assert drawings[0] == drawings[1] == drawings[2]
    assert ImageChops.difference(drawings[0], images[0]).getbbox() == (10, 10, 50, 60)
    with pytest.raises(RcnnError, match="N x 4"):
        detector.draw(images[0], boxes[0])


def test_a_model_from_a_newer_format_is_refused(model):
    model.write_bytes(model.read_bytes().replace(rb"\"format\": 2", rb"\"format\": 3"))
    with pytest.raises(RcnnError, match=r"format 3.*upgrade"):
        Detector.load(model)


@pytest.mark.parametrize("damage", ["cut", "blank tail", "one bit", "a setting"])
def test_a_damaged_model_is_refused(model, damage):
    content = model.read_bytes()
    half = len(content) // 2
    damaged = {
        "cut": content[:half],
        "blank tail": content[:half].ljust(len(content), b"\0"),
        "one bit": content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :],
        "a setting": content.replace(rb"\"nms_iou\": 0.3", rb"\"nms_iou\": 0.8"),
    }
    with pytest.raises(RcnnError, match=r"model\.safetensors: damaged"):
        Detector.load(write(model, damaged[damage]))


@pytest.mark.parametrize(
    ("file", "content", "command", "message"),
    [
        ("dvc.yaml", "stages:\n", "run", None),
        ("dvc.yaml", "- a\n", "run", "dvc.yaml is not a DVC pipeline"),
        ("dvc.yaml", "stages: {svm: {deps: 3}}\n", "run", "dvc.yaml is not a DVC pipeline"),
        ("dvc.yaml", "<<<<<<< HEAD\nstages: {}\n=======\n", "run", "dvc.yaml, line 2"),
        ("params.yaml", "svm: {c: 2020-13-45}\n", "status", "params.yaml: month"),
        ("artifacts/svm.json", '{"format": 1}', "run", None),
        ("artifacts/svm.json", '{"format": "x"}', "status", None),
        ("artifacts/users/owner.json", "[]", "run", None),
        ("artifacts/.digests.json", "[]", "status", None),
        ("artifacts/.digests.json", '{"a": 1}', "status", None),
        ("results/details.json", '{"format": 1}', "evaluate", "no finished results"),
    ],
)
def test_a_damaged_file_is_named_or_written_again(copied, rcnn, file, content, command, message):
    write(copied / file, content)
    place = (copied, "--out", copied / "out") if command == "evaluate" else ("-C", copied)
    printed = rcnn(command, *place)
    assert (printed.code, printed.err.count("\n")) == ((1, 1) if message else (0, 0))
    assert (message or "") in printed.err
