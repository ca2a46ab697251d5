"""Writing results/, the manifests and the artefacts that DVC carries.

results/ never mixes two runs. Before any file of a new run appears, every file that is out of date
moves to results/outdated/, where it stays until its stage has published again.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...cache.atomic import PARTIAL, Content, as_bytes, move, move_aside, staged
from ...cache.fingerprint import digest
from ...cache.store import Store
from ...pipeline.errors import RcnnError, listed
from ...pipeline.hardware.cores import limit_threads
from ..graph import Stage
from .building import build
from .manifests import FORMAT, Causes, Manifest, manifest_path
from .run import Run

CARRIED = Path("artifacts", "carried")
DEVKIT_FILES = "comp4_det_*.txt"  # ours, in results/detections

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, folder: Path, run: Run) -> None:
        self._folder, self._run = folder, run
        self._results, self._carried = folder / "results", Store(folder / CARRIED)
        self._outdated = self._results / "outdated"

    def manifest(self, stage: str) -> Manifest | None:
        return Manifest.read(self._folder / manifest_path(stage))

    def staleness(self, stage: str) -> str | None:
        """Why a stage is out of date, or None. Shards that are not in the store do not count."""
        run = self._run
        if not (manifest := self.manifest(stage)):
            return "not run yet"
        if manifest.format < FORMAT:
            return "made by an earlier release"
        if manifest.fingerprint != run.key(stage):
            return "; ".join(_differences(manifest.causes, Causes(**run.causes(stage)))) or "edited"
        if not run.is_built(stage):
            return "its result is not in the store; `dvc pull` may bring it"
        if manifest.networks != run.record(stage).networks:
            return "the network was trained again"
        if manifest.publisher != run.publisher(stage).digest:
            return "the code that writes its files changed"
        outputs = manifest.outputs.items()
        if changed := [name for name, was in outputs if run.digests(self._results / name) != was]:
            return f"changed or missing in results/: {listed(changed, 3)}"
        if not all(map(self._carried.has, self._to_carry(stage))):
            return f"files are missing from {CARRIED}"
        return None

    def outdated(self) -> list[Manifest]:
        """The manifests of results that are known to be another run's, in running order."""
        found, networks = self._retired(), {}
        for stage in self._run.stages:
            with suppress(RcnnError):  # Its files are out of reach, so there is no telling.
                if self._run.is_built(stage):
                    networks |= self._run.record(stage).networks
                if (manifest := self.manifest(stage)) and (
                    manifest.fingerprint != self._run.key(stage)
                    or any(networks.get(k, v) != v for k, v in manifest.networks.items())
                ):
                    found.append(manifest)
        return found

    def publish(self, stages: Sequence[Stage]) -> None:
        """Those of the built `stages` that are stale, all together."""
        if not (stale := [stage for stage in stages if self.staleness(stage.name)]):
            return
        before = [manifest for stage in stages if (manifest := self.manifest(stage.name))]
        files = {path: content for stage in stale for path, content in self._files(stage)}
        with staged(files):
            in_the_way = self.unknown()
            new = {path: digest(as_bytes(files[path])) for path in in_the_way if path in files}
            if unknown := [f for f in in_the_way if self._run.digests(f) != new.get(f)]:
                aside = move_aside(self._results, unknown)
                log.warning(
                    "Files that no manifest names were in the way, and are now in %s", aside
                )
            # Last stage first, so that what is left at any moment is the start of one run.
            for manifest in reversed(self.outdated()):
                for name in manifest.outputs:
                    if (self._results / name).is_file():
                        move(self._results / name, self._outdated / name)
        replaced = [stage.name for stage in stale]
        if "detect" in replaced:  # From here on, nothing of another method's is wanted.
            before += self._retired()
            for name in filter(self.manifest, self._run.other_stages):
                replaced.append(name)
                (self._folder / manifest_path(name)).unlink()
        self._remove_replaced(replaced, before, files.keys())

    def remove_leftovers(self) -> None:
        """The temporary files of a publication that was killed."""
        for folder in (self._results, self._carried.root):
            for file in folder.rglob(PARTIAL):
                file.unlink()

    def unknown(self) -> list[Path]:
        """Files where ours belong, which no manifest names: a user's, or a forgotten run's."""
        found = []
        for stage in self._run.stages.values():
            manifest = self.manifest(stage.name)
            for name in stage.results:
                if (place := self._results / name).is_dir():
                    found += [] if manifest else sorted(place.glob(DEVKIT_FILES))
                elif place.exists() and not (manifest and name in manifest.outputs):
                    found.append(place)
        return found

    def _retired(self) -> list[Manifest]:
        """The manifests that another method left."""
        return list(filter(None, map(self.manifest, self._run.other_stages)))

    def _to_carry(self, stage: str) -> list[str]:
        return [self._run.name(stage), *self._run.record(stage).carried]

    def _files(self, stage: Stage) -> Iterator[tuple[Path, Content]]:
        """All that a stage publishes. Its manifest comes last, since it vouches for the rest."""
        run, name = self._run, stage.name
        outputs, artefacts = {}, run.artefacts(name)
        if stage.has_twin:
            artefacts = [*dict.fromkeys(artefacts + self._built_twin(name))]
        if stage.publishes:
            publish = stage.module.publish  # Only libraries that are imported can be limited.
            with limit_threads(run.machine.cores):
                outputs = publish(run)
        run.publisher(name).verify()
        yield from ((self._results / path, content) for path, content in outputs.items())
        yield from ((self._carried.path(n), run.store.content(n)) for n in self._to_carry(name))
        manifest = Manifest(
            fingerprint=run.key(name),
            causes=Causes(**run.causes(name)),
            artefacts=artefacts,
            outputs={path: digest(as_bytes(content)) for path, content in outputs.items()},
            publisher=run.publisher(name).digest,
            networks=run.record(name).networks,
        )
        yield self._folder / manifest_path(name), manifest.text()

    def _built_twin(self, stage: str) -> list[str]:
        """Its artefacts. Only a model that is published needs one, so studies never pay for it."""
        from ..results.calibrating import twin_of  # It brings numba.

        if not (twin := twin_of(self._run)):
            return []
        if not twin.is_built(stage):
            log.info("%s: training a twin of the model on fewer images, to calibrate it", stage)
        build([twin], stage)
        return [name for each in twin.ancestry(stage) for name in twin.artefacts(each.name)]

    def _remove_replaced(
        self, stages: list[str], before: list[Manifest], written: Collection[Path]
    ) -> None:
        """Only files that a manifest of ours named, or that have an artefact's name."""
        for name in (name for manifest in before for name in manifest.outputs):
            (self._outdated / name).unlink(missing_ok=True)
        for folder in sorted((self._outdated, *self._outdated.glob("*/")), reverse=True):
            with suppress(OSError):  # It is not there, or not empty.
                folder.rmdir()
        for name in self._carried.names():
            if name.partition("/")[0] in stages and self._carried.path(name) not in written:
                self._run.store.has(name)  # What was pulled and never read moves to the store.
                self._carried.path(name).unlink(missing_ok=True)


def _differences(was: Causes, now: Causes) -> Iterator[str]:
    def changed(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
        return [key for key, value in new.items() if old.get(key) != value]

    for key in changed(was.params, now.params):
        yield f"{key}: {was.params.get(key)} -> {now.params[key]}"
    yield from (f"the files of {key} changed" for key in changed(was.files, now.files))
    if was.code != now.code:
        yield "its code changed"
    yield from (f"follows {name}" for name in changed(was.stages, now.stages))
