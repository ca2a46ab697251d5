"""An edit to the code is never met with an old result, and never costs more than it must.

The data, the weights and the training are seeded, so equal code gives equal bytes.
"""

import inspect
import json
import os
import random
import re
import shutil
import sys
import threading
import tomllib
from functools import cache
from pathlib import Path

import mutants
import numpy as np
import pytest
import timm
import torch
import torchvision
from rcnn.cache.reach import Reach
from rcnn.experiments.presets import preset
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline.datasets.reading import open_source, read_dataset
from rcnn.pipeline.sources import ROOT
from rcnn.stages.engine.building import build
from rcnn.stages.engine.params_file import yaml_text
from rcnn.stages.params import METHODS, keys_of
from safetensors.numpy import load
from safetensors.torch import save_file
from support import call, edit, install_copy, outcome, write

EDITS = tomllib.loads(Path(__file__).with_name("edits.toml").read_text())
CASES = [(name, file) for name in EDITS for file in EDITS[name]]
if not os.environ.get("RCNN_ALL_MUTATIONS"):  # All take minutes: `make mutations` runs them.
    CASES = sorted(random.Random(0).sample(CASES, 15))
PLUGINS = {
    "own.py": """
from own_network import network
def grid(image):
    side = image.shape[0] // 2
    return [(x, y, x + side, y + side) for x in range(0, 200, 40) for y in (0, 60, 120)]
""",
    "own_network.py": """
from torch import nn
def network():
    return nn.Sequential(nn.Conv2d(3, 64, 8, 8), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1))
""",
    "own_rule.py": "def lower(boxes, scores, threshold):\n    return scores - 1\n",
}
HEAD = {"finetune.scope": "head", "finetune.width": 16, "finetune.iterations": 3}
COSTLY = ("proposals/boxes", "finetune/head", "features/pool5", "features/fc7")


def imported_inputs(scenes, folder):
    """The scenes as one COCO file, with proposals from files."""
    dataset, images, objects = read_dataset(open_source(scenes)), [], []
    for number, sample in enumerate([*dataset.train, *dataset.test]):
        write(folder / "coco" / sample.file, (scenes / sample.file).read_bytes())
        images.append({"id": number, "file_name": sample.file})
        for (x1, y1, x2, y2), label in zip(sample.boxes.tolist(), sample.labels.tolist()):
            bbox = [x1, y1, x2 - x1, y2 - y1]
            objects.append({"image_id": number, "category_id": label, "bbox": bbox})
        np.save(write(folder / f"boxes/{sample.id}.npy", ""), [*sample.boxes, (0, 0, 50, 50)])
    names = [{"id": label, "name": name} for label, name in enumerate(dataset.classes)]
    write(folder / "coco/all.json", {"images": images, "annotations": objects, "categories": names})
    files = {"data.path": str(folder / "coco"), "proposals.file": str(folder / "boxes")}
    return files | {"proposals.method": "file", "proposals.layout": "half_open"}


def yolo_data(scenes, folder):
    dataset = read_dataset(open_source(scenes))
    for sample in (*dataset.train, *dataset.test):
        image = write(folder / sample.file, (scenes / sample.file).read_bytes())
        low, high = np.hsplit(sample.boxes / ((sample.width, sample.height) * 2), 2)
        rows = np.column_stack([sample.labels, (low + high) / 2, high - low])
        np.savetxt(image.with_suffix(".txt"), rows, "%g")
    return {"data.path": str(folder)}


def random_network(name, folder):
    torch.manual_seed(0)
    tensors = torchvision.models.get_model(name).state_dict()
    file = folder / f"{name}.safetensors"
    save_file({key: tensors[key] for key in tensors if not key.startswith("classifier")}, file)
    names = {"backbone.name": name, "backbone.weights": str(file)}
    return names | {"features.layer": "pool5", "warp.size": 67, "proposals.max_boxes": 3}


def random_transformer(folder):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), file := folder / "vit.safetensors")
    names = {"backbone.name": "test_vit", "backbone.weights": str(file)}
    return names | {"backbone.precision": "int8"}


def learned_proposals(folder):
    return {"proposals.method": "rpn", "proposals.file": str(folder / "results/model.safetensors")}


def successor(method):
    return {"method.name": method, "maps.size": 128, "train.epochs": 2, "train.width": 16}


@pytest.fixture(scope="module")
def baseline(tiny, finished, tmp_path_factory):
    """By name: a package with its compiled kernels, a new workspace, and one that has run."""
    root = tmp_path_factory.mktemp("baselines")
    small = {"data.max_train_images": 6, "data.max_test_images": 4, "proposals.max_boxes": 12}
    settings = {
        "plain": lambda: {"finetune.iterations": 2, "proposals.keep": "by_shape"},
        "head": lambda: HEAD,
        "calibrated": lambda: {"data.max_train_images": None, "proposals.max_boxes": 40},
        "report": dict,
        "imported": lambda: imported_inputs(Path(tiny["data.path"]), root),
        "yolo_data": lambda: yolo_data(Path(tiny["data.path"]), root / "labelled"),
        "alexnet": lambda: random_network("alexnet", root),
        "torchvision": lambda: random_network("shufflenet_v2_x0_5", root),
        **{method: lambda method=method: successor(method) for method in METHODS[1:]},
        "end_to_end": lambda: successor("faster") | {"train.scope": "network"},
        "integers": lambda: successor("focal") | random_transformer(root),
        "learned": lambda: learned_proposals(make("faster")[2]),
        "plugins": lambda: {
            "proposals.method": "own:grid",
            "backbone.name": "own:network",
            "backbone.weights": None,
            "detect.suppression": "own_rule:lower",
        },
    }
    install_copy(root / "site")
    for name, text in PLUGINS.items():
        write(root / "site" / name, text)

    @cache
    def make(name):
        changes = tiny | small | settings[name]()
        keys = keys_of(changes.get("method.name", "rcnn"))
        params = preset(
            changes.get("method.name", "quick"), {k: changes[k] for k in keys if k in changes}
        )
        for state in ("new", "done"):
            write(root / name / state / "params.yaml", yaml_text(params.as_written()))
        mutants.with_package(root / "site", mutants.update, target(name), root / name / "done")
        return root / "site", root / name / "new", root / name / "done"

    return make


@pytest.fixture
def copies(baseline, tmp_path):
    return lambda name: [
        Path(shutil.copytree(each, tmp_path / each.name)) for each in baseline(name)
    ]


def target(name):
    return "report" if name == "report" else "evaluate"


def results(folder):
    """All of results/, less times, sizes and keys, which would differ with no other change."""
    found = outcome(folder)
    model = found.pop(Path("results/model.safetensors"))
    header = json.loads(model[8 : 8 + int.from_bytes(model[:8], "little")])
    settings = json.loads(header["__metadata__"]["classic-rcnn"]) | {"fingerprint": 0, "crc32": 0}
    found["model"] = settings, {name: tensor.tobytes() for name, tensor in load(model).items()}
    if (page := folder / "results/report.html").exists():
        found["page"] = [line for line in page.read_text().splitlines() if "<td><code>" not in line]
        found["pictures"] = sorted(map(Path.read_bytes, page.parent.glob("report-pictures/*")))
    return found


def costly_files(folder):
    return {file for kind in COSTLY for file in (folder / "artifacts" / kind).glob("*")}


def test_every_file_in_a_key_has_an_edit(finished):
    variants = [
        *({"method.name": name} for name in METHODS),
        {"method.name": "faster", "train.scope": "network"},
        learned_proposals(finished),
        HEAD,
    ]
    runs = list(map(open_workspace(finished).run.variant, variants))
    codes = [
        read(stage) for run in runs for stage in run.stages for read in (run.code, run.publisher)
    ]
    files = {module.file for code in codes for module, _ in Reach(code.entries, ()).names}
    edited = {ROOT / file for edits in EDITS.values() for file in edits}
    only_types = "pipeline/datasets/source.py", "pipeline/heads/prediction.py"
    not_run_here = "pipeline/hardware/padding.py", "experiments/reports/latex.py"  # a GPU's; tables
    assert files - edited == {ROOT / file for file in (*only_types, *not_run_here)}
    for edits in EDITS.values():
        for file, (old, _) in edits.items():
            assert old in (PLUGINS.get(Path(file).name) or (ROOT / file).read_text()), file


@pytest.mark.parametrize(("name", "file"), CASES)
def test_an_edited_workspace_ends_as_a_fresh_one(copies, name, file):
    site, new, done = copies(name)
    before = results(done)
    edit(site / "rcnn" / file, *EDITS[name][file])
    mutants.with_package(site, mutants.update, target(name), done, new)
    assert results(done) == results(new)
    assert results(new) != before


@pytest.mark.parametrize("name", [*METHODS, "head", "end_to_end", "learned"])
def test_all_the_code_that_a_stage_runs_is_in_its_key_or_says_that_it_is_not(
    fresh, baseline, monkeypatch, name
):
    run = open_workspace(fresh({"finetune.iterations": 2, "proposals.keep": "by_shape"})).run
    if name == "learned":
        run = run.variant(learned_proposals(baseline("faster")[2]))
    elif name == "head":
        run = run.variant(HEAD)
    elif name == "end_to_end":
        run = run.variant(successor("faster") | {"train.scope": "network"})
    else:
        run = run.variant({k: v for k, v in successor(name).items() if k in keys_of(name)})
    for stage in run.stages.values():
        called, module = set(), stage.module

        def note(frame, event, _, called=called):
            # Neither the body of a module or class, nor a method that `dataclass` wrote.
            code = frame.f_code
            is_function = code.co_flags & inspect.CO_OPTIMIZED and code.co_filename != "<string>"
            if (
                event == "call"
                and is_function
                and frame.f_globals.get("__name__", "").startswith("rcnn.")
            ):
                called.add((frame.f_globals["__name__"], code.co_qualname.split(".")[0]))

        def traced(runs, original=module.build, note=note):
            threading.setprofile(note)
            sys.setprofile(note)
            try:
                return original(runs)
            finally:
                sys.setprofile(None)
                threading.setprofile(None)

        monkeypatch.setattr(module, "build", traced)
        build([run], stage.name)
        keyed = {(each.name, name) for each, name in Reach(run.code(stage.name).entries, ()).names}
        assert (module.__name__, "build") in called
        for home, symbol in called - keyed:
            homes = sys.modules[home], sys.modules[home.rpartition(".")[0]]
            assert not all(getattr(each, "IN_KEYS", True) for each in homes), (home, symbol)


def test_comments_messages_batch_sizes_and_the_terminal_make_nothing_stale(copies):
    site, _, done = copies("plain")
    for file in (site / "rcnn").rglob("*.py"):
        text = re.sub(r"""(raise \w+\(\s*f?"|log\.\w+\(\s*")""", r"\1Oh! ", file.read_text())
        file.write_text(f"# A comment.\n{text}")
    assert "Oh! " in (site / "rcnn/pipeline/images.py").read_text()
    for file, old, new in (
        ("pipeline/hardware/batching.py", "32_000_000", "8_000_000"),
        ("pipeline/hardware/batching.py", "(6, 32)", "(2, 5)"),
        ("cache/sharding.py", "4096", "50"),
        ("stages/engine/estimates.py", "SECONDS = 20", "SECONDS = 5"),
        ("stages/engine/supervisor.py", "SECONDS = 120", "SECONDS = 60"),
        ("cli/terminal.py", "LINES = 30", "LINES = 5"),
    ):
        edit(site / "rcnn" / file, old, new)
    assert mutants.with_package(site, mutants.stale_stages, done) == ["report"]  # It has not run.


def test_an_edit_to_nms_leaves_all_before_detection_current(copies):
    site, _, done = copies("plain")
    edit(site / "rcnn" / (file := "pipeline/boxes/suppression.py"), *EDITS["plain"][file])
    stale = mutants.with_package(site, mutants.stale_stages, done)
    assert stale == ["detect", "evaluate", "report"]


def test_edits_to_readers_and_progress_rebuild_nothing_costly(copies):
    site, _, done = copies("plain")
    before = costly_files(done)
    for file, old, new in (
        ("pipeline/datasets/voc.py", "20_000_000", "30_000_000"),
        ("stages/proposals.py", 'count, "proposals")', 'count, "searching")'),
        ("stages/results/extracting.py", '"regions",', '"windows",'),
    ):
        edit(site / "rcnn" / file, old, new)
    assert "finetune" in mutants.with_package(site, mutants.update, "evaluate", done)[0]
    assert costly_files(done) == before


def test_a_recorded_refactoring_keeps_the_caches_and_a_new_revision_does_not(copies):
    site, _, done = copies("plain")
    before, warp = costly_files(done), site / "rcnn/pipeline/features/warp.py"
    warp.write_text(warp.read_text().replace("own_half", "half_side"))
    call(site, f"{sys.executable} -B -m rcnn.stages.engine.revisions")
    mutants.with_package(site, mutants.update, "evaluate", done)
    assert costly_files(done) == before

    recorded = json.loads((file := site / "rcnn/stages/engine/revisions.json").read_text())
    recorded["rcnn.stages.results.extracting:extract_shard"]["revision"] += 1
    write(file, recorded)
    edit(warp, "(step + 0.5)", "(step + 0.50001)")
    call(site, f"{sys.executable} -B -m rcnn.stages.engine.revisions")
    mutants.with_package(site, mutants.update, "evaluate", done)
    assert {file.parent.name for file in costly_files(done) - before} == {"pool5", "fc7"}


def test_an_edit_during_a_run_stops_it_and_poisons_nothing(copies):
    site, new, done = copies("report")
    file = site / "rcnn/pipeline/features/warp.py"
    original = file.read_text()
    edited = original.replace(*EDITS["plain"]["pipeline/features/warp.py"])
    error = mutants.with_package(site, mutants.edit_while_running, new, file, edited)
    assert "warp.py changed while Python was running" in error
    assert not any(new.glob("artifacts/features/[fp][co]*/*"))
    file.write_text(original)
    mutants.with_package(site, mutants.update, "report", new)
    assert results(new) == results(done)
