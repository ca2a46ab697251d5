"""Our own runs, for `rcnn evaluate`: a workspace, one of its revisions, or a study's points."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import BaseModel

from ..cache.files import FileDigests
from ..pipeline.datasets.dataset import Dataset, Metric
from ..pipeline.datasets.source import Source
from ..pipeline.errors import RcnnError, listed
from ..pipeline.results.matching import ResultReader, Results
from ..stages.engine.manifests import Document, Manifest, Relative, manifest_path
from ..stages.results.reading import stored_detections
from ..stages.results.records import ProposalScores
from .workspaces import open_workspace

POINTS = "points.json"  # in a study's folder


class _StageCost(BaseModel):
    fingerprint: str
    seconds: float
    bytes: int


class _Details(Document):
    """A workspace's results/details.json."""

    split: str
    images: list[str]
    pictures: Sequence[str | None] = ()  # their digests, which the first release did not record
    classes: list[str]
    metric: Metric | None = None
    dataset_notes: Sequence[str] = ()
    notes: Sequence[str] = ()
    map_no_regression: float | None
    proposals: ProposalScores | None
    mining: Sequence[list[float]] = ()
    finetune: Sequence[list[float | None]] = ()
    training: Sequence[list[float]] = ()
    stages: dict[str, _StageCost]
    params: dict[str, dict[str, Any]]
    versions: dict[str, str]


class _Point(_Details):
    boxes: Relative  # their name in the store


class _Points(Document):
    points: dict[str, _Point]


@dataclass(frozen=True)
class OwnRun:
    workspace: Path
    details: dict[str, Any]
    results: Callable[[ResultReader, Dataset], Results]

    @property
    def metric(self) -> Metric | None:
        asked = self.details["params"]["evaluate"]["metric"]
        return self.details["metric"] or (None if asked == "auto" else asked)

    @property
    def match_iou(self) -> float:
        return self.details["params"]["evaluate"]["match_iou"]

    def data_path(self) -> Path:
        """Where its data lay, or else where the workspace's lies now."""
        then = self.workspace / Path(self.details["params"]["data"]["path"]).expanduser()
        return then if then.exists() else open_workspace(self.workspace).run.data_path

    def read(self, reader: ResultReader, source: Source, dataset: Dataset) -> Results:
        """It must have been run on all the pictures that are scored."""
        own = dict(zip_longest(self.details["images"], self.details["pictures"]))
        if absent := [each.id for each in dataset.test if each.id not in own]:
            raise RcnnError(
                f"it was run on other images than those scored here, and not on {listed(absent, 3)}"
            )
        digests = FileDigests(self.workspace / "artifacts" / ".digests.json")
        pictured = [each for each in dataset.test if each.file and own[each.id]]
        if others := [s.id for s in pictured if digests(source.folder / s.file) != own[s.id]]:
            raise RcnnError(f"it was run on other pictures of the same names: {listed(others, 3)}")
        return self.results(reader, dataset)


def own_runs(path: Path, name: str) -> dict[str, OwnRun]:
    """By name. After an @, `path` may name a workspace's revision, or a study's point."""
    text, folder, part = str(path), path, None
    for place in (index for index, letter in enumerate(text) if letter == "@"):
        if not folder.exists():
            folder, part = Path(text[:place]), text[place + 1 :]
    if (folder / "params.yaml").is_file():
        return {name: _revision(folder, part) if part else _workspace(folder)}
    if not (folder / "manifest.json").is_file():
        raise RcnnError(f"{path} does not exist")
    if not (study := _Points.read(folder / POINTS)):
        raise RcnnError(f"{folder} lists no points: run its study again, which finds the work done")
    if part and part not in study.points:
        raise RcnnError(f"{folder} has no point {part}, only {listed(list(study.points))}")
    workspace = folder.resolve().parents[1]
    points = (
        {name: study.points[part]}
        if part
        else {f"{name}@{k}": study.points[k] for k in study.points}
    )
    return {label: _point(workspace, point) for label, point in points.items()}


def _workspace(folder: Path) -> OwnRun:
    details = _Details.read(folder / "results" / "details.json")
    detected = Manifest.read(folder / manifest_path("detect"))
    scored = details and details.stages.get("detect")
    if not details or not scored or (detected and detected.fingerprint != scored.fingerprint):
        raise RcnnError(f"{folder} has no finished results: run `rcnn run` there")

    def results(reader: ResultReader, _: Dataset) -> Results:
        digests = FileDigests(folder / "artifacts" / ".digests.json")
        written = detected.outputs.items() if detected else ()
        files = {name: was for name, was in written if name.startswith("detections/")}
        if edited := [name for name in files if digests(folder / "results" / name) != files[name]]:
            raise RcnnError(f"{listed(edited, 3)}: changed or missing since `rcnn run` wrote it")
        found = reader.read(folder / "results" / "detections", is_ours=True)
        if _is_stale(folder):
            found.notes.append("is out of date: these are the results of its last run.")
        return found

    return OwnRun(folder.resolve(), details.model_dump(), results)


def _is_stale(folder: Path) -> bool:
    try:
        workspace = open_workspace(folder)
        manifest = workspace.manifest("detect")
        return not manifest or manifest.fingerprint != workspace.run.key("detect")
    except RcnnError:  # It came from another machine, without its data.
        return False


def _point(workspace: Path, point: _Point) -> OwnRun:
    def results(_: ResultReader, dataset: Dataset) -> Results:
        found = stored_detections(open_workspace(workspace).store.load(point.boxes))
        scored = {sample.id: place for place, sample in enumerate(dataset.test)}
        places = np.array([scored.get(id, -1) for id in point.images], np.int32)
        found = replace(found, images=places[found.images])
        return Results(found[found.images >= 0], point.classes, [])

    return OwnRun(workspace, point.model_dump(), results)


def _revision(folder: Path, revision: str) -> OwnRun:
    """A git revision, or the name of a DVC experiment."""
    with _fetched(folder, revision, "details.json") as file:
        details = _Details.read(file)
    if not details:
        raise RcnnError(f"{folder} has no finished results at {revision}")

    def results(reader: ResultReader, _: Dataset) -> Results:
        with _fetched(folder, revision, "detections") as files:
            return reader.read(files, is_ours=True)

    return OwnRun(folder.resolve(), details.model_dump(), results)


@contextmanager
def _fetched(folder: Path, revision: str, name: str) -> Iterator[Path]:
    def call(*command: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True)

    root, _, prefix = call("git", "rev-parse", "--show-toplevel", "--show-prefix").stdout.partition(
        "\n"
    )
    commit = call("git", "rev-parse", "--verify", "--quiet", "--end-of-options", revision).stdout
    with TemporaryDirectory() as scratch:
        wanted, place = f"{prefix.strip()}results/{name}", Path(scratch, name)
        options = f"--rev={commit.strip() or revision}", f"--out={place}"
        if (
            done := call(sys.executable, "-m", "dvc", "get", *options, root or ".", wanted)
        ).returncode:
            raise RcnnError(
                f"DVC has no results/{name} of {revision} in {folder}. It keeps those of "
                f"`dvc repro` and `dvc exp run`. It says: {' '.join(done.stderr.split())}"
            )
        yield place
