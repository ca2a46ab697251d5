"""Telling git and DVC which files are ours, by name, so that a user's own stay in sight."""

from collections.abc import Iterable
from pathlib import Path

from ...cache.fingerprint import LENGTH
from .manifests import manifest_path
from .publishing import CARRIED, DEVKIT_FILES
from .workspace import LOCK, Workspace

_KEY = "?" * LENGTH
_OURS = (
    f"/{LOCK.as_posix()}",
    "/artifacts/.digests.json",
    f"/artifacts/*/*/{_KEY}.h5",
    f"/{CARRIED.as_posix()}/*",
    "/artifacts/digests/*.json",
    "/artifacts/digests/*.ran",
    "/artifacts/users/owner.json",
    f"/artifacts/users/{_KEY}.json",
    f".{'?' * 32}.partial",
    "/results/outdated/",
    "/studies/*-??????/manifest.json",
    "/studies/*-??????/points.json",
    "/studies/*-??????/report.html",
    "/studies/*-??????/results.*",
    "/studies/*-??????/charts/",
    "/studies/units-??????/*-*-*.jpg",
    "/dvc_plots/",
    "__pycache__/",
)
# DVC must track this folder whole, as its files are named for the classes.
_NOT_FOR_DVC = ("/results/detections/*", f"!/results/detections/{DEVKIT_FILES}")


def ignore_outputs(workspace: Workspace, also: Iterable[str] = ()) -> None:
    """Metrics and plots are small, and go to git. DVC keeps the rest, or the store does."""
    stages = workspace.run.stages.values()
    patterns = [
        *_OURS,
        *(f"/{manifest_path(stage.name).as_posix()}" for stage in stages),
        *(f"/results/{name}" for stage in stages for name in stage.outputs),
        *(f"!/results/{name}" for stage in stages for name in stage.metrics),
        *also,
    ]
    _add_lines(workspace.folder / ".gitignore", patterns)
    _add_lines(workspace.folder / ".dvcignore", _NOT_FOR_DVC)


def _add_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("a+b") as file:
        file.seek(0)
        present = file.read().splitlines()
        if new := [line.encode() for line in lines if line.encode() not in present]:
            file.write(b"\n" * bool(present) + b"\n".join(new) + b"\n")
