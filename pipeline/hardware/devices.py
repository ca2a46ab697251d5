"""Which device runs the network, and in what precision."""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..errors import RcnnError, reason

IN_KEYS = False  # The precision that it chooses is in the keys by name.

_UNHARMED_BY_INTEGERS = ("vit_small_patch14_dinov2.lvd142m",)  # as `rcnn bench trunk` has found
_CUDA_REMEDY = (
    f". This torch is built for CUDA {torch.version.cuda}. If the card is there and free, update "
    "NVIDIA's driver, or install a torch that suits both from pytorch.org/get-started. "
    "`--device cpu` does without it"
)

_users, _users_lock, _programs_settings = 0, threading.RLock(), ExitStack()


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, Apple's MPS or the CPU, whichever is there first."""
    # The driver's library counts cards that torch cannot start, so none is passed over in silence.
    has_card = name != "cpu" and torch.cuda.device_count() > 0
    if name is None:
        name = "cuda" if has_card else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.ones(1, device=name).device  # It takes a kernel, which the wheel may lack.
    except (RuntimeError, AssertionError, ImportError) as error:
        remedy = _CUDA_REMEDY if has_card and name.startswith("cuda") else ""
        raise RcnnError(f"cannot use the device {name!r}: {reason(error)}{remedy}") from None


def every_device(name: str | None = None) -> list[str]:
    """The named device, or else each CUDA device, or else the best there is."""
    gpus = range(0 if name else torch.cuda.device_count())
    best = choose_device(name)  # Counting alone does not show that they work.
    return [f"cuda:{index}" for index in gpus] or [str(best)]


def device_name(device: torch.device | str) -> str:
    """For messages, with the card's model."""
    device = torch.device(device)
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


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


def lay_out_for_training(model: torch.nn.Module, device: torch.device) -> None:
    """Channels go last, unless that makes gradients wrong (pytorch/pytorch#175189)."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    if device.type == "mps" and norms:
        for norm in norms:  # Images arrive with channels last, whatever the weights' layout.
            norm.register_forward_pre_hook(lambda _, given: (given[0].contiguous(),))
    else:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def can_fuse_updates(model: torch.nn.Module) -> bool:
    """On MPS, older fused optimisers ignore float16's loss scale (pytorch/pytorch#186360)."""
    return not next(model.parameters()).is_mps or torch.__version__ >= "2.14"


def release_memory() -> None:
    """Give back to the card what torch keeps from finished work, for others to use or count."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Random draws follow `seed`, and the program's own generators are as before afterwards."""
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        # `torch.manual_seed` would go through every kind of device, which is slow.
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        elif gpus:
            torch.get_device_module(device).manual_seed(seed)
        yield


@contextmanager
def true_float32() -> Iterator[None]:
    """A context or decorator in which no float32 product is rounded to TF32 or bfloat16.

    The settings are the whole process's, so they go back only when the last thread leaves.
    """
    global _users
    with _users_lock:
        if not _users:
            _programs_settings.enter_context(_ieee_products())
        _users += 1
    try:
        yield
    finally:
        with _users_lock:
            _users -= 1
            if not _users:
                _programs_settings.close()


@contextmanager
def _ieee_products() -> Iterator[None]:
    every: Any = torch.backends
    operations = every.cudnn.conv, every.cuda.matmul, every.mkldnn.conv, every.mkldnn.matmul
    before = [each.fp32_precision for each in operations]
    for each in operations:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        for each, precision in zip(operations, before):
            each.fp32_precision = "none"  # One that followed the program's setting does so again.
            if each.fp32_precision != precision:
                each.fp32_precision = precision
