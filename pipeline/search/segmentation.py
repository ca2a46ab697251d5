"""Felzenszwalb and Huttenlocher's graph segmentation, on an 8-connected pixel grid."""

from typing import NamedTuple

import numpy as np
from numba import njit

# Weights are rounded to 1/128 of a grey level. The largest, 255 * sqrt(3), then fits 16 bits,
# so that one counting sort orders the edges.
_STEPS = 128
_NO_EDGE = 0xFFFF


class Edges(NamedTuple):
    """Pixel edges by rising weight: `codes[ends[w - 1]:ends[w]]` weigh w / 128.

    A code is 4 * pixel + direction, with directions right, down-left, down and down-right.
    """

    codes: np.ndarray
    ends: np.ndarray


def sorted_edges(smooth: np.ndarray) -> Edges:
    """The edges of a 3 x height x width image. They serve every value of k."""
    _, height, width = smooth.shape
    planes = smooth.reshape(3, -1)
    weights = np.full((4, height * width), _NO_EDGE, np.uint16)
    for direction, step in enumerate((1, width - 1, width, width + 1)):
        _distances(planes, step, weights[direction])
    grid = weights.reshape(4, height, width)
    grid[0, :, -1] = grid[1, :, 0] = grid[3, :, -1] = _NO_EDGE
    return Edges(*_counting_sort(weights))


@njit(cache=True, fastmath=True, nogil=True)
def _distances(planes: np.ndarray, step: int, out: np.ndarray) -> None:
    a, b, c = planes[0], planes[1], planes[2]
    next_a, next_b, next_c = a[step:], b[step:], c[step:]
    for i in range(len(next_a)):
        da, db, dc = a[i] - next_a[i], b[i] - next_b[i], c[i] - next_c[i]
        out[i] = np.int32(np.sqrt(da * da + db * db + dc * dc) * np.float32(_STEPS) + 0.5)


@njit(cache=True, nogil=True)
def _counting_sort(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cursor = np.zeros(_NO_EDGE + 1, np.uint32)
    for weight in weights.ravel():
        cursor[weight] += 1
    total = 0
    for weight in range(len(cursor)):
        cursor[weight], total = total, total + cursor[weight]
    codes = np.empty(weights.size, np.uint32)
    for pixel in range(weights.shape[1]):
        for direction in range(4):
            weight = weights[direction, pixel]
            codes[cursor[weight]] = 4 * pixel + direction
            cursor[weight] += 1
    return codes, cursor[:_NO_EDGE]


@njit(cache=True, inline="always")
def _root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    # Unsigned indices spare numba its check for negative ones. Most paths are this short.
    root = parent[parent[node]]
    while parent[root] != root:
        root = parent[root]
    parent[node] = root
    return np.uint32(root)


@njit(cache=True, inline="always")
def _join(parent: np.ndarray, size: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    if size[a] < size[b]:
        a, b = b, a
    parent[b] = a
    size[a] += size[b]
    return a


@njit(cache=True, nogil=True, error_model="numpy")
def segment(edges: Edges, height: int, width: int, k: int) -> tuple[np.ndarray, int]:
    """Label each pixel with its segment, and count the segments. None is smaller than k pixels."""
    pixels = height * width
    steps = np.array([1, width - 1, width, width + 1], np.uint32)
    parent = np.arange(pixels, dtype=np.uint32)
    size = np.ones(pixels, np.uint32)
    tolerance = np.float32(k * _STEPS)
    threshold = np.full(pixels, tolerance, np.float32)

    # Only an edge that was refused beside a small segment can matter to the second pass.
    refused = np.empty((len(edges.codes), 2), np.uint32)
    refusals = start = 0
    for weight, end in enumerate(edges.ends):
        for code in edges.codes[start:end]:
            pixel = np.uint32(code >> 2)
            a, b = _root(parent, pixel), _root(parent, np.uint32(pixel + steps[code & 3]))
            if a == b:
                continue
            if weight <= min(threshold[a], threshold[b]):
                joined = _join(parent, size, a, b)
                threshold[joined] = np.float32(weight) + tolerance / np.float32(size[joined])
            else:
                refused[refusals, 0], refused[refusals, 1] = a, b
                refusals += min(size[a], size[b]) < k
        start = np.int64(end)

    for i in range(refusals):
        a, b = _root(parent, refused[i, 0]), _root(parent, refused[i, 1])
        if a != b and min(size[a], size[b]) < k:
            _join(parent, size, a, b)

    labels = np.full(pixels, -1, np.int32)
    count = 0
    for pixel in range(pixels):
        root = _root(parent, np.uint32(pixel))
        if labels[root] < 0:
            labels[root] = count
            count += 1
        labels[pixel] = labels[root]
    return labels.reshape(height, width), count
