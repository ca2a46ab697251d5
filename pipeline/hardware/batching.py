"""How much a device takes at a time."""

import torch
from torch import nn

IN_KEYS = False  # Another batch size changes results only in their rounding.

_BATCH_PIXELS = {"mps": 2_000_000, "cuda": 16_000_000}
# On a CPU, a first layer with more output falls out of the cache, and fewer regions than these
# do not repay reading the weights.
_CPU_BATCH_VALUES, _CPU_BATCH_REGIONS = 7_000_000, (6, 32)
_GPU_BYTES_A_PIXEL = 2000  # Four times what VGG's first layers take in float32.
_REGIONS_TO_REPAY_FC6 = 64  # Its weights are read once for each chunk.
_CPU_WARP_PIXELS = 60_000  # as many as stay in the cache
_CPU_POOLED_AT_ONCE, _GPU_POOLED_AT_ONCE = 128, 2048
_SHARE_OF_GPU_MEMORY = 0.5


def batch_size(device: torch.device, network: nn.Module, size: int) -> int:
    """How many regions of `size` x `size` pixels to send through at once."""
    if pixels := _BATCH_PIXELS.get(device.type):
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            pixels = min(pixels, memory // _GPU_BYTES_A_PIXEL)
        return max(1, pixels // size**2)
    first = next((each for each in network.modules() if isinstance(each, nn.Conv2d)), None)
    fewest, most = _CPU_BATCH_REGIONS
    if first is None:
        return most
    fitting = _CPU_BATCH_VALUES * first.stride[0] ** 2 // (first.out_channels * size**2)
    return min(max(fitting, fewest), most)


def batches(count: int, size: int) -> list[slice]:
    """`range(count)` in even parts of at most `size`."""
    parts = -(-count // size)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def chunk_size(batch_size: int, has_fc6: bool) -> int:
    """How many regions one thread takes at a time. The fewer, the more evenly cores share them."""
    return max(batch_size, _REGIONS_TO_REPAY_FC6) if has_fc6 else batch_size


def warps_at_once(device: torch.device, count: int, size: int) -> int:
    return max(1, _CPU_WARP_PIXELS // size**2) if device.type == "cpu" else count


def pooling_batches(regions: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return regions.split(_CPU_POOLED_AT_ONCE if regions.is_cpu else _GPU_POOLED_AT_ONCE)


def has_room_for(device: torch.device, size: int) -> bool:
    """Whether a CUDA device can hold `size` bytes of data and still train."""
    return (
        device.type == "cuda" and size < _SHARE_OF_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
    )
