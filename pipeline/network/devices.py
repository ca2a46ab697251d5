"""Which device runs the network, and in what precision."""

import torch

from ..errors import RcnnError


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, Apple's MPS or the CPU, whichever is there first."""
    if name is None:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RcnnError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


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
