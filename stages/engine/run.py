"""One set of parameters over one store: the key of each stage, and its result."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from ...cache.code import Code, code_of
from ...cache.files import FileDigests, Snapshot, changed_meanwhile
from ...cache.fingerprint import fingerprint
from ...cache.store import Artefact, Store
from ...pipeline.datasets.files import (
    MAX_FILE_BYTES,
    dataset_files,
    dataset_folder,
    is_recent_voc,
    visible_paths,
)
from ...pipeline.errors import RcnnError
from ...pipeline.plugins import is_plugin
from ...pipeline.sources import ROOT
from ..graph import EVERY_STAGE, Graph, Stage
from ..machine import Machine
from ..params import PLUGIN_KEYS, Params
from .record import Record

T = TypeVar("T")
R = TypeVar("R", bound=Record)


@dataclass
class Run:
    params: Params
    folders: tuple[Path, ...]  # where relative paths start and plug-ins lie; the first that has it
    store: Store
    graph: Graph
    digests: FileDigests
    machine: Machine
    # What is known already. Variants share it, so nothing is read twice for them.
    memo: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.key = cache(self._key)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker gets the run without what it remembers, and with a machine of its own."""
        return Run, (self.params, self.folders, self.store, self.graph, self.digests, Machine())

    def variant(self, changes: Mapping[str, Any]) -> "Run":
        return replace(self, params=self.params.changed(changes))

    def remembered(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    # The graph

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.graph(self.params)}

    @cached_property
    def other_stages(self) -> dict[str, Stage]:
        """Those that only other methods have."""
        return {name: stage for name, stage in EVERY_STAGE.items() if name not in self.stages}

    def ancestry(self, target: str) -> list[Stage]:
        """`target` and the stages that it rests on, in running order."""
        needed = {target}
        for stage in reversed(self.stages.values()):
            if stage.name in needed:
                needed.update(stage.needs)
        return [stage for stage in self.stages.values() if stage.name in needed]

    # Files

    def path(self, key: str) -> Path | None:
        """Where a parameter that names a file points."""
        if (value := self.params.flat(key).get(key)) is None:
            return None
        places = [folder / Path(value).expanduser() for folder in self.folders]
        return next(filter(Path.exists, places), places[0])

    @cached_property
    def data_path(self) -> Path:
        return self.path("data.path") or self.folders[0]

    @cached_property
    def image_folder(self) -> Path:
        return dataset_folder(self.data_path)

    def snapshot(self, key: str) -> Snapshot:
        """The files that a parameter names, as the keys have them."""
        path = self.path(key)
        assert path is not None

        def take() -> Snapshot:
            if not path.exists():
                raise RcnnError(f"{key}: {path} does not exist")
            if key == "data.path":
                find = partial(dataset_files, path)
                return Snapshot(dataset_folder(path), find, self.digests, MAX_FILE_BYTES)
            if path.is_dir():
                find = partial(visible_paths, path, ("",))
                return Snapshot(path, find, self.digests, MAX_FILE_BYTES)
            return Snapshot(path.parent, lambda: [str(path)], self.digests, math.inf)

        return self.remembered((key, path), take)

    def content(self, key: str) -> str | None:
        """A digest of the files that a parameter names, wherever they lie."""
        if (path := self.path(key)) is None:
            return None

        def digest() -> str:
            files = self.snapshot(key).digests
            if key != "data.path":
                return fingerprint(files if path.is_dir() else list(files.values()))
            # A COCO file is one of several in its folder, and a folder's name chooses the AP.
            return fingerprint(
                files, path.is_file() and path.name, is_recent_voc(self.image_folder)
            )

        return self.remembered(("content", key, path), digest)

    # Keys

    def plugins(self, stage: str) -> dict[str, str]:
        """Those that the stage's parameters name, by key."""
        own = self.params.flat(*self.stages[stage].params)
        return {key: own[key] for key in PLUGIN_KEYS if is_plugin(own.get(key))}

    @property
    def every_plugin(self) -> list[str]:
        return [name for stage in self.stages for name in self.plugins(stage).values()]

    def code(self, stage: str) -> Code:
        """All that building the stage can run. The last stage gathers the others' sections."""
        entries = [self.stages[stage].entry("build"), *self.plugins(stage).values()]
        if stage == "report":
            entries += [each.entry("section") for each in self.stages.values() if each.has_section]
        return code_of(*entries, folders=self.folders)

    def publisher(self, stage: str) -> Code:
        """All that writing its files in results/ can run. An edit there rebuilds nothing."""
        return code_of(self.stages[stage].entry("publish"), folders=self.folders)

    def causes(self, stage: str) -> dict[str, Any]:
        """All that decides a stage's result."""
        declared = self.stages[stage]
        split = ["evaluate.split"] if declared.follows_split else []
        values = self.params.flat(*declared.params, *split)
        assets = [file for pattern in declared.assets for file in sorted(ROOT.glob(pattern))]
        return {
            "code": fingerprint(self.code(stage).digest, list(map(self.digests, assets))),
            "params": {key: value for key, value in values.items() if key not in declared.files},
            "files": {key: self.content(key) for key in declared.files},
            "stages": {name: self.key(name) for name in declared.needs},
        }

    def _key(self, stage: str) -> str:
        return fingerprint(stage, self.causes(stage))

    def verify(self, stage: str) -> None:
        """Stop if the code or the files in a stage's key have changed since they were hashed."""
        self.code(stage).verify()
        for key in self.stages[stage].files:
            if self.path(key):
                self.snapshot(key).verify()
        if self.stages[stage].assets and self._key(stage) != self.key(stage):
            raise changed_meanwhile(f"a template of {stage}")

    # Results

    def name(self, stage: str) -> str:
        """The name in the store of a stage's result."""
        return f"{stage}/result/{self.key(stage)}"

    def result(self, kind: type[R]) -> R:
        """A built stage's result."""
        return self._read(kind, kind.stage)

    def record(self, stage: str) -> Record:
        """The part of a built stage's result that every stage has."""
        return self._read(Record, stage)

    def _read(self, kind: type[R], stage: str) -> R:
        name = self.name(stage)
        artefact, records = self.remembered(name, lambda: (self.store.load(name), {}))
        if kind not in records:
            records[kind] = kind.from_artefact(artefact)
        return records[kind]

    def artefacts(self, stage: str) -> list[str]:
        return [self.name(stage), *self.record(stage).artefacts]

    def inherited_networks(self, stage: str) -> dict[str, str]:
        needs = self.stages[stage].needs
        return {name: digest for n in needs for name, digest in self.record(n).networks.items()}

    def is_built(self, stage: str) -> bool:
        """Whether it has a result that rests on those of the stages before. Shards may be gone."""
        if not all(map(self.is_built, self.stages[stage].needs)):
            return False
        if self.name(stage) not in self.memo and not self.store.has(self.name(stage)):
            return False
        record = self.record(stage)
        is_in_line = self.inherited_networks(stage).items() <= record.networks.items()
        return is_in_line and all(map(self.store.has, record.carried))

    def is_whole(self, stage: str) -> bool:
        return self.is_built(stage) and all(map(self.store.has, self.record(stage).shards))

    def plan_name(self, stage: str) -> str:
        return f"{stage}/plan/{self.key(stage)}"

    def plan(self, stage: str, shards: Iterable[str]) -> None:
        """Name the shards of long work before it starts, so that cleaning spares them meanwhile."""
        self.store.save(self.plan_name(stage), Artefact(meta={"shards": list(shards)}))
