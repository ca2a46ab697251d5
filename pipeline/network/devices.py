"""Which device runs the network, in what precision and in what batches."""

from typing import Any

import torch
from torch import nn

from ..errors import RcnnError

_BATCH_PIXELS = {"mps": 2_000_000, "cuda": 16_000_000}
# On a CPU, a first layer with more output falls out of the cache, and fewer regions than these
# do not repay reading the weights.
_CPU_BATCH_VALUES, _CPU_BATCH_REGIONS = 7_000_000, (6, 32)
_GPU_BYTES_A_PIXEL = 2000  # Four times what VGG's first layers take in float32.


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, Apple's MPS or the CPU, whichever is there first."""
    if name is None:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RcnnError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def every_device(name: str | None = None) -> list[str]:
    """The named device, or else each CUDA device, or else the best there is."""
    gpus = range(0 if name else torch.cuda.device_count())
    return [f"cuda:{index}" for index in gpus] or [str(choose_device(name))]


def choose_dtype(device: torch.device, precision: str) -> torch.dtype:
    """For "auto", the fastest float that the hardware has: emulated ones lose to float32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return {7: torch.float16}.get(generation, torch.bfloat16 if generation > 7 else torch.float)
    if device.type == "mps":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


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


def true_float32() -> Any:
    """A context or decorator in which CUDA does not round float32 convolutions to TF32."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
