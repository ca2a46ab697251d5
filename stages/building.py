"""Building what is not in the store yet."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ..cache.store import Lost
from .graph import Stage
from .machine import Machine
from .run import Run
from .tasks import alone, carry_out, own_device

log = logging.getLogger(__name__)


def ancestry(run: Run, target: str) -> list[Stage]:
    """`target` and the stages that it rests on, in running order."""
    needed = {target}
    for stage in reversed(list(run.stages.values())):
        if stage.name in needed:
            needed.update(stage.needs)
    return [stage for stage in run.stages.values() if stage.name in needed]


def build(
    runs: Sequence[Run], target: str, after: Callable[[Stage], object] = lambda stage: None
) -> list[str]:
    """Bring every run up to `target`, doing shared work once. Returns the stages that had work."""
    worked: dict[str, None] = {}
    lost = set()
    while True:
        try:
            for stage in ancestry(runs[0], target):
                if _build_stage(stage, runs):
                    worked[stage.name] = None
                after(stage)
            return list(worked)
        except Lost as error:  # Found only on reading. Starting over rebuilds just that file.
            if str(error) in lost:
                raise
            lost.add(str(error))
        finally:
            runs[0].digests.save()


def _build_stage(stage: Stage, runs: Sequence[Run]) -> bool:
    distinct = {run.key(stage.name): run for run in runs}
    groups = defaultdict(list)
    for run in distinct.values():
        if not run.is_built(stage.name):
            groups[run.key(stage.shares or stage.name)].append(run)

    began = time.perf_counter()
    cluster, waiting = runs[0].machine.cluster, sum(map(len, groups.values()))
    if cluster and stage.spreads_variants and waiting > 1:
        workers = max(1, cluster.workers)
        parts = [group[i::workers] for group in groups.values() for i in range(workers)]
        tasks = [partial(_build_as_worker, stage, part) for part in parts if part]
        for _ in runs[0].machine.track(carry_out(runs[0], tasks), waiting, stage.name):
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
    started = time.perf_counter()
    results = stage.module.build(group) if stage.shares else [stage.module.build(group[0])]
    seconds = time.perf_counter() - started
    for run, result in zip(group, results, strict=True):
        result.meta = {"shards": [], "seconds": seconds / len(group)} | result.meta
        run.store.save(run.name(stage.name), result)
        run.store.path(run.plan_name(stage.name)).unlink(missing_ok=True)


def _build_as_worker(stage: Stage, group: list[Run]) -> list[str]:
    from .extraction import release_network  # It brings numba, which is slow to import.

    shared = replace(group[0], machine=Machine(own_device()))
    with alone:  # Training sets seeds and thread limits for the whole process.
        release_network()
        _build_group(stage, [replace(shared, params=run.params) for run in group])
    return [stage.name for _ in group]
