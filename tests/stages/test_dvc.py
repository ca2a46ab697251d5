import json
import re
import subprocess
from pathlib import Path

import pytest
import rcnn.stages
from rcnn.experiments.creation import DEMO, DEMO_IMAGES, scenes_stage
from rcnn.experiments.presets import preset
from rcnn.experiments.workspaces import open_workspace, run_workspace
from rcnn.stages.dvc_file import dvc_content
from rcnn.stages.params_file import read_yaml
from support import outcome, set_params

CHECKOUT = Path(__file__).parents[2]


def call(folder, command):
    done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def ran(printed):
    return re.findall(r"Running stage '(\w+)'", printed)


def test_the_checkouts_own_workspace_is_current():
    if Path(rcnn.stages.__file__).parents[1] != CHECKOUT:
        pytest.skip("the package is not installed from this checkout")
    workspace = open_workspace(CHECKOUT)
    assert workspace.run.params == preset("quick", DEMO)
    expected = dvc_content(workspace, scenes_stage(DEMO_IMAGES))
    assert read_yaml(CHECKOUT / "dvc.yaml") == expected, "run `rcnn run prepare` to refresh it"


def test_repro_experiments_metrics_and_plots(fresh, finished):
    folder = fresh()
    assert len(ran(call(folder, "dvc repro"))) == 9
    assert outcome(folder) == outcome(finished)
    assert ran(call(folder, "dvc repro")) == []
    shards = sorted(folder.glob("artifacts/features/*/*.h5"))
    cached = [file for file in folder.glob(".dvc/cache/files/*/*/*") if file.is_file()]
    assert not any(file.read_bytes().startswith(b"classic-rcnn format") for file in cached)
    call(folder, "git config user.name test")
    call(folder, "git config user.email test@invalid")
    call(folder, "git add -A")
    call(folder, "git commit -m baseline")

    set_params(folder, {"svm.negative_iou": 0.1})
    assert ran(call(folder, "dvc repro")) == ["svm", "detect", "evaluate", "report"]
    assert "map_no_regression" in call(folder, "dvc metrics diff")
    assert "warning" not in call(folder, "dvc plots show").lower()
    assert "Mean precision against recall" in (folder / "dvc_plots/index.html").read_text()

    printed = call(folder, "dvc exp run --temp -S svm.negative_iou=0.5 -n loose evaluate")
    assert re.findall(r"(\w+): done", printed) == ["svm", "detect", "evaluate"]
    assert sorted(folder.glob("artifacts/features/*/*.h5")) == shards
    [experiment] = json.loads(call(folder, "dvc exp show --json"))[1]["experiments"]
    data = experiment["revs"][0]["data"]
    assert data["params"]["params.yaml"]["data"]["svm"]["negative_iou"] == 0.5
    assert data["metrics"]["results/metrics.json"]["data"]["map"] > 0


def test_dvc_yaml_follows_the_parameters_and_keeps_the_users_stages(copied, tiny):
    file = copied / "dvc.yaml"
    file.write_text(
        file.read_text().replace("stages:\n", "stages:\n  mine: # kept\n    cmd: echo\n")
    )
    (copied / "w.safetensors").write_bytes(Path(tiny["backbone.weights"]).read_bytes())
    set_params(copied, {"backbone.weights": "w.safetensors"})
    run_workspace(open_workspace(copied), "prepare")
    assert read_yaml(file)["stages"]["finetune"]["deps"][0] == "w.safetensors"
    assert "mine: # kept" in file.read_text()
