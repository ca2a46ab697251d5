"""How much a device takes at a time."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from ..errors import is_out_of_memory
from .devices import release_memory

IN_KEYS = False  # Another batch size changes results only in their rounding.

_MPS_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2_000_000, 32_000_000
# On a CPU, a first layer with more output falls out of the cache, and fewer regions than these
# do not repay reading the weights.
_CPU_BATCH_VALUES, _CPU_BATCH_REGIONS = 7_000_000, (6, 32)
_CPU_BATCH_PIXELS = 850_000  # With more, a batch outgrows what `_keep_freed_memory` keeps.
_GPU_BYTES_A_PIXEL = 2000  # Four times what VGG's first layers take in float32.
_REGIONS_TO_REPAY_FC6 = 64  # Its weights are read once for each chunk.
_CPU_WARP_PIXELS = 60_000  # as many as stay in the cache
_CPU_POOLED_AT_ONCE, _GPU_POOLED_AT_ONCE = 128, 2048
_SHARE_OF_GPU_MEMORY = 0.5
_GPU_BATCH_MULTIPLE = 32
_MOST_BYTES_OF_IMAGES = 400e6  # four times a batch of VOC's

T = TypeVar("T")

log = logging.getLogger(__name__)


class Batcher:
    """Cuts an image's regions into a chunk for each job, and those into the network's batches."""

    def __init__(
        self, device: torch.device, network: nn.Module, side: int, *, has_fc6: bool
    ) -> None:
        _keep_freed_memory()
        size = _batch_size(device, network, side)
        self._multiple = 1 if device.type == "cpu" else min(size, _GPU_BATCH_MULTIPLE)
        self.size = size - size % self._multiple
        # The smaller the chunks, the more evenly cores share them.
        self._chunk_size = max(self.size, _REGIONS_TO_REPAY_FC6 * has_fc6)

    def chunks(self, count: int) -> Iterator[tuple[np.ndarray, int]]:
        """Each chunk's rows, and how many of them count.

        A GPU plans anew for every shape, so there the last row is repeated up to a round number.
        """
        for part in batches(count, self._chunk_size):
            rows = np.arange(part.start, part.stop)
            repeats = np.full(-len(rows) % self._multiple, rows[-1])
            yield np.concatenate([rows, repeats]), len(rows)

    def map(self, work: Callable[[slice], T], count: int) -> list[T]:
        """`work` on each batch of a chunk. Once memory has run out, all batches are smaller."""
        while True:
            try:
                return [work(rows) for rows in batches(count, self.size)]
            except RuntimeError as error:
                if not is_out_of_memory(error) or min(self.size, count) == 1:
                    raise
            self.size = min(self.size, count) // 2
            log.info("the GPU's memory ran out: going on with %d regions at a time", self.size)


def _keep_freed_memory() -> None:
    """Spare each batch a fault for every page that the one before gave back to the system.

    glibc keeps twice the largest block that it has seen freed, for blocks of up to 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


def _batch_size(device: torch.device, network: nn.Module, size: int) -> int:
    """How many regions of `size` x `size` pixels to send through at once."""
    if device.type != "cpu":
        pixels = _MPS_BATCH_PIXELS if device.type == "mps" else _GPU_BATCH_PIXELS
        if device.type == "cuda":
            pixels = min(pixels, _free_memory(device) // _GPU_BYTES_A_PIXEL)
        return max(1, pixels // size**2)
    first = next((each for each in network.modules() if isinstance(each, nn.Conv2d)), None)
    fewest, most = _CPU_BATCH_REGIONS
    if first is None:
        return most
    fitting = _CPU_BATCH_VALUES * first.stride[0] ** 2 // (first.out_channels * size**2)
    return min(max(min(fitting, _CPU_BATCH_PIXELS // size**2), fewest), most)


def batches(count: int, size: int) -> list[slice]:
    """`range(count)` in even parts of at most `size`."""
    parts = -(-count // size)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def warps_at_once(device: torch.device, count: int, size: int) -> int:
    return max(1, _CPU_WARP_PIXELS // size**2) if device.type == "cpu" else count


def copy_planes(source: torch.Tensor, target: torch.Tensor) -> None:
    """Into images with channels last. On a CPU, one copy of all would run along that short axis."""
    if not target.is_cpu:
        target.copy_(source)
        return
    for plane, place in zip(source.to(target.dtype).unbind(1), target.unbind(1)):
        place.copy_(plane)


def pooling_batches(regions: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return regions.split(_CPU_POOLED_AT_ONCE if regions.is_cpu else _GPU_POOLED_AT_ONCE)


def has_room_for(device: torch.device, size: int) -> bool:
    """Whether a CUDA device can hold `size` bytes of data and still train."""
    return device.type == "cuda" and size < _SHARE_OF_GPU_MEMORY * _free_memory(device)


def is_worth_uploading(device: torch.device, size: int) -> bool:
    """Whether to send `size` bytes of images for one batch, and not warp them on the host."""
    return device.type != "cpu" and size < _MOST_BYTES_OF_IMAGES


def _free_memory(device: torch.device) -> int:
    release_memory()
    return torch.cuda.mem_get_info(device)[0]
