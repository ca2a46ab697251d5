"""The one warp, for fine-tuning, the feature cache and detection."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..errors import RcnnError
from ..hardware.batching import warps_at_once
from .spec import WarpMode

_CHANNELS = 4  # A padded pixel is one int32, and so one read.


class Placement(NamedTuple):
    """Where crops come from and where they land. Each field is N x 2 integers, for x and y."""

    start: np.ndarray
    length: np.ndarray
    offset: np.ndarray
    resized: np.ndarray


class Windows(NamedTuple):
    """Regions to warp. The image of each starts at `origins[i]` in one flat array of pixels."""

    boxes: np.ndarray
    origins: np.ndarray
    image_sizes: np.ndarray  # N x 2: width, height
    mirrored: np.ndarray

    @classmethod
    def of_image(cls, image: np.ndarray, boxes: np.ndarray) -> "Windows":
        count = len(boxes)
        sizes = np.tile(image.shape[1::-1], (count, 1))
        return cls(boxes, np.zeros(count, np.int64), sizes, np.zeros(count, bool))


class _Taps(NamedTuple):
    """For each window: which pixels to blend, in what shares, and what to multiply them by."""

    top: torch.Tensor
    bottom: torch.Tensor
    left: torch.Tensor
    right: torch.Tensor
    across: torch.Tensor
    down: torch.Tensor
    column_gain: torch.Tensor
    row_gain: torch.Tensor


def flat_pixels(image: np.ndarray) -> np.ndarray:
    """An image as the warp reads it: one int32 a pixel, row after row."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view(np.int32).ravel()


@dataclass(frozen=True)
class Warp:
    """Resizes regions to `size` x `size`, of which `context` pixels a side show surroundings."""

    size: int
    context: int
    mode: WarpMode
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        if 2 * self.context >= self.size:
            raise RcnnError(f"warp.context={self.context} leaves nothing of {self.size} pixels")

    def place(self, windows: Windows) -> Placement:
        """The original's geometry, rounding included. Pixels are counted from one in here."""
        boxes = windows.boxes.astype(np.float64)
        own_half = (boxes[:, 2:] - boxes[:, :2]) / 2
        centre = boxes[:, :2] + 1 + own_half
        half = own_half if self.mode == "warp" else own_half.max(axis=1, keepdims=True)
        growth = self.size / (self.size - 2 * self.context)
        first, last = _round(centre - growth * half), _round(centre + growth * half)
        if self.mode == "warp" and self.context == 0:
            last = np.maximum(last - 1, first)
        scale = self.size / (last - first + 1)

        shown_first, shown_last = first, last
        if self.mode == "square_no_context":
            reach = own_half + (growth - 1) * half
            shown_first, shown_last = _round(centre - reach), _round(centre + reach)
        shown_first = np.clip(shown_first, 1, windows.image_sizes)
        shown_last = np.clip(shown_last, shown_first, windows.image_sizes)

        overhang = shown_first - first
        overhang[:, 0] = np.where(windows.mirrored, (last - shown_last)[:, 0], overhang[:, 0])
        offset = np.clip(_round(overhang * scale), 0, self.size - 1)
        length = shown_last - shown_first + 1
        resized = np.clip(_round(length * scale), 1, self.size - offset)
        return Placement(shown_first - 1, length, offset, resized)

    def __call__(self, pixels: torch.Tensor, windows: Windows) -> torch.Tensor:
        """N x 3 x size x size normalised floats, channels last, on the device of `pixels`.

        Resizing is bilinear without antialiasing. What lies outside the image is zero, which
        is the mean colour.
        """
        count, size = len(windows.boxes), self.size
        low, high, fraction, inside = self._taps(windows)

        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(pixels.device)

        origins, strides = windows.origins[:, None], windows.image_sizes[:, :1]
        mean, std = (255 * np.array([*v, 1], np.float32) for v in (self.mean, self.std))
        # Channels stay folded into the rows, since broadcasting over so short an axis is slow.
        taps = _Taps(
            *(tensor(origins + y[:, 1] * strides)[:, :, None] for y in (low, high)),
            *(tensor(x[:, 0])[:, None] for x in (low, high)),
            across=tensor(fraction[:, 0].repeat(_CHANNELS, axis=1))[:, None],
            down=tensor(fraction[:, 1])[:, :, None],
            column_gain=tensor((inside[:, 0, :, None] / std).reshape(count, 1, -1)),
            row_gain=tensor(inside[:, 1])[:, :, None],
        )
        means = tensor(np.tile(mean, size))
        warped = torch.empty(count, size, size, 3, device=pixels.device)
        together = warps_at_once(pixels.device, count, size)
        for out, *own in zip(*(part.split(together) for part in (warped, *taps))):
            _blend(pixels, _Taps(*own), means, out)
        return warped.permute(0, 3, 1, 2)

    def pictures(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """What the network sees, as N x size x size x 3 bytes."""
        warped = self(torch.from_numpy(flat_pixels(image)), Windows.of_image(image, boxes))
        levels = (warped.permute(0, 2, 3, 1).numpy() * self.std + self.mean) * 255
        return levels.round().astype(np.uint8)

    def _taps(self, windows: Windows) -> tuple[np.ndarray, ...]:
        """N x 2 x size each: the two source pixels, the share of the second, and a 0/1 mask."""
        start, length, offset, resized = (part[..., None] for part in self.place(windows))
        step = np.arange(self.size) - offset
        inside = (step >= 0) & (step < resized)
        step[:, 0] = np.where(windows.mirrored[:, None], (resized - 1 - step)[:, 0], step[:, 0])
        position = np.clip((step + 0.5) * (length / resized) - 0.5, 0, length - 1)
        low = position.astype(np.int64)
        high = np.minimum(low + 1, length - 1)
        fraction = (position - low).astype(np.float32)
        return start + low, start + high, fraction, inside.astype(np.float32)


def _blend(pixels: torch.Tensor, taps: _Taps, means: torch.Tensor, out: torch.Tensor) -> None:
    count, size = out.shape[:2]

    def corner(row: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
        taken = pixels.index_select(0, (row + column).view(-1))
        return taken.view(torch.uint8).view(count, size, size * _CHANNELS).float()

    upper = corner(taps.top, taps.left).lerp_(corner(taps.top, taps.right), taps.across)
    lower = corner(taps.bottom, taps.left).lerp_(corner(taps.bottom, taps.right), taps.across)
    blended = upper.lerp_(lower, taps.down).sub_(means).mul_(taps.column_gain).mul_(taps.row_gain)
    for channel in range(3):  # One copy of all three would run along the short axis.
        out[..., channel] = blended[..., channel::_CHANNELS]


def _round(values: np.ndarray) -> np.ndarray:
    """Halves go away from zero, as in MATLAB."""
    return np.trunc(values + np.copysign(0.5, values)).astype(np.int64)
