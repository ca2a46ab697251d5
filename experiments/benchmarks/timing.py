"""Timing our code and a baseline in turns."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import psutil

T = TypeVar("T")

TURNS = 3
_SECONDS_BETWEEN_SAMPLES = 0.02


@dataclass(frozen=True)
class Result:
    """Amounts are a turn's mean, in `unit`. `peak` is the process's, with both contenders in it."""

    work: str
    ours: float
    baseline: str | None = None
    theirs: float | None = None
    unit: str = "s"
    spread: tuple[float, float] | None = None  # of the turns' ratios, or else of our amounts
    peak: int | None = None  # resident bytes
    share_of_limit: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None or self.unit == "mAP" else self.theirs / self.ours


class Turns(Generic[T]):
    """Each contender on each input. Taking turns spreads a busy spell over them all."""

    def __init__(self, inputs: Sequence[T], *contenders: Callable[[T], object]) -> None:
        self.seconds = np.zeros((len(contenders), len(inputs)))
        self.peak = 0
        self.answers: list = [None] * len(contenders)  # to the last input
        for column, each in enumerate(inputs):
            for row, contender in enumerate(contenders):
                with self._watching_memory():
                    started = time.perf_counter()
                    self.answers[row] = contender(each)
                    self.seconds[row, column] = time.perf_counter() - started

    def result(
        self, work: str, baseline: str | None = None, *, limit: float | None = None, note: str = ""
    ) -> Result:
        """Ours is the first contender. `limit` is the least time for a turn on this hardware."""
        ours, *theirs = self.seconds
        low, high = np.percentile(theirs[0] / ours if theirs else ours, (10, 90))
        return Result(
            work,
            float(ours.mean()),
            baseline,
            float(theirs[0].mean()) if theirs else None,
            spread=(float(low), float(high)),
            peak=self.peak,
            share_of_limit=limit and float(limit / ours.mean()),
            note=note,
        )

    @contextmanager
    def _watching_memory(self) -> Iterator[None]:
        process, ended = psutil.Process(), threading.Event()

        def watch() -> None:
            while True:
                self.peak = max(self.peak, process.memory_info().rss)
                if ended.wait(_SECONDS_BETWEEN_SAMPLES):
                    return

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
