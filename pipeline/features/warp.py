"""The one warp, for fine-tuning, the feature cache and detection.

The host places each region, in a few numbers. All that is done for each pixel is the device's work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.functional import grid_sample

from ..errors import RcnnError
from ..hardware.batching import batches, copy_planes, warps_at_once
from ..hardware.transfers import constant, upload
from .spec import WarpMode

_NOWHERE = -2.0  # A position so far outside its image that no pixel counts.


class Placement(NamedTuple):
    """Where crops come from and where they land. Each field is N x 2 integers, for x and y.

    They are arrays on the host, and tensors once they are uploaded.
    """

    start: Any
    length: Any
    offset: Any
    resized: Any
    is_reversed: Any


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

    def place(
        self, boxes: np.ndarray, image_sizes: ArrayLike, mirrored: ArrayLike = False
    ) -> Placement:
        """The original's geometry, rounding included. Pixels are counted from one in here.

        The boxes may share one width and height, or have a row of `image_sizes` each.
        """
        boxes, is_reversed = boxes.astype(np.float64), np.zeros((len(boxes), 2), bool)
        is_reversed[:, 0] = mirrored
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
        shown_first = np.clip(shown_first, 1, image_sizes)
        shown_last = np.clip(shown_last, shown_first, image_sizes)

        overhang = np.where(is_reversed, last - shown_last, shown_first - first)
        offset = np.clip(_round(overhang * scale), 0, self.size - 1)
        length = shown_last - shown_first + 1
        resized = np.clip(_round(length * scale), 1, self.size - offset)
        return Placement(shown_first - 1, length, offset, resized, is_reversed)

    def normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        """From images x height x width x bytes, of which the first three are RGB, to `images`."""
        width, depth, device = *pixels.shape[2:], pixels.device
        mean, std = constant(((*self.mean, 0), (*self.std, 1)), device)[:, :depth]
        # Channels stay folded into the rows, since broadcasting over so short an axis is slow.
        shift, gain = (-mean / std).repeat(width), (1 / (255 * std)).repeat(width)
        values = torch.addcmul(shift, pixels.flatten(2), gain)
        return values.view(pixels.shape).permute(0, 3, 1, 2)[:, :3]

    def __call__(
        self, image: torch.Tensor, placement: Placement, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """From one `normalised` image to N x 3 x size x size, with channels last.

        Resizing is bilinear without antialiasing. What lies outside the image is zero, which
        is the mean colour.
        """
        positions, is_shown = self._positions(placement)
        return self._sampled(lambda _: image, positions.where(is_shown, _NOWHERE), dtype)

    def across_images(
        self, pixels: torch.Tensor, origins: torch.Tensor, widths: torch.Tensor, placed: Placement
    ) -> torch.Tensor:
        """The same, where each region has an image of its own, from `origins[i]` on in `pixels`.

        `pixels` is flat, with an int32 for each. A region's rows and columns are taken from it
        in pairs, which gives images of one size: the two sides of each position.
        """
        positions, is_shown = self._positions(placed)
        pairs = torch.stack([positions.floor(), positions.ceil()], dim=3).flatten(2).long()
        columns, rows = pairs[:, :1], (origins[:, None] + pairs[:, 1] * widths[:, None])[..., None]

        def images(part: slice) -> torch.Tensor:
            places = rows[part] + columns[part]
            taken = pixels.index_select(0, places.flatten()).view(torch.uint8)
            return self.normalised(taken.view(*places.shape, -1))

        within = 2 * torch.arange(self.size, device=pixels.device) + positions.frac()
        return self._sampled(images, within.where(is_shown, _NOWHERE), torch.float32)

    def of_image(
        self, image: np.ndarray, boxes: np.ndarray, device: torch.device | None = None
    ) -> torch.Tensor:
        """All the steps at once, for a few boxes."""
        placement = self.place(boxes, image.shape[1::-1])
        pixels, placement = upload((image[None], placement), device or torch.device("cpu"))
        return self(self.normalised(pixels), placement)

    def pictures(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """What the network sees, as N x size x size x 3 bytes."""
        warped = self.of_image(image, boxes).permute(0, 2, 3, 1).numpy()
        return ((warped * self.std + self.mean) * 255).round().astype(np.uint8)

    def _positions(self, placement: Placement) -> tuple[torch.Tensor, torch.Tensor]:
        """N x 2 x size: where in its image each column and row lies, and whether it is shown."""
        start, length, offset, resized, is_reversed = (field[..., None] for field in placement)
        step = torch.arange(self.size, device=start.device) - offset
        is_shown = (step >= 0) & (step < resized)
        step = torch.where(is_reversed, resized - 1 - step, step)
        within = (step + 0.5) * (length / resized) - 0.5
        return start + within.clamp(min=0).minimum(length - 1), is_shown

    def _sampled(
        self, images: Callable[[slice], torch.Tensor], positions: torch.Tensor, dtype: torch.dtype
    ) -> torch.Tensor:
        """`images` gives those of some regions: one for each, or one for them all."""
        count, size, device = len(positions), self.size, positions.device
        warped = torch.empty(count, size, size, 3, dtype=dtype, device=device).permute(0, 3, 1, 2)
        is_y = constant((0, 1), device)
        for part in batches(count, warps_at_once(device, count, size)):
            own = images(part)
            # For grid_sample, an image's edges lie at -1 and 1, and x and y alternate.
            x, y = ((2 * positions[part, i] + 1) / own.shape[3 - i] - 1 for i in (0, 1))
            across = (x[..., None] * (1 - is_y)).flatten(1)[:, None]
            grid = torch.addcmul(across, y[..., None], is_y.repeat(size))
            planes = grid_sample(own, grid.view(len(own), -1, size, 2), align_corners=False)
            by_region = planes.transpose(0, 1).view(3, -1, size, size).transpose(0, 1)
            copy_planes(by_region, warped[part])
        return warped


def _round(values: np.ndarray) -> np.ndarray:
    """Halves go away from zero, as in MATLAB."""
    return np.trunc(values + np.copysign(0.5, values)).astype(np.int64)
