"""YOLO's head: the cell of a 7 x 7 grid that holds an object's centre predicts it."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import one_hot
from torchvision.ops import box_iou

from ..boxes.anchors import anchors, per_axis
from ..features.pooling import pool_regions
from ..training.targets import NEGATIVE, Targets, smallest_of, without_crowds
from .neck import Block
from .prediction import Prediction, ScoredBoxes

SIDE = 7
_BOX_WEIGHT, _EMPTY_WEIGHT = 5, 0.5


class GridHead(nn.Module):
    """A cell's outputs are the classes, a confidence, the centre's place in the cell, and the
    square roots of the box's shares of the image's width and height."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.layers = nn.Sequential(Block(width), Block(width), nn.Linear(width, classes + 5))
        nn.init.normal_(self.layers[-1].weight, std=0.01)  # type: ignore[arg-type]
        nn.init.constant_(self.layers[-1].bias[-4:], 0.5)  # type: ignore[index]

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Images x 49 x outputs."""
        grids = [pool_regions(each, _whole(each)[None], SIDE) for each in maps]
        return self.layers(torch.cat(grids)).float().flatten(1, 2)

    def predict(self, cells: torch.Tensor) -> Prediction:
        classes, confidence, places = self([cells])[0].split([self.classes, 1, 4], dim=1)
        boxes = _decode(places) * _whole(cells)[2:].repeat(2) / SIDE
        return Prediction(ScoredBoxes(classes.clamp(0, 1) * confidence.clamp(0, 1), boxes))

    def losses(
        self, maps: Sequence[torch.Tensor], targets: Sequence[Targets]
    ) -> dict[str, torch.Tensor]:
        errors = torch.stack(list(map(self._squared_errors, self(maps), targets))).mean(dim=0)
        return dict(zip(("classes", "confidence", "boxes"), errors))

    def _squared_errors(self, outputs: torch.Tensor, targets: Targets) -> torch.Tensor:
        classes, confidence, places = outputs.split([self.classes, 1, 4], dim=1)
        scale = per_axis(SIDE / targets.columns, SIDE / targets.rows, outputs.device)
        cells, boxes = _cells(outputs.device), targets.gt_boxes * scale
        holds = (_centres(boxes).floor().clamp(max=SIDE - 1)[:, None] == cells[:, :2]).all(dim=-1)
        matches = without_crowds(smallest_of(holds, boxes), cells / scale, targets)
        objects, labels = targets.boxes_of(matches) * scale, targets.labels_of(matches)
        shares = (objects[:, 2:] - objects[:, :2]) / SIDE
        wanted = torch.cat([_centres(objects) - cells[:, :2], shares.sqrt()], dim=1)
        fit = box_iou(_decode(places.detach())[:, None], objects[:, None])[:, 0]
        full, empty = (matches >= 0)[:, None], (matches == NEGATIVE)[:, None]
        return torch.stack([
            (full * (classes - one_hot(labels, self.classes + 1)[:, 1:])).square().sum(),
            (full * (confidence - fit).square() + _EMPTY_WEIGHT * empty * confidence**2).sum(),
            _BOX_WEIGHT * (full * (places - wanted)).square().sum(),
        ])  # fmt: skip


def _centres(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _whole(cells: torch.Tensor) -> torch.Tensor:
    """The box of all of a map: the unit box, stretched."""
    return _cells(cells.device)[0] * per_axis(cells.shape[1], cells.shape[0], cells.device)


def _cells(device: torch.device) -> torch.Tensor:
    return anchors(SIDE, SIDE, [1], [1], device)


def _decode(places: torch.Tensor) -> torch.Tensor:
    """Boxes, measured in the grid's cells."""
    centres, halves = _cells(places.device)[:, :2] + places[:, :2], SIDE * places[:, 2:] ** 2 / 2
    return torch.cat([centres - halves, centres + halves], dim=1)
