"""Hard negative mining, for all classes and any number of settings in one read of the features.

A class's positives are its objects' own boxes. For each image in turn, the negatives that the
class's SVM does not yet push past its margin join a cache. Once enough have joined, the SVM is
trained again on the cache, and the negatives that it finds easy are evicted.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...features.regions import Regions
from ...training.labels import is_negative, negative_overlaps
from ..scaling import FeatureScale
from ..scorer import Scorer, products
from .pool import RowPool
from .solvers import SOLVERS, Examples

_HARD, _EASY = -1.0001, -1.2
_ADDITIONS_BEFORE_RETRAINING = 2000


@dataclass(frozen=True)
class SvmConfig:
    """One set of SVMs to train."""

    ids: Collection[str]  # the images to learn from
    negative_iou: float
    c: float
    positive_weight: float
    passes: int
    solver: str


class Round(NamedTuple):
    """One training of one class."""

    label: int
    images: int  # seen so far, over all passes
    positives: int
    negatives: int
    kept: int  # negatives, after eviction
    objective: float  # on the cached examples


def train_svms(
    read: Callable[[], Iterable[Regions]],
    layer: str,
    classes: int,
    configs: Sequence[SvmConfig],
    threads: int = 1,
    device: str = "cpu",
) -> list[tuple[Scorer, list[Round]]]:
    """`read` streams the images, once for the positives and once for each pass of mining.

    A config's result depends neither on the others nor on `threads`.
    """
    miners: list[_Miner] = []
    pool = None

    def slots_in_use() -> Iterator[np.ndarray]:
        return (svm.slots for miner in miners for svm in miner.svms)

    scales = {frozenset(c.ids): FeatureScale(len(c.ids)) for c in configs}
    for regions in read():
        features, sample = regions.features[layer], regions.sample
        if pool is None:
            pool = RowPool(features[:0], slots_in_use)
            miners += [_Miner(config, classes, pool) for config in configs]
        for ids, scale in scales.items():
            if sample.id in ids:
                scale.observe(features)
        slots = pool.add(features[: regions.objects])
        for miner in miners:
            if sample.id in miner.config.ids:
                miner.add_positives(slots, sample.gt_labels)
    assert pool is not None
    for miner in miners:
        miner.scale = scales[frozenset(miner.config.ids)].factor

    # Threads go to whole products and fits, where they cannot change the order of a sum.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as executor:
        for done in range(max(config.passes for config in configs)):
            active = [miner for miner in miners if miner.config.passes > done]
            _mine(read(), layer, pool, active, executor, device, is_first=done == 0)
    return [(miner.scorer(), miner.rounds()) for miner in miners]


def _mine(
    images: Iterable[Regions],
    layer: str,
    pool: RowPool,
    miners: list["_Miner"],
    executor: Executor,
    device: str,
    *,
    is_first: bool,
) -> None:
    for index, regions in enumerate(images):
        present = [miner for miner in miners if regions.sample.id in miner.config.ids]
        if not present:
            continue
        features = regions.features[layer]
        margins = products(features, [miner.weights for miner in present], device, executor.map)
        overlaps = negative_overlaps(regions.sample, regions.boxes, len(present[0].svms))
        keys = (index << 32) + np.arange(len(features))
        found = [
            miner.hard_negatives(own.T, overlaps, None if is_first else keys)
            for miner, own in zip(present, margins)
        ]

        wanted = np.flatnonzero(np.hstack(found).any(axis=1))
        slots = pool.add(features[wanted])
        for miner, hard in zip(present, found):
            miner.add_negatives(slots, keys[wanted], hard[wanted])
        _train(present, executor, is_final=False)
    _train(miners, executor, is_final=True)


def _train(miners: list["_Miner"], executor: Executor, *, is_final: bool) -> None:
    jobs = [(miner, label) for miner in miners for label in miner.due(is_final)]
    list(executor.map(lambda job: job[0].train(job[1], is_final), jobs))


class _Svm:
    """One class's examples, as slots of the pool: positives first, then negatives."""

    def __init__(self) -> None:
        self.slots = np.empty(0, np.int64)
        self.keys = np.empty(0, np.int64)  # Which region of which image each negative is.
        self.duals = np.empty(0)
        self.positives = 0
        self.added = 0
        self.rounds: list[Round] = []


class _Miner:
    """The state of one config."""

    def __init__(self, config: SvmConfig, classes: int, pool: RowPool) -> None:
        self.config, self.pool = config, pool
        self.svms = [_Svm() for _ in range(classes)]
        self.scale = 1.0
        self.images = 0
        # The scale is folded into these. At zero, they find every candidate hard.
        self.weights = np.zeros((classes, pool.features.width), np.float32)
        self.bias = np.zeros(classes, np.float32)

    def add_positives(self, slots: np.ndarray, labels: np.ndarray) -> None:
        for label in np.unique(labels):
            svm = self.svms[label]
            svm.slots = np.append(svm.slots, slots[labels == label])
            svm.positives = len(svm.slots)

    def hard_negatives(
        self, products: np.ndarray, overlaps: np.ndarray, keys: np.ndarray | None
    ) -> np.ndarray:
        """A regions x classes mask. Regions that are cached, by their `keys`, are left out."""
        hard = products + self.bias > _HARD
        hard &= is_negative(overlaps, self.config.negative_iou)
        hard &= np.array([svm.positives > 0 for svm in self.svms])
        if keys is not None:
            for label in np.flatnonzero(hard.any(axis=0)):
                cached = self.svms[label].keys
                hard[cached[(cached >= keys[0]) & (cached <= keys[-1])] - keys[0], label] = False
        return hard

    def add_negatives(self, slots: np.ndarray, keys: np.ndarray, hard: np.ndarray) -> None:
        self.images += 1
        for label in np.flatnonzero(hard.any(axis=0)):
            svm, rows = self.svms[label], np.flatnonzero(hard[:, label])
            svm.slots = np.concatenate([svm.slots, slots[rows]])
            svm.keys = np.concatenate([svm.keys, keys[rows]])
            svm.added += len(rows)

    def due(self, is_final: bool) -> list[int]:
        if is_final:
            return [label for label, svm in enumerate(self.svms) if len(svm.keys)]
        return [
            label
            for label, svm in enumerate(self.svms)
            if svm.added > (_ADDITIONS_BEFORE_RETRAINING if svm.rounds else 0)
        ]

    def train(self, label: int, is_final: bool) -> None:
        svm, config = self.svms[label], self.config
        positive = np.arange(len(svm.slots)) < svm.positives
        examples = Examples(
            self.pool.features.times(self.scale),
            svm.slots,
            np.where(positive, 1.0, -1.0),
            config.c * np.where(positive, config.positive_weight, 1.0),
        )
        duals = np.pad(svm.duals, (0, len(svm.slots) - len(svm.duals)))
        solution = SOLVERS[config.solver](examples, duals, is_final)
        self.weights[label], self.bias[label] = solution.weights * self.scale, solution.bias

        kept, negatives = positive | (solution.scores >= _EASY), len(svm.keys)
        svm.slots, svm.duals, svm.keys = svm.slots[kept], duals[kept], svm.keys[kept[~positive]]
        svm.added = 0
        objective = solution.objective(examples)
        svm.rounds.append(
            Round(label, self.images, svm.positives, negatives, len(svm.keys), objective)
        )

    def scorer(self) -> Scorer:
        trained = np.array([bool(svm.rounds) for svm in self.svms])
        return Scorer(self.weights, self.bias, trained)

    def rounds(self) -> list[Round]:
        return [each for svm in self.svms for each in svm.rounds]
