"""What long work will cost, said before it starts."""

import logging
import shutil
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from rich.filesize import decimal

from ...cache.store import Store
from ...pipeline.errors import RcnnError
from .durations import duration

_MARGIN = 1.1
_WORTH_SAYING_SECONDS = 20
_SECONDS_TO_JUDGE_BY = 10

log = logging.getLogger(__name__)


def check_disk(store: Store, stage: str, size: float) -> None:
    """Refuse work that the disk cannot hold."""
    store.root.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(store.root).free
    if size * _MARGIN > free:
        raise RcnnError(
            f"{stage} needs about {decimal(int(size * _MARGIN))} in {store.root}, which has "
            f"{decimal(free)} free: run `rcnn clean`, or set RCNN_STORE to a larger disk"
        )


def announcing(stage: str, steps: Iterable[int], total: int, size: float) -> Iterator[int]:
    """Passes on `steps`, each so many of `total` units, and soon says what they will all take.

    The first only warms the device up.
    """
    steps = iter(steps)
    yield from islice(steps, 1)
    started, done = time.perf_counter(), 0
    for units in steps:
        yield units
        done += units
        if (seconds := time.perf_counter() - started) > _SECONDS_TO_JUDGE_BY:
            if (whole := seconds * total / done) > _WORTH_SAYING_SECONDS:
                cost = duration(whole), decimal(int(size))
                log.info("%s: will take about %s and %s of disk", stage, *cost)
            break
    yield from steps


def drain_with_estimate(
    store: Store, stage: str, steps: Iterator[tuple[int, int]], total: int
) -> None:
    """Take `steps`, each so many of `total` units and so many bytes. The first judges the disk."""
    units, size = next(steps)
    check_disk(store, stage, size := size * total / units)
    for _ in announcing(stage, chain([units], (units for units, _ in steps)), total, size):
        pass
