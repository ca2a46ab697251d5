"""dvc.yaml, generated from the stages' declaration."""

from pathlib import Path
from typing import Any

from ..cache.atomic import write_atomically
from .graph import Stage
from .params_file import read_yaml, yaml_text
from .workspace import Workspace, manifest_path

_HEADER = "# rcnn keeps its own stages here up to date, and leaves alone the ones that you add.\n"


def dvc_content(workspace: Workspace, extra_stages: dict[str, Any]) -> dict[str, Any]:
    stages = workspace.run.stages.values()
    return {
        "stages": extra_stages | {stage.name: _entry(workspace, stage) for stage in stages},
        "plots": [
            {f"results/{name}": view} for stage in stages for name, view in stage.plots.items()
        ],
    }


def write_dvc_file(workspace: Workspace, extra_stages: dict[str, Any]) -> None:
    content = dvc_content(workspace, extra_stages)
    write_atomically(workspace.folder / "dvc.yaml", _HEADER + yaml_text(content))


def refresh_dvc_file(workspace: Workspace) -> None:
    """Follow the code when it moves or gains a file, and parameters that come to name a file."""
    path = workspace.folder / "dvc.yaml"
    if workspace.is_copy or not path.exists():
        return
    ours = dvc_content(workspace, {})["stages"]
    present = (read_yaml(path) or {}).get("stages", {})
    if any(present.get(name) != entry for name, entry in ours.items()):
        content = read_yaml(path, keep_layout=True) or {}
        content.setdefault("stages", {}).update(ours)
        write_atomically(path, yaml_text(content))


def _entry(workspace: Workspace, stage: Stage) -> dict[str, Any]:
    def near(path: Path) -> str:
        inside = path.is_relative_to(workspace.folder)
        text = (path.relative_to(workspace.folder) if inside else path).as_posix()
        return text.replace("${", "\\${")

    # DVC cannot look up a path that may be null, so only the dataset's is left for it to look up.
    files = [
        "${data.path}" if key == "data.path" else near(path)
        for key in stage.files
        if (path := workspace.run.path(key))
    ]
    if "data.path" in stage.files and workspace.run.data_path.is_file():
        files.append(near(workspace.run.image_folder))  # A COCO file's images lie around it.
    manifests = [manifest_path(name).as_posix() for name in stage.needs]
    entry = {
        "cmd": f"rcnn run {stage.name}",
        "deps": [*files, *manifests, *sorted(map(near, stage.code()))],
        "params": list(stage.params),
        "outs": [
            manifest_path(stage.name).as_posix(),
            *(f"results/{name}" for name in stage.outputs),
            *({f"results/{name}": {"cache": False}} for name in stage.plots),
        ],
        "metrics": [{f"results/{name}": {"cache": False}} for name in stage.metrics],
    }
    return {key: value for key, value in entry.items() if value}
