"""What a trained head makes of one image's map. Boxes are measured in cells."""

from typing import NamedTuple

import torch


class ScoredBoxes(NamedTuple):
    scores: torch.Tensor  # N x classes
    boxes: torch.Tensor


class Prediction(NamedTuple):
    regressed: ScoredBoxes
    plain: ScoredBoxes | None = None  # the regions as they came; a one-stage head has none
