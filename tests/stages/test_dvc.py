import copy
import csv
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import rcnn.stages
from rcnn.experiments.creation import DEMO, DEMO_IMAGES, scenes_stage
from rcnn.experiments.presets import preset
from rcnn.experiments.workspaces import open_workspace, run_workspace
from rcnn.stages.engine.dvc_file import dvc_content
from rcnn.stages.engine.params_file import read_yaml, yaml_text
from support import call, edit, install_copy, outcome, set_params, write

CHECKOUT = Path(__file__).parents[2]


def ran(printed):
    return re.findall(r"Running stage '(\w+)'", printed)


def test_the_checkouts_own_workspace_is_current():
    if Path(rcnn.stages.__file__).parents[1] != CHECKOUT:
        pytest.skip("the package is not installed from this checkout")
    workspace = open_workspace(CHECKOUT)
    assert workspace.run.params == preset("quick", DEMO)
    expected = dvc_content(workspace, scenes_stage(DEMO_IMAGES))
    assert read_yaml(CHECKOUT / "dvc.yaml") == expected, "`rcnn digests` adds what it lacks"


def commit(folder):
    call(folder, "git config user.name test && git config user.email test@invalid")
    call(folder, "git add -A && git commit -m baseline")


def built(printed):
    """The model's own stages, without its twin's."""
    return re.findall(r"(\w+): done", re.sub("(?s)training a twin.*?detect: done", "", printed))


def test_repro_experiments_metrics_and_plots(fresh, finished):
    folder = fresh()
    assert len(built(call(folder, "dvc repro"))) == 9
    assert outcome(folder) == outcome(finished)
    assert ran(call(folder, "dvc repro")) == ["digests"]
    shards = sorted(folder.glob("artifacts/features/f*/*.h5"))
    cached = {file.read_bytes() for file in folder.glob(".dvc/cache/files/*/*/*")}
    assert shards and not any(shard.read_bytes() in cached for shard in shards)
    commit(folder)

    mine = write(folder / "results/detections/NOTES.txt", "not for the remote")
    set_params(folder, {"svm.negative_iou": 0.1})
    assert ran(call(folder, "dvc repro")) == ["digests", "svm", "detect", "evaluate", "report"]
    assert mine.read_bytes() not in map(Path.read_bytes, folder.glob(".dvc/cache/files/*/*/*"))
    assert "map_no_regression" in call(folder, "dvc metrics diff")
    assert "warning" not in call(folder, "dvc plots show").lower()
    assert "Mean precision against recall" in (folder / "dvc_plots/index.html").read_text()

    printed = call(folder, "dvc exp run --temp -S svm.negative_iou=0.5 -n loose evaluate")
    assert built(printed) == ["svm", "detect", "evaluate"]
    assert sorted(folder.glob("artifacts/features/f*/*.h5")) == shards
    header, *rows = csv.reader(call(folder, "dvc exp show --only-changed --csv").splitlines())
    loose = dict(zip(header, next(row for row in rows if row and row[0] == "loose")))
    assert (loose["svm.negative_iou"], float(loose["map"]) > 0) == ("0.5", True)
    assert [name for name in header if "/" in name] == ["artifacts/digests/svm.json"]
    assert len(header) <= 10


def test_a_colleague_clones_pulls_and_carries_on(fresh, tiny, tmp_path, rcnn):
    def furnish(folder):
        shutil.copytree(tiny["data.path"], folder / "data")
        shutil.copy(tiny["backbone.weights"], folder / "w.safetensors")
        return {
            "data.path": str(folder / "data"),
            "backbone.weights": str(folder / "w.safetensors"),
        }

    mine = fresh(furnish(tmp_path / "mine") | {"finetune.iterations": 2}, "mine")
    write(mine / ".git/info/exclude", "/data\n/w.safetensors\n")
    assert rcnn("run", "-C", mine).code == 0
    call(mine, f"dvc commit -f && dvc remote add -d shared {tmp_path / 'remote'} && dvc push")
    commit(mine)
    for name in ("params.yaml", "dvc.yaml", "dvc.lock"):
        assert not re.search(r"[ '\"]/\w", (mine / name).read_text())

    theirs, site = tmp_path / "theirs", install_copy(tmp_path / "site").parent
    call(tmp_path, "git clone mine theirs")
    furnish(theirs)
    colleague = partial(call, theirs, PYTHONPATH=str(site))
    colleague("dvc pull")
    assert colleague("rcnn status").count("current") == 9
    assert ran(colleague("dvc repro")) == ["digests"]
    assert "Nothing to compute" in colleague("rcnn run")
    assert colleague("git status --porcelain --untracked-files=no") == ""
    assert outcome(theirs) == outcome(mine)

    for folder in (mine, theirs):
        set_params(folder, {"svm.negative_iou": 0.1})
    assert built(colleague("rcnn run evaluate")) == [
        "proposals",
        "features",
        "svm",
        "detect",
        "evaluate",
    ]
    rcnn("run", "evaluate", "-C", mine)
    assert outcome(theirs) == outcome(mine)

    # An annotation is replaced by one of the same size and time, as `cp -p` can.
    file = theirs / "data/Annotations/synthetic_0019.xml"
    stat = file.stat()
    edit(file, "star", "moon")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert built(colleague("dvc repro prepare")) == ["prepare"]
    edit(site / "rcnn/stages/prepare.py", "{sample.id}\\n", "{sample.id}.jpg\\n")
    colleague("dvc repro prepare")
    assert (theirs / "results/splits/test.txt").read_text().endswith(".jpg\n")


def test_the_users_additions_to_dvc_yaml_stay(copied, tiny):
    file, content = copied / "dvc.yaml", read_yaml(copied / "dvc.yaml")
    stages = content["stages"]
    stages["mine"] = {"cmd": "make", "outs": ["weights"]}
    stages["finetune"]["frozen"], stages["svm"]["desc"] = True, "mine"
    stages["report"]["deps"].append("notes.md")
    complete = copy.deepcopy(content)
    del stages["detect"], stages["svm"]["outs"][0]
    write(file, "# kept\n" + yaml_text(content))
    write(copied / "weights/w.safetensors", Path(tiny["backbone.weights"]).read_bytes())
    set_params(copied, {"backbone.weights": "weights/w.safetensors"})

    run_workspace(open_workspace(copied), "prepare")
    complete["stages"]["digests"]["deps"] = ["weights"]
    complete["stages"]["svm"]["outs"].append(complete["stages"]["svm"]["outs"].pop(0))
    assert read_yaml(file) == complete
    assert file.read_text().startswith("# kept")
