"""Fast R-CNN's head: a softmax and a box for each pooled region, trained with one loss."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import cross_entropy, smooth_l1_loss
from torchvision.ops import clip_boxes_to_image

from ..boxes.anchors import Coder
from ..features.pooling import grown, pool_regions
from ..training.targets import Targets, match, sample
from .prediction import Prediction, ScoredBoxes
from .spec import RegionSpec

_BINS, _CONTEXT = 5, 1.4
_HIDDEN = 512
_SHAKEN_COPIES, _SHAKE = 8, 1.3  # of each object; the deviation of their coded offsets
_CODER = Coder(centre_weight=10, size_weight=5)


class RegionHead(nn.Module):
    """Output 0 is background. One box serves all classes, so that rare ones learn from the rest."""

    def __init__(self, width: int, classes: int, spec: RegionSpec) -> None:
        super().__init__()
        self.spec = spec
        self.hidden = nn.Sequential(
            *(nn.Linear(_BINS**2 * width, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.GELU()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.GELU()),
        )
        self.classes, self.offsets = nn.Linear(_HIDDEN, classes + 1), nn.Linear(_HIDDEN, 4)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def forward(
        self, maps: Sequence[torch.Tensor], regions: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and offsets of every image's regions, one image after another."""
        pooled = [pool_regions(m, grown(own, _CONTEXT), _BINS) for m, own in zip(maps, regions)]
        hidden = self.hidden(torch.cat(pooled).flatten(1))
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def predict(self, cells: torch.Tensor, regions: torch.Tensor) -> Prediction:
        """It looks again at each moved box, whose own fit should count in its score."""
        first = self._look(cells, regions)
        second = self._look(cells, clip_boxes_to_image(first.boxes, (len(cells), cells.shape[1])))
        regressed = ScoredBoxes((first.scores + second.scores) / 2, second.boxes)
        return Prediction(regressed, ScoredBoxes(first.scores, regions))

    def _look(self, cells: torch.Tensor, regions: torch.Tensor) -> ScoredBoxes:
        logits, offsets = self([cells], [regions])
        return ScoredBoxes(logits.softmax(dim=1)[:, 1:], _CODER.decode(regions, offsets))

    def losses(
        self,
        maps: Sequence[torch.Tensor],
        proposals: Sequence[torch.Tensor],
        targets: Sequence[Targets],
    ) -> dict[str, torch.Tensor]:
        regions, labels, wanted = zip(*map(self._examples, proposals, targets))
        logits, offsets = self(maps, regions)
        labels = torch.cat(labels)
        count = max(1, len(labels))
        errors = smooth_l1_loss(offsets[labels > 0], torch.cat(wanted), beta=0.1, reduction="sum")
        return {
            "classes": cross_entropy(logits, labels, reduction="sum") / count,
            "boxes": errors / count,
        }

    def _examples(
        self, proposals: torch.Tensor, targets: Targets
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """An image's sampled regions, their labels, and the foreground's offsets."""
        # Shaken copies of the objects are foreground from the first step, whatever is proposed.
        copies, spec = targets.gt_boxes.repeat(_SHAKEN_COPIES, 1), self.spec
        shaken = _CODER.decode(copies, torch.randn_like(copies) * _SHAKE)
        boxes = torch.cat([targets.gt_boxes, proposals, shaken])
        matches = match(boxes, targets, spec.positive_iou, spec.positive_iou)
        foreground, background = sample(matches, spec.per_image, spec.foreground_fraction)
        objects = matches[foreground]
        return (
            boxes[torch.cat([foreground, background])],
            torch.cat([1 + targets.gt_labels[objects], torch.zeros_like(background)]),
            _CODER.encode(boxes[foreground], targets.gt_boxes[objects]),
        )
