"""Workspaces here use a tiny network with random weights: they test plumbing, never accuracy."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from hypothesis import HealthCheck, settings
from rcnn.cli.main import main
from rcnn.experiments.creation import init_workspace
from rcnn.experiments.scenes import draw_scenes
from rcnn.experiments.workspaces import open_workspace
from rcnn.pipeline.features.warped import WarpedFeatures
from safetensors.torch import save_file

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

for name in ("RCNN_STORE", "RCNN_WORKERS", "RCNN_SCHEDULER"):
    os.environ.pop(name, None)
os.environ |= {
    "RCNN_DEVICE": "cpu",
    "HF_HUB_OFFLINE": "1",
    "DVC_NO_ANALYTICS": "1",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RCNN_TEST_DATA"):
        pytest.skip("RCNN_TEST_DATA is not set")
    return Path(os.environ["RCNN_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The settings of a workspace that runs in seconds."""
    folder = tmp_path_factory.mktemp("tiny")
    draw_scenes(folder / "scenes", 20)
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    save_file(network.state_dict(), folder / "weights.safetensors")
    return {
        "data.path": str(folder / "scenes"),
        "backbone.name": "test_resnet",
        "backbone.weights": str(folder / "weights.safetensors"),
        "backbone.precision": "float32",
        "warp.size": 64,
        "warp.context": 4,
        "proposals.max_boxes": 40,
        "proposals.keep": "first",
        "proposals.working_size": 160,
        "proposals.min_side": 10,
        "finetune.iterations": 0,
        "finetune.scope": "network",
        "finetune.width": None,
        "finetune.freeze_batch_norm": False,
        "finetune.batch_size": 16,
        "svm.c": 0.1,
    }


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """A workspace after a whole run. Tests must leave it as it is."""
    workspace = init_workspace(tmp_path_factory.mktemp("finished") / "workspace", "quick", tiny)
    workspace.update()
    return workspace.folder


@pytest.fixture
def copied(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "copied"))


@pytest.fixture
def fresh(tiny, tmp_path):
    def make(changes=None, name="fresh", preset="quick"):
        return init_workspace(tmp_path / name, preset, tiny | (changes or {})).folder

    return make


@pytest.fixture
def update():
    """Runs a workspace anew, as a new process would, and gives the stages that had work."""
    return lambda folder, target="evaluate": open_workspace(folder).update(target)


@pytest.fixture
def network_regions(monkeypatch):
    """The number of regions of each image that the network is given."""
    counts, stream = [], WarpedFeatures.stream

    def counted(self, images, boxes):
        counts.extend(map(len, boxes))
        return stream(self, images, boxes)

    monkeypatch.setattr(WarpedFeatures, "stream", counted)
    return counts


@pytest.fixture
def rcnn(monkeypatch, capsys):
    """The command, in this process."""

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rcnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=printed.out, err=printed.err)

    return call
