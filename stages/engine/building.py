"""Building what is not in the store yet."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ...cache.fingerprint import fingerprint
from ...cache.store import Artefact, MissingArtefact
from ...pipeline.errors import RcnnError
from ...pipeline.hardware.cores import limit_threads
from ..graph import Stage
from ..machine import Machine
from .plugins import checked_plugins
from .run import Run
from .tasks import device_lock, release_resident, run_tasks, worker_device

log = logging.getLogger(__name__)


def build(
    runs: Sequence[Run],
    target: str,
    after: Callable[[Stage], object] = lambda stage: None,
    whole: Collection[str] = (),
) -> list[str]:
    """Bring every run up to `target`, doing shared work once. Returns the stages that had work.

    The shards of `target` and of the stages in `whole` are made complete. Those of other stages
    are rebuilt only when something is found to need them.
    """
    stages, whole = runs[0].ancestry(target), {target, *whole}
    worked: dict[str, None] = {}
    missed = set()
    try:
        _announce(runs, stages)
        while True:
            try:
                for stage in stages:
                    for own, alike in _by_declaration(stage.name, runs).items():
                        if _build_stage(own, alike, stage.name in whole):
                            worked[stage.name] = None
                    after(stage)
                return list(worked)
            except MissingArtefact as missing:
                if missing.name in missed:
                    raise
                missed.add(missing.name)
                runs[0].memo.pop(missing.name, None)
                whole.add(missing.name.partition("/")[0])
    finally:
        runs[0].digests.save()


def finish(run: Run) -> None:
    """Say that what was built for `run` and its variants is filed, or no longer wanted."""
    for name in run.memo.pop("plans", ()):
        run.store.path(name).unlink(missing_ok=True)


def _announce(runs: Sequence[Run], stages: list[Stage]) -> None:
    """Refuse now what would fail later, and name the results so that cleaning spares them."""
    first = runs[0]
    for code in {run.code(stage.name) for run in runs for stage in stages}:
        code.verify()
    results = sorted({run.name(stage.name) for run in runs for stage in stages})
    first.remembered("plans", list).append(plan := f"run/plan/{fingerprint(results)}")
    for run in runs:
        if any(run.plugins(stage.name) for stage in stages):
            checked_plugins(run.params, run.folders)
    if not all(run.is_built(stages[-1].name) for run in runs):
        first.store.save(plan, Artefact(meta={"shards": results}))


def _by_declaration(name: str, runs: Sequence[Run]) -> dict[Stage, list[Run]]:
    """Variants may do one stage in different ways, as with two values of `finetune.scope`."""
    found = defaultdict(list)
    for run in runs:
        found[run.stages[name]].append(run)
    return found


def _build_stage(stage: Stage, runs: Sequence[Run], with_shards: bool) -> bool:
    distinct = {run.key(stage.name): run for run in runs}
    groups = defaultdict(list)
    for run in distinct.values():
        if not (run.is_whole if with_shards else run.is_built)(stage.name):
            groups[tuple(map(run.key, stage.shares or [stage.name]))].append(run)

    began = time.perf_counter()
    cluster, waiting = runs[0].machine.cluster, sum(map(len, groups.values()))
    if cluster and stage.spreads_variants and waiting > 1:
        workers = max(1, cluster.workers)
        parts = [group[i::workers] for group in groups.values() for i in range(workers)]
        tasks = [
            partial(_build_as_worker, stage, part, [run.key(stage.name) for run in part])
            for part in parts
            if part
        ]
        done = run_tasks(runs[0], runs[0].code(stage.name), tasks)
        for _ in runs[0].machine.track(done, waiting, stage.name):
            pass
    else:
        for group in groups.values():
            _build_group(stage, group)
    for run in chain.from_iterable(groups.values()):
        run.memo.pop(run.name(stage.name), None)
    if groups:
        log.info("%s: done in %.1f s", stage.name, time.perf_counter() - began)
    return bool(groups)


def _build_group(stage: Stage, group: list[Run]) -> None:
    started, module = time.perf_counter(), stage.module
    with limit_threads(group[0].machine.cores):
        records = module.build(group) if stage.shares else [module.build(group[0])]
    seconds = time.perf_counter() - started
    for run, record in zip(group, records, strict=True):
        run.verify(stage.name)
        own = [name for name in record.artefacts if name.startswith(f"{stage.name}/")]
        common = {
            "networks": run.inherited_networks(stage.name) | record.networks,
            "seconds": seconds / len(group),
            "size": sum(run.store.path(name).stat().st_size for name in own),
        }
        run.store.save(run.name(stage.name), record.model_copy(update=common).to_artefact())
        run.store.path(run.plan_name(stage.name)).unlink(missing_ok=True)


def _build_as_worker(stage: Stage, group: list[Run], keys: list[str]) -> list[str]:
    shared = replace(group[0], machine=Machine(worker_device()))
    runs = [replace(shared, params=run.params) for run in group]
    if [run.key(stage.name) for run in runs] != keys:
        raise RcnnError("a worker sees other data, weights or code than the command. Run again")
    with device_lock:  # Training sets seeds and thread limits for the whole process.
        release_resident()
        _build_group(stage, runs)
    return [stage.name for _ in group]
