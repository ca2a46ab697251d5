"""What the hardware is, and the most that it can do."""

import platform
import timeit
from collections.abc import Callable
from functools import cache

import numpy as np
import psutil
import torch
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_limits

from ...pipeline.hardware.devices import choose_device, choose_dtype, true_float32
from ...stages.machine import Machine

_MATRIX_SIDE = {"cuda": 8192}
_CPU_MATRIX_SIDE = 2048
_COPIED_BYTES = 2**27


def describe(machine: Machine) -> str:
    device = choose_device(machine.device)
    dtype = choose_dtype(device, "auto")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return (
        f"{machine.cores} cores of {get_host_cpu_name()} "
        f"({torch.backends.cpu.get_cpu_capability()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, "
        f"torch {torch.__version__}. One core multiplies at {core_flops() / 1e9:.0f} GFLOP/s and "
        f"moves {core_bandwidth() / 1e9:.0f} GB/s. The network runs on {name} in "
        f"{str(dtype).removeprefix('torch.')}, at up to {device_flops(device, dtype) / 1e9:.0f} "
        "GFLOP/s."
    )


def least_seconds(*, flops: float = 0, moved: float = 0, cores: int = 1) -> float:
    """The roofline: arithmetic at the peak rate, or `moved` bytes at the memory's, if longer."""
    return max(flops / (cores * core_flops()), moved / core_bandwidth())


@cache
def core_flops() -> float:
    matrix = np.ones((_CPU_MATRIX_SIDE,) * 2, np.float32)
    with threadpool_limits(1, "blas"):
        return 2 * _CPU_MATRIX_SIDE**3 / _best_time(lambda: matrix @ matrix)


@cache
def core_bandwidth() -> float:
    source, target = np.ones((2, _COPIED_BYTES), np.uint8)
    return 2 * _COPIED_BYTES / _best_time(lambda: np.copyto(target, source))


@cache
@true_float32()
def device_flops(device: torch.device, dtype: torch.dtype) -> float:
    side = _MATRIX_SIDE.get(device.type, _CPU_MATRIX_SIDE)
    matrix = torch.randn(side, side, device=device).to(dtype)
    return 2 * side**3 / _best_time(lambda: (matrix @ matrix)[0, 0].item())


def _best_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=5))
