"""Small inputs that many tests build."""

import json
import os
import shutil
import subprocess
import sys
import zlib

import numpy as np
import torch
from hypothesis import strategies as st
from PIL import Image
from rcnn.cache.store import Store
from rcnn.pipeline.boxes.detections import Detections
from rcnn.pipeline.datasets.dataset import Sample
from rcnn.pipeline.features.quantised import Features
from rcnn.pipeline.features.regions import Regions
from rcnn.pipeline.features.rounding import quantise
from rcnn.pipeline.sources import PARTS, ROOT

corners = st.tuples(st.integers(0, 60), st.integers(0, 60), st.integers(1, 40), st.integers(1, 40))
box = corners.map(lambda c: (c[0], c[1], c[0] + c[2], c[1] + c[3]))


def plain_iou(a, b):
    """By counting pixels."""
    first, second = (
        {(x, y) for x in range(int(x1), int(x2)) for y in range(int(y1), int(y2))}
        for x1, y1, x2, y2 in (a, b)
    )
    return len(first & second) / len(first | second)


def random_boxes(rng, count, width=100, height=100):
    low = rng.integers(0, (width - 10, height - 10), (count, 2))
    return np.hstack([low, rng.integers(low + 5, (width + 1, height + 1))]).astype(float)


def sample(boxes=(), labels=None, *, id="a", difficult=(), crowd=(), size=(100, 100)):
    boxes = np.array(boxes, float).reshape(-1, 4)
    labels = np.array([0] * len(boxes) if labels is None else labels, np.int64)
    flags = [np.isin(np.arange(len(boxes)), rows) for rows in (difficult, crowd)]
    return Sample(id, f"{id}.png", *size, True, boxes, labels, *flags)


def detections(*rows):
    """From (image, label, score, box)."""
    images, labels, scores, boxes = zip(*rows) if rows else ([],) * 4
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Detections(np.array(images, int), np.array(labels, int), np.array(scores, float), boxes)


def features(values):
    return Features(*(part.numpy() for part in quantise(torch.tensor(np.array(values)))))


def regions(item, proposals, values, layer="pool5"):
    boxes = np.vstack([item.gt_boxes, proposals])
    return Regions(item, boxes, {layer: features(values)}, len(item.gt_boxes))


def voc_object(name="cat", box=(11, 21, 50, 60), extra=""):
    tags = "".join(f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object><name>{name}</name>{extra}<bndbox>{tags}</bndbox></object>"


def voc_xml(*objects, size=(100, 80)):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n{stated}\n{''.join(objects)}\n</annotation>\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    elif isinstance(content, dict | list):
        path.write_text(json.dumps(content))
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(width=100, height=80, seed=0):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)


def voc_folder(folder, train=("a", "b"), test=("c",), xml=None):
    for id in (*train, *test):
        write(folder / "JPEGImages" / f"{id}.jpg", picture(seed=zlib.crc32(id.encode())))
        write(folder / "Annotations" / f"{id}.xml", xml or voc_xml(voc_object()))
    for name, ids in (("trainval", train), ("test", test)):
        write(folder / "ImageSets" / "Main" / f"{name}.txt", "\n".join(ids))
    return folder


def outcome(folder):
    """Every result of a workspace but the report, and those that record times."""
    files = sorted(path for path in (folder / "results").rglob("*") if path.is_file())
    timed = ("details.json", "report.html")
    files = [f for f in files if f.name not in timed and f.parent.name != "report-pictures"]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def call(folder, command, **environment):
    """A shell command's output. It must succeed."""
    options = {"cwd": folder, "env": os.environ | environment, "capture_output": True, "text": True}
    done = subprocess.run(command, shell=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def install_copy(folder):
    """Another installation of the package, for a process with `folder` on its PYTHONPATH."""
    for part in (*PARTS, "cli"):
        shutil.copytree(ROOT / part, folder / "rcnn" / part)
    (folder / "rcnn/__init__.py").touch()  # It then goes before the installed namespace.
    return folder / "rcnn"


def edit(file, old, new):
    text = file.read_text()
    assert old in text, f"{file} has no {old!r}"
    file.write_text(text.replace(old, new, 1))


def scored_map(folder):
    return json.loads((folder / "results/metrics.json").read_text())["map"]


def start_rcnn(*arguments):
    command = [sys.executable, "-m", "rcnn.cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def set_params(folder, changes):
    from rcnn.stages.engine.params_file import read_params, yaml_text

    file = folder / "params.yaml"
    file.write_text(yaml_text(read_params(file).changed(changes).as_written()))


def interrupt_after_step_3(patch, error):
    """Training saves a checkpoint at every step, and raises `error` once it has saved the third."""
    save = Store.save

    def save_then_raise(store, name, artefact):
        save(store, name, artefact)
        if artefact.arrays.get("step") == 3:
            raise error

    patch.setattr("rcnn.stages.engine.supervisor.CHECKPOINT_SECONDS", 0)
    patch.setattr(Store, "save", save_then_raise)
