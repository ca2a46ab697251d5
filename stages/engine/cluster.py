"""A Dask cluster whose workers share our filesystem and run the same code."""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from ...pipeline.errors import RcnnError

T = TypeVar("T")

_CONNECT_SECONDS = 8
_JOBS_AHEAD = 1000  # The scheduler holds them, boxes and all.
_RUN_AGAIN = "Run again: finished shards are kept"

log = logging.getLogger(__name__)


class Cluster:
    """Connected inside a `with` block."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client: Any = None

    def __enter__(self) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise RcnnError("--scheduler needs Dask: install classic-rcnn[dask]") from None
        try:
            with ThreadPoolExecutor(1) as thread:  # A notebook's own has an event loop already.
                thread.submit(asyncio.run, _greet(self.address)).result()
        except (OSError, ValueError, TypeError) as error:
            raise RcnnError(
                f"no Dask scheduler answers at {self.address} ({str(error) or 'timed out'}); "
                "`dask scheduler` prints its address when it starts"
            ) from None
        self._client = Client(self.address, set_as_default=False)

    def __exit__(self, *_: object) -> None:
        self._client.close()

    @property
    def workers(self) -> int:
        return len(self._client.nthreads())

    def results(self, jobs: Sequence[Callable[[], T]], shared: Path) -> Iterator[T]:
        """In the order of finishing. Workers that cannot see the file `shared` refuse the jobs."""
        from distributed import KilledWorker, as_completed

        if not self.workers:
            log.warning("Waiting for a worker to join %s.", self.address)
        futures = (self._client.submit(_checked, job, shared, pure=False) for job in jobs)
        # No other reference to a future is kept, so that the cluster forgets what we have read.
        finishing: Any = as_completed(islice(futures, _JOBS_AHEAD), loop=self._client.loop)
        try:
            for future in finishing:
                yield future.result()
                finishing.update(list(islice(futures, 1)))
        except KilledWorker:
            raise RcnnError(
                f"one task killed several workers: give them more memory. {_RUN_AGAIN}"
            ) from None
        except CancelledError:
            raise RcnnError(f"lost the scheduler at {self.address}. {_RUN_AGAIN}") from None


async def _greet(address: str) -> None:
    """A client waits for ever at a port that accepts and stays silent, such as a dashboard's."""
    from distributed import Security
    from distributed.comm.core import connect

    credentials = Security().get_connection_args("client")
    async with asyncio.timeout(_CONNECT_SECONDS):
        await (await connect(address, **credentials)).close()


def _checked(job: Callable[[], T], shared: Path) -> T:
    if not shared.exists():
        raise RcnnError(
            f"the worker on {socket.gethostname()} cannot see {shared}: the store must be on a "
            "shared filesystem"
        )
    return job()
