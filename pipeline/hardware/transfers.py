"""Copies between the host and a device: one for a whole batch, and on CUDA without a wait.

A batch is any nest of tuples, lists and dictionaries. What is not an array stays as it is.
Apple's MPS waits for each copy, since it can corrupt those that it does not wait for
(pytorch/pytorch#189690).
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

IN_KEYS = False

_ALIGNMENT = 64  # bytes


def upload(batch: Any, device: torch.device) -> Any:
    """With each array as a tensor on the device. On the CPU, they share their memory."""
    arrays, rebuilt = _arrays_of(batch)
    tensors = [
        torch.from_numpy(np.require(each, requirements=["C", "W"])) if _is_numpy(each) else each
        for each in arrays
    ]
    if device.type == "cpu":
        return rebuilt(tensors)
    has_streams = _has_streams(device)
    joined = _joined(tensors, pin_memory=has_streams).to(device, non_blocking=has_streams)
    return rebuilt(_views(joined, tensors))


class Download:
    """A batch on its way to the host, while the device goes on to the next."""

    def __init__(self, batch: Any) -> None:
        tensors, self._rebuilt = _arrays_of(batch)
        self._tensors, self._arrival = tensors, None
        if all(each.is_cpu for each in tensors):
            return
        device = tensors[0].device
        joined = _joined(tensors, device=device)
        if _has_streams(device):
            copier = _copier(device)
            copier.wait_stream(torch.cuda.current_stream(device))
            joined.record_stream(copier)
            # Without the first, leaving the stream would open the first card too.
            with torch.cuda.device(device), torch.cuda.stream(copier):
                joined = joined.to("cpu", non_blocking=True)
            self._arrival = copier.record_event()
        self._tensors = _views(joined.cpu(), tensors)

    def result(self) -> Any:
        """With each tensor as an array. Any thread may wait for it."""
        if self._arrival:
            self._arrival.synchronize()
        return self._rebuilt([each.numpy() for each in self._tensors])


@lru_cache(256)
@torch.inference_mode(False)  # Training may use it later.
def constant(
    values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """`torch.tensor`, which would make the host wait for the device each time. Do not change it."""
    return upload(torch.tensor(values, dtype=dtype), device)


def _is_numpy(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _arrays_of(batch: Any) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """Its arrays, and a function that puts others in their places."""
    leaves, nest = tree_flatten(batch)
    arrays = {i: each for i, each in enumerate(leaves) if _is_numpy(each) or torch.is_tensor(each)}
    places, others = list(arrays), {i: each for i, each in enumerate(leaves) if i not in arrays}

    def rebuilt(replacements: Sequence[Any]) -> Any:
        by_place = others | dict(zip(places, replacements))
        return tree_unflatten([by_place[i] for i in range(len(by_place))], nest)

    return list(arrays.values()), rebuilt


def _joined(tensors: list[torch.Tensor], **options: Any) -> torch.Tensor:
    joined = torch.empty(_starts(tensors)[-1], dtype=torch.uint8, **options)
    for view, tensor in zip(_views(joined, tensors), tensors):
        view.copy_(tensor)
    return joined


def _views(joined: torch.Tensor, like: list[torch.Tensor]) -> list[torch.Tensor]:
    return [
        joined[start : start + each.nbytes].view(each.dtype).view(each.shape)
        for start, each in zip(_starts(like), like)
    ]


def _starts(tensors: list[torch.Tensor]) -> list[int]:
    return [0, *accumulate(each.nbytes + -each.nbytes % _ALIGNMENT for each in tensors)]


def _has_streams(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_initialized()


@cache
def _copier(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
