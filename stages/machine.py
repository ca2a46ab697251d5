"""Where and how work gets done. None of it is a parameter, and none of it is fingerprinted."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from ..pipeline.hardware.cores import usable_cores
from .engine.cluster import Cluster

IN_KEYS = False

T = TypeVar("T")


class Track(Protocol):
    """Passes items through while showing progress."""

    def __call__(self, items: Iterable[T], total: int, label: str) -> Iterable[T]: ...


def untracked(items: Iterable[T], total: int, label: str) -> Iterable[T]:
    return items


@dataclass(frozen=True)
class Machine:
    device: str | None = None
    workers: int | None = None
    track: Track = untracked
    scheduler: str | None = None  # the address of a Dask cluster

    @cached_property
    def cores(self) -> int:
        return self.workers or usable_cores()

    @cached_property
    def cluster(self) -> Cluster | None:
        return Cluster(self.scheduler) if self.scheduler else None
