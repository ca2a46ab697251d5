"""A model's own proposer."""

import numpy as np

from ..features.spec import Weights
from ..proposals.budget import select_proposals
from ..proposals.proposer import Proposer, create_proposer
from .settings import Settings


def proposer_of(settings: Settings, tensors: dict[str, Weights], device: str | None) -> Proposer:
    """With the budget of training."""
    spec = settings.search
    assert spec
    if spec.method == "rpn":
        from ..proposals.rpn import LearnedProposer  # It brings torchvision, which is slow.

        propose = LearnedProposer(spec.options, tensors, device)
    else:
        propose = create_proposer(spec)

    def within_budget(image: np.ndarray) -> np.ndarray:
        budget, (height, width) = (settings.max_boxes, settings.shape_prior), image.shape[:2]
        return select_proposals(propose(image), *budget, width, height)

    return within_budget
