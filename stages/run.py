"""One set of parameters over one store: the fingerprint of each stage, and its result."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from ..cache.fingerprint import FileDigests, code_fingerprint, fingerprint
from ..cache.store import FORMAT, Artefact, Store
from ..pipeline.datasets.dataset import Dataset, Metric, Sample
from ..pipeline.datasets.files import MAX_FILE_BYTES, dataset_files, dataset_folder, visible_paths
from ..pipeline.errors import RcnnError
from .graph import Stage, method_files
from .machine import Machine
from .params import Params

T = TypeVar("T")


@dataclass
class Run:
    params: Params
    folder: Path  # Relative paths among the parameters start here.
    store: Store
    stages: Mapping[str, Stage]
    digests: FileDigests
    machine: Machine
    # What is known by fingerprint. Variants share it, so nothing is read twice for them.
    memo: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.key = cache(self._key)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker gets the run without what it remembers, and with a machine of its own."""
        return Run, (self.params, self.folder, self.store, self.stages, self.digests, Machine())

    def variant(self, changes: Mapping[str, Any]) -> "Run":
        return replace(self, params=self.params.changed(changes))

    def remembered(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    def path(self, key: str) -> Path | None:
        """Where a parameter that names a file points."""
        value = self.params.get(key)
        return None if value is None else self.folder / Path(value).expanduser()

    def code(self, stage: str) -> str:
        files = self.stages[stage].code
        return self.remembered(("code", stage), lambda: code_fingerprint(files()))

    def code_of(self, *files: str) -> str:
        """For shards, which cost too much to rebuild for an edit that cannot touch them."""
        return self.remembered(files, lambda: code_fingerprint(method_files(*files)))

    def causes(self, stage: str) -> dict[str, Any]:
        """All that decides a stage's result."""
        declared = self.stages[stage]
        return {
            "format": FORMAT,
            "code": self.code(stage),
            "params": self.params.flat(*declared.params),
            "files": {key: self._content(key) for key in declared.files},
            "stages": {name: self.key(name) for name in declared.needs},
        }

    def _key(self, stage: str) -> str:
        return fingerprint(stage, self.causes(stage))

    def _content(self, key: str) -> str | None:
        path = self.path(key)
        if path is None:
            return None
        if not path.exists():
            raise RcnnError(f"{key}: {path} does not exist")

        def digest() -> str | None:
            if key == "data.path":
                files = dataset_files(path)
            elif path.is_dir():
                files = list(visible_paths(path, ("",)))
            else:
                return self.digests(path)
            start = len(str(dataset_folder(path)))
            return fingerprint(
                [
                    (file[start:].replace(os.sep, "/"), self.digests(file, MAX_FILE_BYTES))
                    for file in files
                ]
            )

        return self.remembered(path, digest)

    def name(self, stage: str) -> str:
        """The name in the store of a stage's result."""
        return f"{stage}/result/{self.key(stage)}"

    def result(self, stage: str) -> Artefact:
        """A built stage's result. `meta["shards"]` names the other artefacts that it needs."""
        return self.remembered(self.name(stage), lambda: self.store.load(self.name(stage)))

    def artefacts(self, stage: str) -> list[str]:
        return [self.name(stage), *self.result(stage).meta["shards"]]

    def plan_name(self, stage: str) -> str:
        return f"{stage}/plan/{self.key(stage)}"

    def plan(self, stage: str, shards: Iterable[str]) -> None:
        """Name the shards of long work before it starts, so that cleaning spares them meanwhile."""
        self.store.save(self.plan_name(stage), Artefact(meta={"shards": list(shards)}))

    def is_built(self, stage: str) -> bool:
        return self.store.has(self.name(stage)) and all(map(self.store.has, self.artefacts(stage)))

    @property
    def dataset(self) -> Dataset:
        return self.remembered(
            ("dataset", self.key("prepare")),
            lambda: Dataset.from_json(self.result("prepare").meta["dataset"]),
        )

    @property
    def data_path(self) -> Path:
        return self.path("data.path") or self.folder

    @cached_property
    def image_folder(self) -> Path:
        return dataset_folder(self.data_path)

    @property
    def training_samples(self) -> list[Sample]:
        """The images that the SVMs and regressors learn from: never the ones to be scored."""
        scored = {sample.id for sample in self.scored_samples}
        return [sample for sample in self.dataset.train if sample.id not in scored]

    @property
    def scored_samples(self) -> list[Sample]:
        dataset = self.dataset
        if self.params.evaluate.split == "test":
            return dataset.test
        if not dataset.validation:
            raise RcnnError(f"{dataset.train_split} has too few images to spare any for validation")
        return dataset.validation

    @property
    def scored_split(self) -> str:
        return self.dataset.test_split if self.params.evaluate.split == "test" else "val"

    @property
    def metric(self) -> Metric:
        chosen = self.params.evaluate.metric
        return self.dataset.metric if chosen == "auto" else chosen

    def image_identity(self, sample: Sample) -> tuple[str, str | None, bool]:
        """What a fingerprint must hold to stand for an image's pixels."""
        return sample.id, self.digests(self.image_folder / sample.file), sample.upright
