"""dvc.yaml, generated from the graph, and the digests through which DVC sees data and code.

DVC gets no path of the installation or the dataset. A first stage, which always runs, writes a
digest of each stage's own code, parameters and files. A stage depends on its own digest and on
those of the stages that it rests on. It is put after them by markers that never change, because
`dvc exp show` gives a wide column to every dependency that does.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from ...cache.atomic import write_atomically
from ...pipeline.errors import RcnnError
from ...pipeline.sources import PARTS
from ..graph import Stage
from ..params import KEYS, Params
from .ignoring import ignore_outputs
from .manifests import manifest_path
from .params_file import read_yaml, yaml_text
from .publishing import CARRIED
from .run import Run
from .workspace import Workspace

_HEADER = "# rcnn keeps its own stages here up to date, and leaves alone whatever you add.\n"
DIGESTS = "artifacts/digests"

Entry = dict[str, Any]


def write_digests(workspace: Workspace, stages: Iterable[str]) -> None:
    run = workspace.run
    for stage in stages:
        own = run.causes(stage) | {"publisher": run.publisher(stage).digest}
        del own["stages"]
        for name, text in ((_digests(stage), json.dumps(own, indent=1)), (_marker(stage), stage)):
            path = workspace.folder / name
            if not path.is_file() or path.read_bytes() != text.encode():
                write_atomically(path, text)
    run.digests.save()


def dvc_content(workspace: Workspace, extra_stages: dict[str, Entry]) -> dict[str, Any]:
    return {"stages": extra_stages | _entries(workspace, extra_stages), "plots": _plots(workspace)}


def write_dvc_file(workspace: Workspace, extra_stages: dict[str, Entry]) -> None:
    content = dvc_content(workspace, extra_stages)
    write_atomically(workspace.folder / "dvc.yaml", _HEADER + yaml_text(content))


def refresh_dvc_file(workspace: Workspace) -> None:
    """Add what our stages lack. Whatever else the file holds is the user's, and stays."""
    path = workspace.folder / "dvc.yaml"
    if workspace.is_copy or not path.exists():
        return
    try:
        if not _merge(workspace, read_yaml(path) or {}):  # The plain reader is the faster.
            return
        _merge(workspace, content := read_yaml(path, keep_layout=True) or {})
    except (AttributeError, TypeError, StopIteration):
        raise RcnnError(f"{path} is not a DVC pipeline: mend it, or restore it from git") from None
    ignore_outputs(workspace)
    write_atomically(path, yaml_text(content))


def _merge(workspace: Workspace, content: dict[str, Any]) -> bool:
    """Whether `content` had to change."""
    before = repr(content)
    stages = content["stages"] = content.get("stages") or {}
    _drop_other_methods(workspace, content)
    for name, ours in _entries(workspace, stages).items():
        entry = stages[name] = stages.get(name) or {}
        _drop_format_1(workspace, entry)
        for key, value in ours.items():
            if isinstance(value, list):
                items = entry[key] = entry.get(key) or []
                present = set(map(_name, items))
                items += [item for item in value if _name(item) not in present]
            else:
                entry.setdefault(key, value)
    return repr(content) != before


def _drop_other_methods(workspace: Workspace, content: dict[str, Any]) -> None:
    """After `method.name` has changed: its stages, their plots, and what refers to them."""
    run, stages = workspace.run, content["stages"]
    gone = [
        name for name in run.other_stages if stages.get(name, {}).get("cmd") == f"rcnn run {name}"
    ]
    for name in gone:
        del stages[name]
    links = {link for name in gone for link in (_marker(name), _digests(name))}
    plots = {f"results/{plot}" for name in gone for plot in run.other_stages[name].plots}
    unread = {key for key in (*KEYS, *Params.model_fields) if not run.params.flat(key)}
    for entry in (stages[name] for name in ("digests", *run.stages) if stages.get(name)):
        for key, stale in (("deps", links), ("outs", links), ("params", unread)):
            if items := entry.get(key):
                items[:] = [item for item in items if _name(item) not in stale]
    if gone:
        views = [view for view in content.get("plots") or () if _name(view) not in plots]
        present = set(map(_name, views))
        content["plots"] = views + [v for v in _plots(workspace) if _name(v) not in present]


def _drop_format_1(workspace: Workspace, entry: Entry) -> None:
    """Its stages listed the data and their source files, and let DVC delete their outputs."""
    deps = entry.get("deps") or []
    if not (marks := [dep for dep in deps if PurePosixPath(dep).match("stages/run.py")]):
        return
    run, root = workspace.run, PurePosixPath(marks[0]).parents[1]
    files = [run.path(key) for stage in run.stages.values() for key in stage.files]
    manifests = (workspace.folder / manifest_path(stage) for stage in run.stages)
    inputs = {*files, *manifests, run.image_folder}
    deps[:] = [
        dep
        for dep in deps
        if dep != "${data.path}"
        and workspace.folder / dep.replace("\\${", "${") not in inputs
        and not any(PurePosixPath(dep).is_relative_to(root / part) for part in PARTS)
    ]
    written = {_name(out) for stage in run.stages.values() for out in _entry(run, stage)["outs"]}
    for key in entry.keys() & {"outs", "metrics"}:
        entry[key][:] = [o for o in entry[key] if _name(o) not in (*written, "results/splits")]


def _plots(workspace: Workspace) -> list[Entry]:
    stages = workspace.run.stages.values()
    return [{f"results/{name}": view} for stage in stages for name, view in stage.plots.items()]


def _digests(stage: str) -> str:
    return f"{DIGESTS}/{stage}.json"


def _marker(stage: str) -> str:
    return f"{DIGESTS}/{stage}.ran"


def _entries(workspace: Workspace, present: dict[str, Entry]) -> dict[str, Entry]:
    digests = {
        "cmd": "rcnn digests",
        "always_changed": True,
        "deps": list(_made_by_others(workspace, present)),
        "outs": [_out(_digests(stage)) for stage in workspace.run.stages],
    }
    entries = {"digests": digests} | {
        n: _entry(workspace.run, s) for n, s in workspace.run.stages.items()
    }
    return {name: {k: v for k, v in entry.items() if v} for name, entry in entries.items()}


def _made_by_others(workspace: Workspace, present: dict[str, Entry]) -> Iterator[str]:
    """The outputs of other stages that we read, so that DVC runs those stages first."""
    run = workspace.run
    inputs = [path for s in run.stages.values() for key in s.files if (path := run.path(key))]
    for name, entry in present.items():
        if name not in ("digests", *run.stages):
            for out in map(_name, entry.get("outs") or ()):
                made = workspace.folder / out
                if any(made.is_relative_to(path) or path.is_relative_to(made) for path in inputs):
                    yield out


def _entry(run: Run, stage: Stage) -> Entry:
    def results(names: Iterable[str], **options: bool) -> list[Entry]:
        return [_out(f"results/{name}", **options) for name in names]

    digests = [_digests(each.name) for each in run.ancestry(stage.name)]
    return {
        "cmd": f"rcnn run {stage.name}",
        "deps": [*map(_marker, stage.needs), *digests],
        "params": list(stage.params),
        "outs": [
            _out(_marker(stage.name)),
            _out(manifest_path(stage.name).as_posix()),
            _out((CARRIED / stage.name).as_posix()),
            *results(stage.outputs),
            *results((*stage.small_outputs, *stage.plots), cache=False),
        ],
        "metrics": results(stage.metrics, cache=False),
    }


def _out(path: str, **options: bool) -> Entry:
    """Without `persist`, DVC deletes it before the stage runs, with any user's file in it."""
    return {path: {**options, "persist": True}}


def _name(item: str | Entry) -> str:
    """An item of a stage's lists is a name, or a name with options."""
    return item if isinstance(item, str) else next(iter(item))
