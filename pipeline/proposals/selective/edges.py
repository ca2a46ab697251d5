"""The edges of an 8-connected pixel grid, weighed by colour distance and sorted."""

from typing import NamedTuple

import numpy as np

from ...hardware.compiling import compiled

# Weights are rounded to 1/128 of a grey level. The largest, 255 * sqrt(3), then fits 16 bits,
# so that one counting sort orders the edges.
STEPS = 128
_NO_EDGE = 0xFFFF


class Edges(NamedTuple):
    """Pixel edges by rising weight: `codes[ends[w - 1]:ends[w]]` weigh w / 128.

    A code is 4 * pixel + direction, with directions right, down-left, down and down-right.
    """

    codes: np.ndarray
    ends: np.ndarray


@compiled(inline="always")
def direction_steps(width: int) -> tuple[int, int, int, int]:
    """How many pixels further on each direction leads."""
    return 1, width - 1, width, width + 1


def edge_weights(smooth: np.ndarray) -> np.ndarray:
    """Directions x pixels, for a 3 x height x width image."""
    _, height, width = smooth.shape
    planes = smooth.reshape(3, -1)
    weights = np.full((4, height * width), _NO_EDGE, np.uint16)
    for direction, step in enumerate(direction_steps(width)):
        _distances(planes, step, weights[direction])
    grid = weights.reshape(4, height, width)
    grid[0, :, -1] = grid[1, :, 0] = grid[3, :, -1] = _NO_EDGE
    return weights


def sorted_edges(weights: np.ndarray) -> Edges:
    return Edges(*_counting_sort(weights))


@compiled(fastmath=True)
def _distances(planes: np.ndarray, step: int, out: np.ndarray) -> None:
    a, b, c = planes[0], planes[1], planes[2]
    next_a, next_b, next_c = a[step:], b[step:], c[step:]
    for i in range(len(next_a)):
        da, db, dc = a[i] - next_a[i], b[i] - next_b[i], c[i] - next_c[i]
        out[i] = np.int32(np.sqrt(da * da + db * db + dc * dc) * np.float32(STEPS) + 0.5)


@compiled()
def prune_edges(weights: np.ndarray, width: int) -> np.ndarray:
    """Drop the heaviest edge of each triangle of pixels, which is most edges.

    The minimum spanning tree stays. Segments can still differ a little where three of them meet,
    and one has stopped growing. Diagonals lose ties.
    """
    kept = weights.copy()
    cells = max(0, weights.shape[1] - width - 1)
    # The six edges of each 2 x 2 cell of pixels, as the direction and pixel that hold them.
    top, bottom, left, right = (0, 0), (0, width), (2, 0), (2, 1)
    falling, rising = (3, 0), (1, 1)
    for flat, upright, slant in (
        (top, right, falling),
        (bottom, left, falling),
        (top, left, rising),
        (bottom, right, rising),
    ):
        for edge, first, second, on_tie in (
            (flat, upright, slant, 0),
            (upright, flat, slant, 0),
            (slant, flat, upright, 1),
        ):
            own, out = weights[edge[0], edge[1] :], kept[edge[0], edge[1] :]
            a, b = weights[first[0], first[1] :], weights[second[0], second[1] :]
            for i in range(cells):
                is_heaviest = np.int32(own[i] + on_tie) > np.int32(max(a[i], b[i]))
                out[i] |= np.uint16(_NO_EDGE * is_heaviest)
    return kept


@compiled()
def _counting_sort(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Gathering the edges first needs no branch, which their gaps would keep mispredicting.
    present, levels = np.empty(weights.size, np.uint32), np.empty(weights.size, np.uint16)
    count = np.uint64(0)
    for pixel in range(weights.shape[1]):
        for direction in range(4):
            present[count], levels[count] = 4 * pixel + direction, weights[direction, pixel]
            count += np.uint64(weights[direction, pixel] != _NO_EDGE)
    cursor = np.zeros(_NO_EDGE, np.uint32)
    for weight in levels[:count]:
        cursor[weight] += 1
    total = 0
    for weight in range(len(cursor)):
        cursor[weight], total = total, total + cursor[weight]
    codes = np.empty(count, np.uint32)
    for code, weight in zip(present[:count], levels):
        codes[cursor[weight]] = code
        cursor[weight] += 1
    return codes, cursor
