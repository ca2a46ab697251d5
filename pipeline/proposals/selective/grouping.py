"""Hierarchical grouping: merge the most similar neighbours until one region is left."""

import heapq

import numpy as np

from ...hardware.compiling import compiled
from .segments import Segments


@compiled(fastmath=True, inline="always")
def _joint_box(boxes: np.ndarray, a: int, b: int) -> tuple[int, int, int, int]:
    return (
        min(boxes[a, 0], boxes[b, 0]),
        min(boxes[a, 1], boxes[b, 1]),
        max(boxes[a, 2], boxes[b, 2]),
        max(boxes[a, 3], boxes[b, 3]),
    )


@compiled(fastmath=True, error_model="numpy")
def _cost(histograms: np.ndarray, boxes: np.ndarray, a: int, b: int, image_area: float) -> float:
    """Minus the similarity, up to a constant.

    The size cue, 1 - (a + b) / A, and the fill cue, 1 - (box - a - b) / A, sum to 2 - box / A.
    """
    first, second = histograms[a], histograms[b]
    shared = np.float32(0)
    for i in range(len(first)):
        shared += first[i] if first[i] < second[i] else second[i]
    x1, y1, x2, y2 = _joint_box(boxes, a, b)
    return (x2 - x1) * (y2 - y1) / image_area - float(shared)


def merges(segments: Segments, *, with_colour: bool) -> tuple[np.ndarray, np.ndarray]:
    """The box that each merge makes, in order, and the region that each is merged into.

    Regions are numbered as they arise, after the segments. The last is the whole image.
    """
    cues = np.hstack([segments.colour, segments.texture]) if with_colour else segments.texture
    count = len(cues)
    # Rows for the merged regions follow the segments' own.
    histograms, sizes, boxes = (
        np.concatenate([part, np.empty_like(part[1:])])
        for part in (cues, segments.sizes, segments.boxes)
    )
    merged_into, area = np.arange(len(sizes)), float(segments.sizes.sum())
    if count > 1:
        _merge(histograms, sizes, boxes, merged_into, segments.neighbours, area)
    return boxes[count:], merged_into


@compiled(fastmath=True, error_model="numpy")
def _merge(
    histograms: np.ndarray,
    sizes: np.ndarray,
    boxes: np.ndarray,
    merged_into: np.ndarray,
    pairs: np.ndarray,
    area: float,
) -> None:
    total = len(sizes)
    # Neighbour lists are linked: entry e names region `neighbour[e]`, and `following[e]` is next.
    neighbour = pairs.ravel().copy()
    following = np.empty(len(neighbour), np.int64)
    head = np.full(total, -1)
    for entry in range(len(neighbour)):
        owner = neighbour[entry ^ 1]
        following[entry], head[owner] = head[owner], entry

    seen_by = np.full(total, -1)
    heap = [(_cost(histograms, boxes, a, b, area), a * total + b) for a, b in pairs]
    heapq.heapify(heap)

    new = (total + 1) // 2
    while new < total:
        a, b = divmod(heapq.heappop(heap)[1], total)
        if merged_into[a] != a or merged_into[b] != b:
            continue
        merged_into[a] = merged_into[b] = seen_by[new] = new
        sizes[new] = sizes[a] + sizes[b]
        boxes[new, 0], boxes[new, 1], boxes[new, 2], boxes[new, 3] = _joint_box(boxes, a, b)
        share_a, share_b = sizes[a] / sizes[new], sizes[b] / sizes[new]
        first, second, mean = histograms[a], histograms[b], histograms[new]
        for i in range(len(mean)):
            mean[i] = share_a * first[i] + share_b * second[i]

        for part in (a, b):
            entry = head[part]
            while entry >= 0:
                after, other = following[entry], int(neighbour[entry])
                while merged_into[other] != other:
                    other = int(merged_into[other])
                if seen_by[other] != new:
                    seen_by[other], neighbour[entry] = new, other
                    following[entry], head[new] = head[new], entry
                    cost = _cost(histograms, boxes, other, new, area)
                    heapq.heappush(heap, (cost, other * total + new))
                entry = after
        new += 1
