"""Which device runs the network, and in what precision."""

from typing import Any

import torch

from ..errors import RcnnError, reason

IN_KEYS = False  # The precision that it chooses is in the keys by name.

_UNHARMED_BY_INTEGERS = ("vit_small_patch14_dinov2.lvd142m",)  # as `rcnn bench trunk` has found


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, Apple's MPS or the CPU, whichever is there first."""
    if name is None:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RcnnError(f"cannot use the device {name!r}: {reason(error)}") from None


def every_device(name: str | None = None) -> list[str]:
    """The named device, or else each CUDA device, or else the best there is."""
    gpus = range(0 if name else torch.cuda.device_count())
    return [f"cuda:{index}" for index in gpus] or [str(choose_device(name))]


def choose_precision(device: torch.device, precision: str, trunk: str = "") -> str:
    """For "auto", the fastest that the hardware has: emulated floats lose to float32.

    `trunk` names the backbone, if it is to make maps. Nothing else runs in integers.
    """
    if precision not in ("auto", "int8"):
        return precision
    kernels = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else None
    has_integers = bool(trunk) and kernels in ("AVX2", "AVX512")
    if precision == "int8":
        return "int8" if has_integers else "float32"
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return {7: "float16"}.get(generation, "bfloat16" if generation > 7 else "float32")
    if device.type == "mps":
        return "float16"
    if kernels == "AVX512" and torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    return "int8" if has_integers and trunk in _UNHARMED_BY_INTEGERS else "float32"


def choose_dtype(device: torch.device, precision: str) -> torch.dtype:
    return getattr(torch, choose_precision(device, precision))


def true_float32() -> Any:
    """A context or decorator in which CUDA does not round float32 convolutions to TF32."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
