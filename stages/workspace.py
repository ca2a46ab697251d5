"""A workspace: parameters, the results of the latest run, and a manifest for each stage."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ..cache.atomic import PARTIAL, write_atomically
from ..cache.fingerprint import FileDigests, fingerprint
from ..cache.lock import locked
from ..cache.store import FORMAT, Store
from ..pipeline.errors import RcnnError, listed, refuse_newer
from .building import build
from .graph import Stage
from .machine import Machine
from .params_file import read_params
from .run import Run

LOCK = Path("artifacts", ".lock")


def read_manifest(path: Path) -> dict[str, Any]:
    """A JSON file of ours. One that is missing or damaged says nothing, and is written again."""
    try:
        manifest = json.loads(path.read_bytes())
        refuse_newer(path, manifest["format"], FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return manifest


def manifest_path(stage: str) -> Path:
    return Path("artifacts", f"{stage}.json")


class Workspace:
    def __init__(self, folder: Path, stages: Iterable[Stage], machine: Machine) -> None:
        self.folder = folder.resolve()
        self.results, self.studies = self.folder / "results", self.folder / "studies"
        params = read_params(self.folder / "params.yaml")
        # DVC runs a queued experiment in a temporary copy, which should not start from nothing.
        origin = Path(os.environ.get("DVC_ROOT", self.folder)).resolve()
        self.is_copy = self.folder.is_relative_to(origin / ".dvc")
        home = origin if self.is_copy else self.folder
        self.store = Store(home / Path(os.environ.get("RCNN_STORE") or "artifacts").expanduser())
        digests = FileDigests(home / "artifacts" / ".digests.json")
        by_name = {stage.name: stage for stage in stages}
        self.run = Run(params, self.folder, self.store, by_name, digests, machine)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Join any cluster, keep other commands out, and tell the store what we use."""
        with self.run.machine.cluster or nullcontext(), locked(self.folder / LOCK):
            for leftover in self.results.rglob(PARTIAL):
                leftover.unlink()
            self._claim()
            try:
                yield
            finally:
                self._claim()

    def update(self, target: str | None = None) -> list[str]:
        """Bring every stage up to `target` up to date. Returns the stages that had work."""
        names = list(self.run.stages)
        if target not in (*names, None):
            raise RcnnError(f"{target} is not a stage; they are {listed(names, len(names))}")
        with self.exclusive():
            return build([self.run], target or names[-1], after=self._publish)

    def manifest(self, stage: str) -> dict[str, Any]:
        return read_manifest(self.folder / manifest_path(stage))

    def staleness(self, stage: str) -> str | None:
        """Why a stage is out of date, or None."""
        run, manifest = self.run, self.manifest(stage)
        if not manifest:
            return "not run yet"
        if manifest["fingerprint"] != run.key(stage):
            return "; ".join(_differences(manifest["causes"], run.causes(stage)))
        if not run.is_built(stage):
            return "files are missing from the store"
        outputs = manifest["outputs"].items()
        if changed := [name for name, was in outputs if run.digests(self.results / name) != was]:
            return f"changed or missing in results/: {listed(changed, 3)}"
        return None

    def in_use(self) -> set[str]:
        """What the results and studies rest on, and what the parameters are heading for."""
        manifests = [*map(self.manifest, self.run.stages)]
        manifests += map(read_manifest, self.studies.glob("*/manifest.json"))
        names = {name for manifest in manifests for name in manifest.get("artefacts", ())}
        with suppress(RcnnError):  # With their data gone, the parameters lead nowhere.
            for stage in self.run.stages:
                names |= {self.run.name(stage), self.run.plan_name(stage)}
        return names

    @property
    def claim_path(self) -> Path:
        is_owner = self.store.root.resolve() == self.folder / "artifacts"
        name = "owner" if is_owner else fingerprint(str(self.folder))
        return self.store.root / "users" / f"{name}.json"

    def _claim(self) -> None:
        claim = {
            "format": FORMAT,
            "workspace": str(self.folder),
            "artefacts": sorted(self.in_use()),
        }
        if not self.is_copy and claim != read_manifest(self.claim_path):
            write_atomically(self.claim_path, json.dumps(claim))

    def _publish(self, stage: Stage) -> None:
        run = self.run
        if self.staleness(stage.name) is None:
            return
        has_files = stage.outputs or stage.metrics or stage.plots
        files = stage.module.publish(run) if has_files else {}
        for name, content in files.items():
            write_atomically(self.results / name, content)
        # A folder of ours must not keep the files of classes or splits that are gone.
        for folder in stage.outputs:
            for file in (self.results / folder).glob("*.txt"):
                if f"{folder}/{file.name}" not in files:
                    file.unlink()
        manifest = {
            "format": FORMAT,
            "fingerprint": run.key(stage.name),
            "causes": run.causes(stage.name),
            "artefacts": run.artefacts(stage.name),
            "outputs": {name: run.digests(self.results / name) for name in files},
        }
        write_atomically(self.folder / manifest_path(stage.name), json.dumps(manifest, indent=1))


def _differences(was: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    def changed(part: str) -> list[str]:
        return [key for key, value in now[part].items() if was[part].get(key) != value]

    yield from (f"{k}: {was['params'].get(k)} -> {now['params'][k]}" for k in changed("params"))
    yield from (f"the files of {key} changed" for key in changed("files"))
    if was["code"] != now["code"] or was["format"] != now["format"]:
        yield "its code changed"
    yield from (f"follows {name}" for name in changed("stages"))
