"""What a pool5 unit responds to: its top regions among the scored images, from the cache."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..pipeline.boxes import nms
from ..pipeline.datasets.dataset import Sample
from ..pipeline.errors import RcnnError
from ..stages.inputs import read_regions
from ..stages.run import Run

TOP = 16
_NMS_IOU = 0.1
_TILE, _GAP = 96, 2
_IMAGES_TO_CHOOSE_BY = 40
# Pixels of the input that one unit sees. In deeper networks it sees them all.
_RECEPTIVE_FIELDS = {"alexnet": 195, "vgg16": 212}


class Unit(NamedTuple):
    channel: int
    row: int
    column: int


class Response(NamedTuple):
    activation: float  # as a share of its channel's highest, over all cells
    sample: Sample
    box: np.ndarray


def centre_unit(run: Run, channel: int) -> Unit:
    _, rows, columns = run.result("finetune").meta["grid"]
    return Unit(channel, (rows - 1) // 2, (columns - 1) // 2)


def liveliest_units(run: Run, count: int) -> list[Unit]:
    """Centre units of the channels that answer most strongly on the first few images."""
    grid, (_, row, column) = run.result("finetune").meta["grid"], centre_unit(run, 0)
    images = islice(read_regions(run, run.scored_samples, ["pool5"]), _IMAGES_TO_CHOOSE_BY)
    peaks = [
        each.features["pool5"].decode().reshape(-1, *grid)[:, :, row, column].max(axis=0)
        for each in images
    ]
    return [centre_unit(run, int(each)) for each in np.argsort(-np.std(peaks, axis=0))[:count]]


def top_regions(run: Run, units: Sequence[Unit], samples: Sequence[Sample]) -> list[list[Response]]:
    grid = run.result("finetune").meta["grid"]
    for unit in units:
        if not all(0 <= index < size for index, size in zip(unit, grid)):
            raise RcnnError(
                f"there is no unit {tuple(unit)}: pool5 has {grid[0]} channels of "
                f"{grid[1]} x {grid[2]} cells, counted from 0"
            )
    best: list[list[Response]] = [[] for _ in units]
    peaks = np.full(len(units), 1e-30)
    for regions in run.machine.track(read_regions(run, samples, ["pool5"]), len(samples), "units"):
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


def unit_strip(run: Run, unit: Unit, responses: Sequence[Response]) -> Image.Image:
    """The regions as the network saw them, with the activation and the receptive field."""
    from ..stages.previews import warp_of  # It brings in torch, which batch reports do without.

    warp, network = warp_of(run), run.result("finetune").meta
    half = _RECEPTIVE_FIELDS.get(network["spec"]["name"], 0) / 2 * _TILE / warp.size
    centre = (np.array([unit.column, unit.row]) + 0.5) * _TILE / network["grid"][1]
    field = np.clip([*centre - half, *centre + half], 0, _TILE - 1).tolist()

    strip = Image.new("RGB", (TOP * (_TILE + _GAP), _TILE + _GAP), "white")
    for place, (activation, sample, box) in enumerate(responses):
        seen = warp.pictures(sample.read(run.image_folder), box[None])[0]
        tile = Image.fromarray(seen).resize((_TILE, _TILE), Image.Resampling.LANCZOS)
        pen = ImageDraw.Draw(tile)
        if half:
            pen.rectangle(field, outline="white")
        pen.text((3, 2), f"{activation:.2f}", "white", stroke_width=1, stroke_fill="black")
        strip.paste(tile, (place * (_TILE + _GAP), 0))
    return strip
