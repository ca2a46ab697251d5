"""Making new workspaces that DVC can reproduce at once."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..cache.atomic import write_atomically
from ..pipeline.datasets.files import dataset_folder
from ..pipeline.errors import RcnnError
from ..stages.engine.dvc_file import DIGESTS, write_dvc_file
from ..stages.engine.ignoring import ignore_outputs
from ..stages.engine.manifests import manifest_path
from ..stages.engine.params_file import read_params, yaml_text
from ..stages.engine.plugins import checked_plugins
from ..stages.engine.publishing import CARRIED
from ..stages.engine.workspace import Workspace
from ..stages.graph import EVERY_STAGE
from ..stages.machine import Track, untracked
from ..stages.params import Params
from .presets import preset
from .provenance import DEMO_IMAGES
from .repository import set_up_dvc
from .workspaces import SCENES, graph, open_workspace, provide_scenes

# Drawn shapes need no fine-tuning, which would double the time.
DEMO = {"data.path": SCENES, "proposals.max_boxes": 100, "finetune.iterations": 0}
_PARAMS_HEADER = "# Every key is described in classic-rcnn's docs/parameters.md.\n"


def init_workspace(
    folder: Path,
    preset_name: str = "paper",
    changes: Mapping[str, Any] | None = None,
    track: Track = untracked,
) -> Workspace:
    """Paths among `changes` are taken as typed in a shell: relative to the current folder."""
    folder = folder.resolve()
    changes = _anchored(changes or {}, folder)
    params = preset(preset_name, changes)
    if "data.path" in changes and folder.is_relative_to(dataset_folder(folder / params.data.path)):
        raise RcnnError(f"{folder} lies inside the dataset; make the workspace beside it")
    params = _checked(folder, params, changes)
    if "data.path" in changes:
        return _create(folder, params, {}, [])
    from .voc_download import provide_voc  # Its libraries are slow to import.

    provide_voc((folder / params.data.path).parents[1], track)
    return _create(folder, params, {}, ["/data/VOCdevkit/", "/data/VOC*.tar*"])


def demo_workspace(
    folder: Path, images: int = DEMO_IMAGES, changes: Mapping[str, Any] | None = None
) -> Workspace:
    """A workspace on drawn scenes. One that is the demo's already is kept as it is."""
    folder = folder.resolve()
    file = folder / "params.yaml"
    if changes or not file.exists() or read_params(file).data.path != SCENES:
        changes = DEMO | _anchored(changes or {}, folder)
        params = _checked(folder, preset("quick", changes), changes, SCENES)
        _create(folder, params, scenes_stage(images), [f"/{SCENES}"])
    provide_scenes(folder, images)
    return open_workspace(folder)


def scenes_stage(images: int) -> dict[str, Any]:
    return {SCENES: {"cmd": f"rcnn scenes {SCENES} --images {images}", "outs": [SCENES]}}


def _anchored(changes: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    anchored = dict(changes)
    for key in (key for stage in graph(Params()) for key in stage.files if changes.get(key)):
        # A link inside the workspace stays a link: a colleague points it at another copy.
        path = Path(os.path.abspath(Path(changes[key]).expanduser()))  # noqa: PTH100
        path = path if path.is_relative_to(folder) else path.resolve()
        if not path.exists():
            raise RcnnError(f"{key}: {changes[key]} does not exist")
        anchored[key] = (
            path.relative_to(folder) if path.is_relative_to(folder) else path
        ).as_posix()
    return anchored


def _checked(folder: Path, params: Params, changes: Mapping[str, Any], *also: str) -> Params:
    """Refuse, before anything is written, a name that is wrong or a file that is in the way."""
    manifests = map(manifest_path, {*EVERY_STAGE, *(stage.name for stage in graph(params))})
    ours = "params.yaml", "dvc.yaml", "results", CARRIED, DIGESTS, *manifests, *also
    for path in (folder / name for name in ours):
        if path.exists():
            raise RcnnError(f"{path} exists already: choose another folder, or remove it")
    params = checked_plugins(params, (folder,))
    if "backbone.name" in changes:
        from ..pipeline.features.backbones.catalogue import create_backbone

        chosen, has_maps = params.backbone, "maps.size" in params.keys
        create_backbone(chosen.name, params.warp.size, chosen.options, any_size=has_maps)
    return params


def _create(
    folder: Path, params: Params, extra_stages: dict[str, Any], ignored: list[str]
) -> Workspace:
    ours = "params.yaml", "dvc.yaml", ".gitignore", ".dvcignore"
    new = [name for name in ours if not (folder / name).exists()]
    write_atomically(folder / "params.yaml", _PARAMS_HEADER + yaml_text(params.as_written()))
    workspace = open_workspace(folder)
    write_dvc_file(workspace, extra_stages)
    ignore_outputs(workspace, ignored)
    set_up_dvc(folder, new)
    return workspace
