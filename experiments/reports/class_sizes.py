"""How much of each class there is to judge by."""

from typing import NamedTuple

import numpy as np

from ...pipeline.evaluation.voc import GroundTruth

FEWEST_IMAGES = 5  # Resampling fewer only repeats the same few, and so feigns certainty.


class ClassSize(NamedTuple):
    objects: int
    has_interval: bool


def class_sizes(truth: GroundTruth) -> dict[str, ClassSize]:
    sizes = {}
    for label, name in enumerate(truth.classes):
        images = truth.images[truth.counted & (truth.labels == label)]
        sizes[name] = ClassSize(len(images), len(np.unique(images)) >= FEWEST_IMAGES)
    return sizes
