"""A contact sheet of warped regions, so that users see what the network sees."""

import numpy as np
from PIL import Image

from ..pipeline.drawing import jpeg_bytes
from ..pipeline.network.warp import Warp
from .inputs import read_proposals
from .run import Run

_ROWS, _COLUMNS, _OBJECTS = 6, 8, 2
_GAP = 2


def warp_of(run: Run) -> Warp:
    network = run.result("finetune").meta
    spec = network["spec"]
    return Warp(spec["size"], spec["context"], spec["mode"], network["mean"], network["std"])


def contact_sheet(run: Run) -> bytes:
    """A JPEG with a row for each of the first training images: objects, then proposals."""
    warp, proposals = warp_of(run), read_proposals(run)
    samples, step = run.dataset.train[:_ROWS], warp.size + _GAP
    sheet = Image.new("RGB", (_COLUMNS * step, len(samples) * step), "white")
    for row, sample in enumerate(samples):
        boxes = np.vstack([sample.training_boxes[:_OBJECTS], proposals[sample.id]])[:_COLUMNS]
        for column, picture in enumerate(warp.pictures(sample.read(run.image_folder), boxes)):
            sheet.paste(Image.fromarray(picture), (column * step, row * step))
    return jpeg_bytes(sheet)
