"""What grouping needs to know of each segment: size, box, neighbours and two histograms."""

from typing import NamedTuple

import numpy as np

from ...hardware.compiling import compiled

_COLOUR_BINS = 25
_TEXTURE_BINS = 10
_TOP = _TEXTURE_BINS - 1
_SIGNED_BINS = 2 * _TOP + 1
# The original's value for the strongest derivative of an image in the range 0 to 1.
_STRONGEST = 0.43
_DIRECTIONS = 4
_TEXTURES = 3 * _DIRECTIONS


class Segments(NamedTuple):
    sizes: np.ndarray
    boxes: np.ndarray
    colour: np.ndarray
    texture: np.ndarray
    neighbours: np.ndarray  # pairs of touching segments, each once


@compiled(fastmath=True)
def pixel_bins(colours: np.ndarray, smooth: np.ndarray) -> np.ndarray:
    """Height x 15 x width: each pixel's 3 colour bins, then its 12 signed derivative bins.

    One signed bin stands for both the positive and the negative map of a direction.
    """
    _, height, width = smooth.shape
    bins = np.empty((height, 3 + _TEXTURES, width), np.uint8)
    gain = np.float32(_TOP / (2 * 255 * _STRONGEST))
    diagonal = np.float32(np.sqrt(0.5))
    dx, dy = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        for channel in range(3):
            levels, out = colours[channel, y], bins[y, channel]
            for x in range(width):
                out[x] = np.int32(levels[x] * np.float32((_COLOUR_BINS - 1) / 255) + 0.5)

            row = smooth[channel, y]
            above, below = smooth[channel, max(y - 1, 0)], smooth[channel, min(y + 1, height - 1)]
            for x in range(width):
                dy[x] = (below[x] - above[x]) * gain
            for x in range(width - 2):
                dx[x + 1] = (row[x + 2] - row[x]) * gain
            dx[0] = (row[min(1, width - 1)] - row[0]) * gain
            dx[-1] = (row[-1] - row[max(width - 2, 0)]) * gain

            one, zero = np.float32(1), np.float32(0)
            directions = (one, zero), (zero, one), (diagonal, diagonal), (diagonal, -diagonal)
            for direction, (along_x, along_y) in enumerate(directions):
                out = bins[y, 3 + channel * _DIRECTIONS + direction]
                for x in range(width):
                    level = along_x * dx[x] + along_y * dy[x] + np.float32(_TOP + 0.5)
                    out[x] = np.int32(min(max(level, zero), np.float32(2 * _TOP)))
    return bins


def describe(labels: np.ndarray, count: int, bins: np.ndarray) -> Segments:
    """Gather the `pixel_bins` of each segment into L1-normalised histograms."""
    counts, boxes, touching = _scan(labels, count, bins)
    sizes = counts[:, 0].sum(axis=1, dtype=np.float32)
    colour = counts[:, :3].reshape(count, -1).astype(np.float32)

    signed = counts[:, 3:, :_SIGNED_BINS]
    maps = np.stack([signed[..., _TOP:], signed[..., _TOP::-1]], axis=2).astype(np.float32)
    # A map is zero wherever the derivative has the other sign, and zeros count.
    maps[..., 0] = sizes[:, None, None] - maps[..., 1:].sum(axis=-1)
    texture = maps.reshape(count, -1)

    pairs = np.stack(np.divmod(np.unique(touching), count), axis=1)
    colour /= 3 * sizes[:, None]
    texture /= 2 * _TEXTURES * sizes[:, None]
    return Segments(sizes, boxes, colour, texture, pairs)


@compiled()
def _scan(
    labels: np.ndarray, count: int, bins: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width = labels.shape
    counts = np.zeros((count, 3 + _TEXTURES, _COLOUR_BINS), np.uint32)
    boxes = np.zeros((count, 4), np.int32)
    boxes[:, 0], boxes[:, 1] = width, height
    touching = np.empty(2 * labels.size, np.int64)
    # Borders repeat the same pair for many pixels; this filter drops most repeats.
    recent = np.full(1 << 14, -1, np.int64)
    found = 0
    for y in range(height):
        for x in range(width):
            label = np.uint32(labels[y, x])
            for cue in range(3 + _TEXTURES):
                counts[label, cue, bins[y, cue, x]] += 1
            boxes[label, 0], boxes[label, 1] = min(boxes[label, 0], x), min(boxes[label, 1], y)
            boxes[label, 2], boxes[label, 3] = max(boxes[label, 2], x + 1), y + 1
            for other in (labels[y, max(x - 1, 0)], labels[max(y - 1, 0), x]):
                if other != label:
                    pair = min(label, other) * count + max(label, other)
                    slot = pair & (len(recent) - 1)
                    if recent[slot] != pair:
                        recent[slot] = touching[found] = pair
                        found += 1
    return counts, boxes, touching[:found]
