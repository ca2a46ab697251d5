"""Felzenszwalb and Huttenlocher's graph segmentation.

Every pixel starts as a segment. Edges are visited by rising weight, and one joins its two
segments if it is no heavier than either's threshold: the weight that last joined it, plus k / size.
A second pass joins every segment that is still smaller than k to a neighbour.
"""

import numpy as np

from ...hardware.compiling import compiled
from .edges import STEPS, Edges, direction_steps


@compiled(inline="always")
def _root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    # Unsigned indices spare numba its check for negative ones. Most paths are this short.
    root = parent[parent[node]]
    while parent[root] != root:
        root = parent[root]
    parent[node] = root
    return np.uint32(root)


@compiled(inline="always")
def _join(parent: np.ndarray, size: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    swap = (a ^ b) * np.uint32(size[a] < size[b])  # A branch here is a coin toss.
    a, b = np.uint32(a ^ swap), np.uint32(b ^ swap)
    parent[b] = a
    size[a] += size[b]
    return a


@compiled(error_model="numpy")
def segment(edges: Edges, height: int, width: int, k: int) -> tuple[np.ndarray, int]:
    """Label each pixel with its segment, and count the segments. None is smaller than k pixels."""
    pixels = height * width
    steps = np.array(direction_steps(width), np.uint32)
    parent = np.arange(pixels, dtype=np.uint32)
    size = np.ones(pixels, np.uint32)
    tolerance = np.float32(k * STEPS)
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
