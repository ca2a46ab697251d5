"""One estimate of all that a run has yet to do. torch is imported only if that is much."""

import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate, islice
from typing import TYPE_CHECKING, NamedTuple

from rich.filesize import decimal

from ...cache.store import MissingArtefact
from ...pipeline.errors import RcnnError, reason
from ...pipeline.hardware.cores import limit_threads
from ...stages.engine.building import build
from ...stages.engine.durations import duration
from ...stages.engine.estimates import check_disk
from ...stages.engine.run import Run

if TYPE_CHECKING:
    from .trial import Cost

# Below this many regions through the network, or work that is worth as much, the trials would
# be a good part of the run.
LONG_RUN = 200_000
_WORTH_IN_REGIONS = {"proposals": 10, "maps": 100, "train": 400}  # of an image

log = logging.getLogger(__name__)


class Forecast(NamedTuple):
    costs: list["Cost"]  # of what is left of each stage
    free: int  # bytes beside the store
    least_size: float  # if the run can use every shard that the store already has

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs)

    @property
    def size(self) -> float:
        return _peak(self.costs)

    def __str__(self) -> str:
        return (
            f"about {duration(self.seconds)} and {decimal(int(self.size))} of disk, "
            f"which has {decimal(self.free)} free"
        )


def forecast(run: Run, stages: Collection[str]) -> Forecast:
    """For those of `stages` that are not built. `prepare` must be."""
    from . import classic, successors
    from .trial import Cost, Trial

    store, method = run.store, classic if "features" in run.stages else successors
    with limit_threads(run.machine.cores):
        trials = method.costs(Trial(run))
        if set(stages) <= {"prepare", "proposals"}:  # It needs no network, so none is loaded.
            trials = islice(trials, 1)
        costs = [cost for cost in trials if cost.stage in stages]
    if "report" in stages:  # A study ends before that, and publishes no model.
        costs += _twin(run, costs)
    left, least = [], []
    for cost in costs:
        share = _share_left(run, cost.stage)
        amounts = share * cost.seconds, share * cost.size, cost.scratch if share else 0
        left.append(Cost(cost.stage, *amounts, cost.rate))
        held = sum(store.path(name).stat().st_size for name in store.names(f"{cost.stage}/*/"))
        least.append(left[-1]._replace(size=min(left[-1].size, max(0, cost.size - held))))
    return Forecast(left, shutil.disk_usage(store.root).free, _peak(least))


def announce(run: Run, target: str) -> None:
    """Say what a long run up to `target` will cost, and refuse it if the disk cannot hold it."""
    stages = [stage.name for stage in run.ancestry(target) if not run.is_built(stage.name)]
    if {"finetune", "features", *_WORTH_IN_REGIONS}.isdisjoint(stages):
        return
    build([run], "prepare")
    if _work(run, stages) < LONG_RUN:
        return
    try:
        whole = forecast(run, stages)
    except (RcnnError, RuntimeError) as error:  # If the run meets it too, its stage will say so.
        log.warning("this run's cost is unknown: %s", reason(error))
        return
    if run.machine.cluster:
        log.info("This run will take about %s of disk.", decimal(int(whole.size)))
    else:
        log.info("This run will take %s.", whole)
    check_disk(run.store, "this run", whole.least_size)


def _twin(run: Run, costs: list["Cost"]) -> list["Cost"]:
    """Calibration trains the heads again, at most as long as the first time."""
    from ...stages.results.calibrating import twin_of
    from ...stages.results.reading import tunes_whole_network

    stages = ("train",) if tunes_whole_network(run) else ("train", "finetune")
    return [
        cost._replace(stage="detect", rate="a twin, for calibration")
        for cost in costs
        if cost.stage in stages and twin_of(run) not in (None, run)
    ]


def _work(run: Run, stages: list[str]) -> int:
    """Roughly, in regions."""
    from ...stages.results.reading import dataset_of, most_regions  # It brings numba.

    samples = [*dataset_of(run).train, *dataset_of(run).test]
    work = sum(len(samples) * _WORTH_IN_REGIONS.get(stage, 0) for stage in stages)
    if "finetune" in stages and run.params.finetune.scope == "network":
        work += 3 * run.params.finetune.iterations * run.params.finetune.batch_size
    return work + most_regions(run, samples) * ("features" in stages)


def _share_left(run: Run, stage: str) -> float:
    """A stage of shards that was interrupted has left a plan, which names them."""
    if run.is_built(stage):
        return 0
    if stage in ("proposals", "features", "maps"):
        with suppress(MissingArtefact):
            shards = run.store.load(run.plan_name(stage)).meta["shards"]
            return 1 - sum(map(run.store.has, shards)) / len(shards)
    return 1


def _peak(costs: list["Cost"]) -> float:
    ends = accumulate(cost.size for cost in costs)
    return max((end + cost.scratch for end, cost in zip(ends, costs)), default=0)
