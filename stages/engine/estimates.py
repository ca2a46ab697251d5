"""What long work will cost, said before it starts."""

import logging
import shutil
import time
from collections.abc import Iterator

import numpy as np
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


def announce(stage: str, size: float, seconds: float) -> None:
    if seconds > _WORTH_SAYING_SECONDS:
        log.info(
            "%s: will take about %s and %s of disk", stage, duration(seconds), decimal(int(size))
        )


def drain_with_estimate(
    store: Store, stage: str, steps: Iterator[tuple[int, int]], total: int
) -> None:
    """Take `steps`, each so many of `total` units and so many bytes.

    The disk is judged by the first, and the time by the next, once the device is warm.
    """
    units, size = next(steps)
    check_disk(store, stage, size := size * total / units)
    started, done = time.perf_counter(), 0
    for units, _ in steps:
        done += units
        if (seconds := time.perf_counter() - started) > _SECONDS_TO_JUDGE_BY:
            announce(stage, size, seconds * total / done)
            break
    for _ in steps:
        pass


def packed_size(codes: np.ndarray) -> int:
    """About how many bytes a shard spends on these rows of features, boxes included."""
    return int(np.count_nonzero(codes)) + codes.size // 8 + 40 * len(codes)
