"""What a pool5 unit responds to: its top regions, from features that are computed already."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..boxes.suppression import nms
from ..datasets.dataset import Sample
from ..errors import RcnnError
from .regions import Regions

TOP = 16
_NMS_IOU = 0.1
_IMAGES_TO_CHOOSE_BY = 40

Grid = Sequence[int]  # pool5's channels, rows and columns


class Unit(NamedTuple):
    channel: int
    row: int
    column: int


class Response(NamedTuple):
    activation: float  # as a share of its channel's highest, over all cells
    sample: Sample
    box: np.ndarray


def centre_unit(grid: Grid, channel: int) -> Unit:
    _, rows, columns = grid
    return Unit(channel, (rows - 1) // 2, (columns - 1) // 2)


def liveliest_units(images: Iterable[Regions], grid: Grid, count: int) -> list[Unit]:
    """Centre units of the channels that answer most strongly on the first few images."""
    _, row, column = centre_unit(grid, 0)
    peaks = [
        each.features["pool5"].decode().reshape(-1, *grid)[:, :, row, column].max(axis=0)
        for each in islice(images, _IMAGES_TO_CHOOSE_BY)
    ]
    return [centre_unit(grid, int(each)) for each in np.argsort(-np.std(peaks, axis=0))[:count]]


def top_regions(
    images: Iterable[Regions], grid: Grid, units: Sequence[Unit]
) -> list[list[Response]]:
    for unit in units:
        if not all(0 <= index < size for index, size in zip(unit, grid)):
            raise RcnnError(
                f"there is no unit {tuple(unit)}: pool5 has {grid[0]} channels of "
                f"{grid[1]} x {grid[2]} cells, counted from 0"
            )
    best: list[list[Response]] = [[] for _ in units]
    peaks = np.full(len(units), 1e-30)
    for regions in images:
        sample, boxes, features, _ = regions.proposals_only()
        values = features["pool5"].decode().reshape(-1, *grid)
        for index, (channel, row, column) in enumerate(units):
            peaks[index] = max(peaks[index], values[:, channel].max())
            own = values[:, channel, row, column]
            kept = nms(boxes, own, _NMS_IOU)[:TOP]
            best[index] += [Response(float(own[i]), sample, boxes[i].copy()) for i in kept]
            best[index] = sorted(best[index], key=lambda each: -each.activation)[:TOP]
    return [
        [each._replace(activation=each.activation / peak) for each in responses]
        for responses, peak in zip(best, peaks)
    ]
