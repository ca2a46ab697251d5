"""Short trials of a workspace's long stages, on a few of its own images and on its device."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...pipeline.datasets.dataset import Sample
from ...pipeline.detectors.model import Model
from ...pipeline.features.regions import FeatureRows
from ...pipeline.hardware.devices import choose_device, every_device
from ...pipeline.heads.scorer import products
from ...pipeline.proposals.imported import ImportedProposals
from ...pipeline.proposals.proposer import create_proposer
from ...pipeline.proposals.rpn import LearnedProposer, proposing_parts
from ...pipeline.proposals.selective.search import one_opencv_thread
from ...pipeline.training.loop import Objective, Schedule, Trainer
from ...stages.engine.run import Run
from ...stages.proposals import search_spec
from ...stages.results.reading import budget_of, dataset_of, split_of

_IMAGES, _MOST_PIXELS = 32, 50_000_000
_ENOUGH_SECONDS = 0.75
# Mining reads the training rows twice, and regression and the solver cost about as much again.
_READS_OF_A_TRAINING_ROW, _READS_OF_A_SCORED_ROW = 4, 2


class Cost(NamedTuple):
    """Of a whole stage, from nothing."""

    stage: str
    seconds: float
    size: float = 0  # bytes that stay in the store
    scratch: float = 0  # bytes while it runs
    rate: str = ""


def seconds_each(work: Callable[[int], int], first: int, most: int) -> float:
    """`work` takes a count, which doubles until that takes a while. It returns how much it did."""
    work(count := first)  # It warms up.
    while True:
        started = time.perf_counter()
        done = work(count)
        if (seconds := time.perf_counter() - started) > _ENOUGH_SECONDS or count >= most:
            return seconds / done
        count *= 2


class Trial:
    """What the trials of every method share."""

    def __init__(self, run: Run) -> None:
        self.run, self.dataset, self.split = run, dataset_of(run), split_of(run)
        self.device = choose_device(run.machine.device)
        self.devices = len(every_device(run.machine.device))
        self.jobs_at_once = run.machine.cores if self.device.type == "cpu" else 1
        training = self.split.training
        chosen = np.random.default_rng(0).permutation(len(training))[:_IMAGES]
        # Training needs objects, whichever few of them it gets.
        self.samples = sorted((training[i] for i in chosen), key=lambda s: not len(s.gt_boxes))
        self.samples = self.samples[: max(2, _MOST_PIXELS // max(map(area, self.samples)))]
        self.images = [sample.read(run.image_folder) for sample in self.samples]
        self.everything = [*self.dataset.train, *self.dataset.test]

    @property
    def proposals(self) -> list[np.ndarray]:
        """Each image's, within the training images' budget."""
        return [own[: budget_of(self.run, self.samples[0])] for own in self._proposed[0]]

    def regions(self, samples: list[Sample]) -> float:
        """About how many proposals they have together."""
        counts = np.array([len(own) for own in self._proposed[0]])
        budgets = Counter(budget_of(self.run, sample) or np.inf for sample in samples)
        return sum(images * counts.clip(max=most).mean() for most, images in budgets.items())

    def proposing(self) -> Cost:
        boxes, seconds = self._proposed
        hands = (
            self.devices if self.run.params.proposals.method == "rpn" else self.run.machine.cores
        )
        size, count = np.mean([own.nbytes for own in boxes]), len(self.everything)
        return Cost(
            "proposals",
            count * seconds / hands,
            count * float(size),
            rate=rate(seconds / hands, "images"),
        )

    def scoring(self, rows: Callable[[], FeatureRows]) -> Cost:
        """The SVMs, regression and detection, from the time to score the `rows` of one image."""
        weights = np.zeros((len(self.dataset.classes), rows().width), np.float32)

        def score(count: int) -> int:
            return sum(
                products(rows(), [weights], str(self.device))[0].shape[1] for _ in range(count)
            )

        reads = _READS_OF_A_TRAINING_ROW * self.regions(self.split.training)
        reads += _READS_OF_A_SCORED_ROW * self.regions(self.split.scored)
        return Cost("detect", reads * seconds_each(score, 1, 16), rate="with svm and regression")

    def steps(self, objective: Objective, schedule: Schedule) -> Callable[[int], int]:
        """A function that trains for so many steps, and waits for the last."""
        precision = self.run.params.backbone.precision
        losses = Trainer(
            objective, schedule, seed=0, device=self.device, precision=precision
        ).steps()

        def train(count: int) -> int:
            [*islice(losses, count)][-1].item()
            return count

        return train

    @cached_property
    def _proposed(self) -> tuple[list[np.ndarray], float]:
        """Each image's proposals, and the seconds that they take on one core."""
        propose = self._proposer()
        with one_opencv_thread():
            propose(self.samples[0], self.images[0])
            started = time.perf_counter()
            boxes = list(map(propose, self.samples, self.images))
        return boxes, (time.perf_counter() - started) / len(boxes)

    def _proposer(self) -> Callable[[Sample, np.ndarray], np.ndarray]:
        run, own = self.run, self.run.params.proposals
        if (file := run.path("proposals.file")) is None:
            propose = create_proposer(search_spec(run))
        elif own.method == "rpn":
            propose = LearnedProposer(*proposing_parts(Model.load(file)), str(self.device))
        else:
            source = ImportedProposals(file, str(own.layout))
            return lambda sample, _: source.boxes(sample.id, sample.width, sample.height)
        return lambda _, image: propose(image)


def area(sample: Sample) -> int:
    return sample.width * sample.height


def rate(seconds: float, things: str) -> str:
    return f"{1 / seconds:,.{0 if seconds < 0.1 else 2}f} {things} a second"
