"""Our stages beside what the same libraries offer out of the box, as ratios from one run."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from ..pipeline.search.selective import selective_search
from ..pipeline.svm.mining import Problem, train_svms
from ..stages.building import build
from ..stages.inputs import read_regions
from ..stages.run import Run

T = TypeVar("T")


class Timing(NamedTuple):
    """Seconds for each of the same inputs."""

    work: str
    baseline: str
    ours: np.ndarray
    theirs: np.ndarray

    @property
    def ratio(self) -> float:
        return float(self.theirs.sum() / self.ours.sum())

    @property
    def spread(self) -> tuple[float, float]:
        """The 10th and 90th percentile of the inputs' own ratios."""
        low, high = np.percentile(self.theirs / self.ours, (10, 90))
        return float(low), float(high)


def search(run: Run, images: int) -> Timing:
    """Selective search on one core, over test images."""
    build([run], "prepare")
    pictures = [sample.read(run.image_folder) for sample in run.dataset.test[:images]]
    selective_search(pictures[0])  # Compiling is not part of it.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        seconds = _alternating(
            run, pictures, selective_search, lambda image: selective_search(image, method="opencv")
        )
    finally:
        cv2.setNumThreads(threads)
    return Timing(f"selective search, {len(pictures)} images", "OpenCV's fast mode", *seconds)


def mining(run: Run, images: int) -> Timing:
    """Mining for all classes on one core, with the features already in memory."""
    build([run], "features")
    samples, layer = run.training_samples[:images], run.params.features.layer
    cached = list(read_regions(run, samples, [layer]))

    def mine(solver: str, count: int) -> None:
        settings = run.params.changed({"svm.solver": solver}).svm.model_dump()
        problem = Problem({sample.id for sample in samples[:count]}, **settings)
        train_svms(lambda: cached[:count], layer, len(run.dataset.classes), [problem])

    for solver in ("warm", "liblinear"):  # Compiling and importing are not part of it.
        mine(solver, 1)
    seconds = _alternating(
        run, [len(samples)], lambda n: mine("warm", n), lambda n: mine("liblinear", n)
    )
    return Timing(f"mining, {len(samples)} images", "cold LinearSVC fits", *seconds)


BENCHMARKS = {"search": search, "mining": mining}


def _alternating(run: Run, inputs: Sequence[T], *contenders: Callable[[T], object]) -> np.ndarray:
    """Contenders x inputs of seconds. Taking turns spreads a busy spell over both."""
    seconds = np.zeros((len(contenders), len(inputs)))
    for column, each in enumerate(run.machine.track(inputs, len(inputs), "bench")):
        for row, contender in enumerate(contenders):
            started = time.perf_counter()
            contender(each)
            seconds[row, column] = time.perf_counter() - started
    return seconds
