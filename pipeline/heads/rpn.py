"""The region proposal network: an object score and a box for each anchor."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import clip_boxes_to_image, nms

from ..boxes.anchors import Coder, anchors
from ..hardware.padding import MOST_BOXES_FOR_NMS, padded_nms, wants_padding
from ..training.targets import IGNORED, Targets, box_errors, count_of, match, sample
from .neck import Block
from .spec import RpnSpec

# In cells. The paper's three sides come to the last three; the first is for small objects.
SIDES, SHAPES = (2.25, 4.5, 9, 18), (0.5, 1, 2)
_SAMPLED, _POSITIVE_SHARE = 256, 0.5
CANDIDATES_A_PROPOSAL = 6  # before NMS
_SHORTEST_SIDE = 0.1
_CODER = Coder()


class ProposalNetwork(nn.Module):
    def __init__(self, width: int, spec: RpnSpec) -> None:
        super().__init__()
        self.spec, self.block = spec, Block(width)
        self.outputs = nn.Linear(width, len(SIDES) * len(SHAPES) * 5)
        nn.init.normal_(self.outputs.weight, std=0.01)
        nn.init.zeros_(self.outputs.bias)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Images x rows x columns x anchors x 5: a logit, then the offsets."""
        return self.outputs(self.block(maps)).float().unflatten(-1, (-1, 5))

    @torch.no_grad()
    def propose(self, outputs: torch.Tensor) -> torch.Tensor:
        """From one image's outputs to at least one region, best first.

        Training on a GPU gets `max_boxes` of them, of which the last may be empty.
        """
        (rows, columns), spec = outputs.shape[:2], self.spec
        own, flat = _anchors(outputs), outputs.flatten(0, 2)
        logits, best = flat[:, 0].topk(min(len(flat), spec.max_boxes * CANDIDATES_A_PROPOSAL))
        boxes = clip_boxes_to_image(_CODER.decode(own[best], flat[best, 1:]), (rows, columns))
        is_large = (boxes[:, 2:] - boxes[:, :2]).amin(dim=1) >= _SHORTEST_SIDE
        if self.training and wants_padding(boxes) and len(boxes) <= MOST_BOXES_FOR_NMS:
            return padded_nms(boxes, is_large, spec.nms_iou, spec.max_boxes)
        if not len(large := is_large.nonzero()[:, 0]):
            return boxes.new_tensor([[0, 0, columns, rows]])
        kept = nms(boxes[large], logits[large], spec.nms_iou)
        return boxes[large[kept[: spec.max_boxes]]]

    def losses(
        self, outputs: Sequence[torch.Tensor], targets: Sequence[Targets]
    ) -> dict[str, torch.Tensor]:
        sampled, matches, wanted = map(torch.cat, zip(*map(self._examples, outputs, targets)))
        has_object, is_real = matches >= 0, matches != IGNORED
        entropy = binary_cross_entropy_with_logits(
            sampled[:, 0], has_object.float(), is_real.float(), reduction="sum"
        )
        # The paper's weights come to about this: the few positives' boxes count for more.
        return {
            "objectness": entropy / count_of(is_real),
            "anchors": box_errors(sampled[:, 1:], wanted, matches) / count_of(has_object) / 2,
        }

    def _examples(self, outputs: torch.Tensor, targets: Targets) -> tuple[torch.Tensor, ...]:
        """The outputs of an image's sampled anchors, with their matches and offsets."""
        own, spec = _anchors(outputs), self.spec
        matches = match(own, targets, spec.positive_iou, spec.negative_iou, every_object=True)
        rows, matches = sample(matches, _SAMPLED, _POSITIVE_SHARE)
        wanted = _CODER.encode(own[rows], targets.boxes_of(matches))
        return outputs.flatten(0, 2)[rows], matches, wanted


def _anchors(outputs: torch.Tensor) -> torch.Tensor:
    return anchors(outputs.shape[0], outputs.shape[1], SIDES, SHAPES, outputs.device)
