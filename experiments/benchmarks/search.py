"""Selective search on one core, beside OpenCV's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...pipeline.proposals.selective.search import one_opencv_thread, selective_search, shrunk
from ...stages.engine.workspace import Workspace
from ...stages.results.reading import (
    dataset_of,
)
from .hardware import least_seconds
from .inputs import built
from .timing import Result, Turns

# In each colour space, a pixel's edge weights, bins and labels are written once and read once.
_BYTES_A_PIXEL = 2 * 2 * (8 + 15 + 8)
_SMALL, _LARGE = 160, 500


def search(workspace: Workspace, images: int) -> Iterator[Result]:
    run = built(workspace, "prepare", images)
    samples = [*dataset_of(run).test, *dataset_of(run).train][:images]
    originals = [sample.read(run.image_folder) for sample in samples]
    selective_search(originals[0])  # Compiling is not part of it.
    for side in (_SMALL, _LARGE):
        pictures = [shrunk(image, side) for image in originals]
        with one_opencv_thread():
            turns = Turns(pictures, selective_search, partial(selective_search, method="opencv"))
        pixels = float(np.mean([picture[..., 0].size for picture in pictures]))
        yield turns.result(
            f"search, one core, an image of up to {side} px ({len(pictures)} of them)",
            "OpenCV's fast mode",
            limit=least_seconds(moved=pixels * _BYTES_A_PIXEL),
        )
