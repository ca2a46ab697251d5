"""Making new workspaces that DVC can reproduce at once."""

import logging
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cache.atomic import write_atomically
from ..pipeline.datasets.files import dataset_folder
from ..pipeline.errors import RcnnError
from ..stages.dvc_file import write_dvc_file
from ..stages.graph import STAGES
from ..stages.params import Params
from ..stages.params_file import read_params, yaml_text
from ..stages.workspace import Workspace
from .presets import preset
from .provenance import DEMO_IMAGES
from .workspaces import SCENES, open_workspace, provide_scenes

DEMO = {"data.path": SCENES, "proposals.max_boxes": 100}
_PARAMS_HEADER = "# Every key is described in classic-rcnn's docs/parameters.md.\n"
# Metrics and plots are small, and go to git. DVC keeps the rest, or rcnn's store does.
IGNORED = (
    "/artifacts/",
    "/results/*",
    "!/results/metrics.json",
    "!/results/plots/",
    "/studies/",
    "/dvc_plots/",
    "/data/VOC*",
    f"/{SCENES}",
)

log = logging.getLogger(__name__)


def init_workspace(
    folder: Path, preset_name: str = "paper", changes: Mapping[str, Any] | None = None
) -> Workspace:
    """Paths among `changes` are taken as typed in a shell: relative to the current folder."""
    folder = folder.resolve()
    changes = _anchored(changes or {}, folder)
    params = preset(preset_name, changes)
    if "data.path" in changes and folder.is_relative_to(dataset_folder(folder / params.data.path)):
        raise RcnnError(f"{folder} lies inside the dataset; make the workspace beside it")
    _refuse_to_overwrite(folder)
    if "data.path" not in changes:
        # By its whole path, so that DVC's experiments in temporary folders find it too.
        params = params.changed({"data.path": (folder / params.data.path).as_posix()})
        _download_voc(Path(params.data.path).parents[1])
    return _create(folder, params, {})


def demo_workspace(
    folder: Path, images: int = DEMO_IMAGES, changes: Mapping[str, Any] | None = None
) -> Workspace:
    """A workspace on drawn scenes. One that is the demo's already is kept as it is."""
    folder = folder.resolve()
    file = folder / "params.yaml"
    if changes or not file.exists() or read_params(file).data.path != SCENES:
        _refuse_to_overwrite(folder, SCENES)
        params = preset("quick", DEMO | _anchored(changes or {}, folder))
        _create(folder, params, scenes_stage(images))
    provide_scenes(folder, images)
    return open_workspace(folder)


def scenes_stage(images: int) -> dict[str, Any]:
    return {SCENES: {"cmd": f"rcnn scenes {SCENES} --images {images}", "outs": [SCENES]}}


def _anchored(changes: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    anchored = dict(changes)
    for key in (key for stage in STAGES for key in stage.files if changes.get(key)):
        path = Path(changes[key]).expanduser().resolve()
        if not path.exists():
            raise RcnnError(f"{key}: {changes[key]} does not exist")
        anchored[key] = (
            path.relative_to(folder) if path.is_relative_to(folder) else path
        ).as_posix()
    return anchored


def _refuse_to_overwrite(folder: Path, *also: str) -> None:
    for name in ("params.yaml", "dvc.yaml", "results", *also):
        if (folder / name).exists():
            raise RcnnError(f"{folder / name} exists already: choose another folder, or remove it")


def _download_voc(root: Path) -> None:
    from torchvision.datasets import VOCDetection

    try:
        for split in ("trainval", "test"):
            VOCDetection(str(root), "2007", split, download=True)
    except (OSError, RuntimeError) as error:
        raise RcnnError(f"could not download VOC 2007 ({error}); name a copy with --data") from None


def _create(folder: Path, params: Params, extra_stages: dict[str, Any]) -> Workspace:
    write_atomically(folder / "params.yaml", _PARAMS_HEADER + yaml_text(params.model_dump()))
    workspace = open_workspace(folder)
    write_dvc_file(workspace, extra_stages)
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write("\n" * (file.tell() > 0) + "\n".join(IGNORED) + "\n")

    # These two files are all that `dvc init` needs to make, so DVC need not be installed yet.
    has_git = shutil.which("git") is not None
    if not (folder / ".dvc").exists():
        write_atomically(
            folder / ".dvc" / "config", "" if has_git else "[core]\n    no_scm = True\n"
        )
        write_atomically(folder / ".dvc" / ".gitignore", "/config.local\n/tmp\n/cache\n")
    if has_git:
        _put_under_git(folder)
    return workspace


def _put_under_git(folder: Path) -> None:
    """DVC's experiments need a commit. A repository that is there already is the user's to fill."""

    def git(*arguments: str) -> int:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode

    if git("check-ignore", "dvc.yaml") == 1:  # 0 is ignored by a repository; 128 is none at all.
        return
    git("init")
    git("add", "params.yaml", "dvc.yaml", ".gitignore", ".dvc")
    author = ("-c", "user.name=classic-rcnn", "-c", "user.email=classic-rcnn@invalid")
    if git(*author, "commit", "--no-gpg-sign", "-m", "Start a classic-rcnn workspace"):
        log.warning("Could not make a first git commit in %s, which `dvc exp` needs.", folder)
