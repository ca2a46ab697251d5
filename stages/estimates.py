"""What long work will cost, said before it starts."""

import logging
import shutil

from rich.filesize import decimal

from ..cache.store import Store
from ..pipeline.errors import RcnnError

_MARGIN = 1.1
_WORTH_SAYING_SECONDS = 20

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


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
