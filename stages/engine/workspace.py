"""A workspace: parameters, a store, and the results of the latest run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from ...cache.atomic import write_atomically
from ...cache.files import FileDigests
from ...cache.fingerprint import fingerprint
from ...cache.lock import locked
from ...cache.store import Store
from ...pipeline.errors import RcnnError, listed
from ..graph import Graph, Stage
from ..machine import Machine
from .building import build, finish
from .manifests import Claim, Manifest, Uses, manifest_path
from .params_file import read_params
from .publishing import CARRIED, Publisher
from .run import Run

LOCK = Path("artifacts", ".lock")


class Workspace:
    def __init__(self, folder: Path, graph: Graph, machine: Machine) -> None:
        self.folder = folder.resolve()
        self.results, self.studies = self.folder / "results", self.folder / "studies"
        params = read_params(self.folder / "params.yaml")
        # DVC runs a queued experiment in a temporary copy, which should not start from nothing.
        origin = Path(os.environ.get("DVC_ROOT", self.folder)).resolve()
        self.is_copy = self.folder.is_relative_to(origin / ".dvc")
        folders = (self.folder, origin) if self.is_copy else (self.folder,)
        root = folders[-1] / Path(os.environ.get("RCNN_STORE") or "artifacts").expanduser()
        self.store = Store(root, spare=Store(self.folder / CARRIED))
        digests = FileDigests(folders[-1] / "artifacts" / ".digests.json")
        self.run = Run(params, folders, self.store, graph, digests, machine)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Join any cluster, keep other commands out, and tell the store what we use."""
        with self.run.machine.cluster or nullcontext(), locked(self.folder / LOCK):
            self.run = replace(self.run, memo={})  # Files may have changed since we last looked.
            self._publisher.remove_leftovers()
            self._claim()
            try:
                yield
            finally:
                self._claim()
            finish(self.run)

    def update(
        self, target: str | None = None, first: Callable[[Run, str], None] | None = None
    ) -> list[str]:
        """Bring every stage up to `target` up to date. Returns the stages that had work.

        `first` is given the run and its last stage, before any other work.
        """
        names = list(self.run.stages)
        if target not in (*names, None):
            raise RcnnError(f"{target} is not a stage; they are {listed(names, len(names))}")
        last = target or names[-1]

        def publish(stage: Stage) -> None:
            # An earlier run's results stay whole until this one is ready to replace them.
            if stage.name == last:
                self._publisher.publish(self.run.ancestry(last))
            elif not has_earlier_results:
                self._publisher.publish([stage])

        with self.exclusive():
            has_earlier_results = bool(self._publisher.outdated() or self._publisher.unknown())
            unbuilt = [] if self.run.is_built("prepare") else ["prepare"]
            if first:
                first(self.run, last)
            return [*dict.fromkeys(unbuilt + build([self.run], last, after=publish))]

    def manifest(self, stage: str) -> Manifest | None:
        return self._publisher.manifest(stage)

    def staleness(self, stage: str) -> str | None:
        """Why a stage is out of date, or None."""
        return self._publisher.staleness(stage)

    def manifest_files(self) -> list[Path]:
        """Those of the results and of the studies."""
        stages = *self.run.stages, *self.run.other_stages
        ours = (self.folder / manifest_path(stage) for stage in stages)
        return [*filter(Path.exists, ours), *self.studies.glob("*-??????/manifest.json")]

    def in_use(self) -> set[str]:
        """What the results and studies rest on, and what the parameters are heading for."""
        manifests = filter(None, map(Uses.read, self.manifest_files()))
        names = {name for manifest in manifests for name in manifest.artefacts}
        with suppress(RcnnError):  # With their data gone, the parameters lead nowhere.
            for stage in self.run.stages:
                names |= {self.run.name(stage), self.run.plan_name(stage)}
        return names

    @property
    def claim_path(self) -> Path:
        is_owner = self.store.root.resolve() == self.folder / "artifacts"
        name = "owner" if is_owner else fingerprint(str(self.folder))
        return self.store.root / "users" / f"{name}.json"

    @property
    def _publisher(self) -> Publisher:
        return Publisher(self.folder, self.run)

    def _claim(self) -> None:
        used = sorted(self.in_use())
        claim = Claim(workspace=str(self.folder), is_temporary=self.is_copy, artefacts=used)
        if claim != Claim.read(self.claim_path):
            write_atomically(self.claim_path, claim.text())
