"""Fast R-CNN's head: a softmax and a box for each pooled region, trained with one loss."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.ops import box_area, clip_boxes_to_image

from ..boxes.anchors import Coder
from ..features.pooling import grown, max_pool_regions, pool_regions
from ..hardware.batching import pooling_batches
from ..training.targets import IGNORED, Targets, box_errors, count_of, match, sample
from .prediction import Prediction, ScoredBoxes
from .spec import RegionSpec

BINS = 5
HIDDEN = 512
_FC_UNITS = 4096
_SHAKEN_COPIES, _SHAKE = 8, 1.3  # of each object; the deviation of their coded offsets
_SECOND_LOOKS = 300
_CODER = Coder(centre_weight=10, size_weight=5)


class RegionHead(nn.Module):
    """Output 0 is background. One box serves all classes, so that rare ones learn from the rest."""

    def __init__(self, width: int, classes: int, spec: RegionSpec) -> None:
        super().__init__()
        self.spec, units = spec, _FC_UNITS if spec.fc6_bins else HIDDEN
        if spec.fc6_bins:
            self.hidden = nn.Sequential(
                *(nn.Linear(spec.fc6_bins**2 * width, units), nn.ReLU(), nn.Dropout()),
                *(nn.Linear(units, units), nn.ReLU(), nn.Dropout()),
            )
        else:
            self.hidden = nn.Sequential(
                *(nn.Linear(BINS**2 * width, units), nn.LayerNorm(units), nn.GELU()),
                *(nn.Linear(units, units), nn.GELU()),
            )
        self.classes, self.offsets = nn.Linear(units, classes + 1), nn.Linear(units, 4)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def forward(
        self, maps: Sequence[torch.Tensor], regions: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits and offsets of every image's regions, one image after another."""
        hidden = self.hidden(torch.cat(list(map(self._pool, maps, regions))).flatten(1))
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def _pool(self, cells: torch.Tensor, regions: torch.Tensor) -> torch.Tensor:
        if self.spec.fc6_bins:
            return max_pool_regions(cells, regions, self.spec.fc6_bins)
        return pool_regions(cells, grown(regions), BINS)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor) -> Prediction:
        """It looks again at the best moved boxes, whose own fit should count in their scores."""
        first = self._look(cells, regions)
        best = first.scores.amax(dim=1).topk(min(len(regions), _SECOND_LOOKS)).indices
        moved = clip_boxes_to_image(first.boxes[best], (len(cells), cells.shape[1]))
        second = self._look(cells, moved)
        scores = first.scores.index_add(0, best, second.scores) / 2
        regressed = ScoredBoxes(scores, first.boxes.index_copy(0, best, second.boxes))
        return Prediction(regressed, ScoredBoxes(first.scores, regions))

    def _look(self, cells: torch.Tensor, regions: torch.Tensor) -> ScoredBoxes:
        outputs = [self([cells], [batch]) for batch in pooling_batches(regions)]
        logits, offsets = map(torch.cat, zip(*outputs))
        return ScoredBoxes(logits.softmax(dim=1)[:, 1:], _CODER.decode(regions, offsets))

    def losses(
        self,
        maps: Sequence[torch.Tensor],
        proposals: Sequence[torch.Tensor],
        targets: Sequence[Targets],
    ) -> dict[str, torch.Tensor]:
        regions, *parts = zip(*map(self._examples, proposals, targets))
        (logits, offsets), (matches, labels, wanted) = self(maps, regions), map(torch.cat, parts)
        count = count_of(is_real := matches != IGNORED)
        entropy = cross_entropy(logits, labels, reduction="none").where(is_real, 0).sum()
        return {"classes": entropy / count, "boxes": box_errors(offsets, wanted, matches) / count}

    def _examples(self, proposals: torch.Tensor, targets: Targets) -> tuple[torch.Tensor, ...]:
        """An image's sampled regions, with their matches, labels and offsets."""
        # Shaken copies of the objects are foreground from the first step, whatever is proposed.
        copies, spec = targets.gt_boxes.repeat(_SHAKEN_COPIES, 1), self.spec
        shaken = _CODER.decode(copies, torch.randn_like(copies) * _SHAKE)
        boxes = torch.cat([targets.gt_boxes, proposals, shaken])
        matches = match(boxes, targets, spec.positive_iou, spec.positive_iou)
        matches = matches.where(box_area(boxes) > 0, IGNORED)  # Empty ones pad a GPU's proposals.
        rows, matches = sample(matches, spec.per_image, spec.foreground_fraction)
        wanted = _CODER.encode(boxes[rows], targets.boxes_of(matches))
        return boxes[rows], matches, targets.labels_of(matches), wanted
