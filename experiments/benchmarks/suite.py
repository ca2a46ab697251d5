"""The benchmarks by name. Each takes a workspace, and the number of images in its large input."""

from collections.abc import Callable, Iterator, Sequence

from ...pipeline.errors import RcnnError, listed
from ...stages.engine.workspace import Workspace
from .cache import cache
from .classes import classes
from .coco import coco
from .cold import cold
from .confidence import confidence
from .detector import detector
from .features import features
from .finetune import finetune
from .host import host
from .mining import mining
from .precision import precision
from .rival import rival
from .scoring import scoring
from .search import search
from .startup import startup
from .step import step
from .timing import Result
from .trunk import trunk

_USUAL = search, features, finetune, mining, scoring, classes, cache, startup
BENCHMARKS: dict[str, Callable[[Workspace, int], Iterator[Result]]] = {
    each.__name__: each
    for each in (*_USUAL, host, cold, coco, confidence, detector, precision, trunk, step, rival)
}


def bench(
    workspace: Workspace, names: Sequence[str] = (), images: int = 100
) -> tuple[list[Result], dict[str, str]]:
    """What `rcnn bench` does. Also returns why any benchmark could not run in this workspace."""
    if unknown := sorted(set(names) - BENCHMARKS.keys()):
        raise RcnnError(f"{listed(unknown)}: the benchmarks are {listed([*BENCHMARKS], 20)}")
    results, failures, names = [], {}, names or [each.__name__ for each in _USUAL]
    for name in workspace.run.machine.track(names, len(names), "bench"):
        try:
            for result in BENCHMARKS[name](workspace, images):
                results.append(result)
        except RcnnError as error:
            failures[name] = str(error)
    return results, failures
