"""The region proposal network: an object score and a box for each anchor."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss
from torchvision.ops import clip_boxes_to_image, nms, remove_small_boxes

from ..boxes.anchors import Coder, anchors
from ..training.targets import Targets, match, sample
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
        """From one image's outputs to at least one region, best first."""
        rows, columns = outputs.shape[:2]
        own, flat = _anchors(outputs), outputs.flatten(0, 2)
        logits, best = flat[:, 0].topk(min(len(flat), self.spec.max_boxes * CANDIDATES_A_PROPOSAL))
        boxes = clip_boxes_to_image(_CODER.decode(own[best], flat[best, 1:]), (rows, columns))
        if not len(large := remove_small_boxes(boxes, _SHORTEST_SIDE)):
            return boxes.new_tensor([[0, 0, columns, rows]])
        kept = nms(boxes[large], logits[large], self.spec.nms_iou)
        return boxes[large[kept[: self.spec.max_boxes]]]

    def losses(
        self, outputs: Sequence[torch.Tensor], targets: Sequence[Targets]
    ) -> dict[str, torch.Tensor]:
        logits, labels, offsets, wanted = map(
            torch.cat, zip(*map(self._examples, outputs, targets))
        )
        errors = smooth_l1_loss(offsets, wanted, beta=0.1, reduction="sum")
        entropy = binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        # The paper's weights come to about this: the few positives' boxes count for more.
        return {
            "objectness": entropy / max(1, len(logits)),
            "anchors": errors / max(1, len(offsets)) / 2,
        }

    def _examples(self, outputs: torch.Tensor, targets: Targets) -> tuple[torch.Tensor, ...]:
        own, flat, spec = _anchors(outputs), outputs.flatten(0, 2), self.spec
        matches = match(own, targets, spec.positive_iou, spec.negative_iou, every_object=True)
        positives, negatives = sample(matches, _SAMPLED, _POSITIVE_SHARE)
        both = torch.cat([positives, negatives])
        wanted = _CODER.encode(own[positives], targets.gt_boxes[matches[positives]])
        return flat[both, 0], (matches[both] >= 0).float(), flat[positives, 1:], wanted


def _anchors(outputs: torch.Tensor) -> torch.Tensor:
    return anchors(outputs.shape[0], outputs.shape[1], SIDES, SHAPES, outputs.device)
