"""Winograd convolution's inner loops: from pixels to transformed tiles, and back."""

from typing import NamedTuple

import numpy as np
from numba import prange

from .compiling import compiled

SPAN = 9  # the most pixels along a tile's side
LANES = 64  # channels transformed together; a constant, so that the loops vectorise
_ROW = SPAN * LANES


class Tiling(NamedTuple):
    """Tiles of `step` x `step` outputs, `down` x `across` to an image, counted from `first`."""

    first: int
    down: int
    across: int
    step: int
    padding: int


@compiled(parallel=True)
def transform_in_parallel(
    pixels: np.ndarray,
    tiles: np.ndarray,
    matrix: np.ndarray,
    bias: np.ndarray | None,
    tiling: Tiling,
    span: tuple[int, ...],
    threads: int,
) -> None:
    count = tiles.shape[1]
    for thread in prange(threads):
        start, end = count * thread // threads, count * (thread + 1) // threads
        transform_tiles(pixels, tiles, matrix, bias, tiling, span, start, end)


@compiled(fastmath=True)
def transform_tiles(
    pixels: np.ndarray,
    tiles: np.ndarray,
    matrix: np.ndarray,
    bias: np.ndarray | None,
    tiling: Tiling,
    span: tuple[int, ...],
    start: int,
    end: int,
) -> None:
    """Fill `tiles[:, start:end]` from `pixels`; or, given a `bias` to add, `pixels` from them.

    `pixels` is images x height x width x channels, and `tiles` is points x tiles x channels.
    Only the length of `span` counts: numba knows a tuple's, and unrolls over it.
    """
    first, down, across, step, padding = tiling
    _, height, width, channels = pixels.shape
    all_pixels, all_tiles, a_point = pixels.ravel(), tiles.ravel(), tiles[0].size
    tile = np.empty(SPAN * _ROW, np.float32)
    half_done, nothing = np.empty_like(tile), np.zeros(LANES, np.float32)
    for index in range(start, end):
        image, place = divmod(first + index, down * across)
        top, left = place // across * step, place % across * step
        for lane in range(0, channels, LANES):
            corner = ((image * height + top) * width + left) * channels + lane
            slot = index * channels + lane
            for i in range(len(span)):
                for j in range(len(span)):
                    y, x, cell = i - padding, j - padding, i * _ROW + j * LANES
                    if bias is not None:
                        _copy(all_tiles, (i * len(span) + j) * a_point + slot, tile, cell)
                    elif 0 <= top + y < height and 0 <= left + x < width:
                        _copy(all_pixels, corner + (y * width + x) * channels, tile, cell)
                    else:
                        _copy(nothing, 0, tile, cell)
            for i in range(len(matrix)):
                _mix(matrix, i, tile, 0, _ROW, half_done, i * _ROW, len(span) * LANES, span)
            if bias is None:
                for i in range(len(span)):
                    for j in range(len(span)):
                        point = (i * len(span) + j) * a_point + slot
                        _mix(matrix, j, half_done, i * _ROW, LANES, all_tiles, point, LANES, span)
            else:
                for i in range(min(step, height - top)):
                    for j in range(min(step, width - left)):
                        pixel = corner + (i * width + j) * channels
                        _mix(matrix, j, half_done, i * _ROW, LANES, all_pixels, pixel, LANES, span)
                        for k in range(LANES):
                            all_pixels[np.uint64(pixel + k)] += bias[np.uint64(lane + k)]


# Both take offsets, since slices cost a reference count and signed indices a check.
@compiled(inline="always")
def _copy(source: np.ndarray, start: int, target: np.ndarray, place: int) -> None:
    for lane in range(LANES):
        target[np.uint64(place + lane)] = source[np.uint64(start + lane)]


@compiled(fastmath=True, inline="always")
def _mix(
    matrix: np.ndarray,
    row: int,
    source: np.ndarray,
    start: int,
    stride: int,
    target: np.ndarray,
    place: int,
    length: int,
    span: tuple[int, ...],
) -> None:
    """Sum runs of `length` values that lie `stride` apart, weighed by a row of the matrix."""
    for lane in range(length):
        total = np.float32(0)
        for k in range(len(span)):
            total += matrix[np.uint64(row), k] * source[np.uint64(start + k * stride + lane)]
        target[np.uint64(place + lane)] = total
