"""Winograd convolution (Lavin and Gray, 2016), for CPUs that have nothing faster than float32.

A tile of m x m outputs of an r x r kernel takes (m + r - 1)^2 products instead of (m * r)^2:
transform the tile, multiply point by point, transform back. Summed over channels, each point
is one matrix product. Results differ from the direct sum by about 1e-5 of their norm.
"""

import threading
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from numba import njit, prange
from torch import nn

# Where the polynomials are evaluated, besides at infinity. More points would cost accuracy.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5, 1.5)
_SPAN = len(_POINTS) + 1
_LANES = 64  # channels transformed together; a constant, so that the loops vectorise
_TILES = 256  # tiles a matrix product: enough to amortise reading the weights

_scratch = threading.local()


def use_winograd(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Replace, in place, each convolution that gains from it on this device."""
    if (device.type, dtype) == ("cpu", torch.float32):
        for name, module in list(network.named_modules()):
            if type(module) is nn.Conv2d and _suits(module):
                network.set_submodule(name, WinogradConv(module))


def _suits(conv: nn.Conv2d) -> bool:
    return (
        (conv.kernel_size, conv.padding) in (((3, 3), (1, 1)), ((5, 5), (2, 2)))
        and conv.stride == conv.dilation == (1, 1)
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and conv.in_channels % _LANES == conv.out_channels % _LANES == 0
    )


class WinogradConv(nn.Module):
    """Stands in for a convolution, with the same parameters under the same names."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self._frozen: dict[_Plan, torch.Tensor] = {}

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        plan = _plan(batch.shape[2], self.weight.shape[2])
        if not torch.is_inference_mode_enabled():
            return cast(torch.Tensor, _Trainable.apply(batch, self.weight, self.bias, plan))
        if plan not in self._frozen:
            self._frozen[plan] = plan.transform(self.weight)
        return plan.convolve(batch, self._frozen[plan], self.bias)


class _Trainable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        batch: torch.Tensor,
        kernel: torch.Tensor,
        bias: torch.Tensor | None,
        plan: "_Plan",
    ) -> torch.Tensor:
        ctx.save_for_backward(batch, kernel)
        ctx.plan, ctx.has_bias = plan, bias is not None
        return plan.convolve(batch, plan.transform(kernel), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (batch, kernel), (gradient,), plan = ctx.saved_tensors, gradients, ctx.plan
        backwards = plan.transform(kernel.flip(2, 3).transpose(0, 1))
        return (
            plan.convolve(gradient, backwards, None),
            plan.kernel_gradient(batch, gradient),
            gradient.sum((0, 2, 3)) if ctx.has_bias else None,
            None,
        )


@cache
def _plan(side: int, taps: int) -> "_Plan":
    """The tile size that covers `side` in the fewest products."""
    sizes = range(2, _SPAN - taps + 2)
    return _Plan(min(sizes, key=lambda step: -(-side // step) * (step + taps - 1)), taps)


class _Plan:
    """The Toom-Cook transforms for tiles of `step` x `step` outputs, and their uses."""

    def __init__(self, step: int, taps: int) -> None:
        self.step, self.taps, span = step, taps, step + taps - 1
        self.span = tuple(range(span))  # Numba knows a tuple's length, and unrolls over it.

        def evaluation(coefficients: int) -> np.ndarray:
            finite = np.vander(np.array(_POINTS[: span - 1], float), coefficients, increasing=True)
            return np.vstack([finite, np.eye(coefficients)[-1]])

        self.inward = np.ascontiguousarray(np.linalg.inv(evaluation(span)).T, np.float32)
        self.outward = np.ascontiguousarray(evaluation(step).T, np.float32)
        self.kernel = torch.from_numpy(np.kron(evaluation(taps), evaluation(taps))).float()

    def transform(self, kernel: torch.Tensor) -> torch.Tensor:
        """Points x input channels x output channels."""
        return torch.tensordot(self.kernel, kernel.detach().permute(2, 3, 1, 0).flatten(0, 1), 1)

    def convolve(
        self, batch: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        source, threads, channels = _pixels(batch), torch.get_num_threads(), weights.shape[2]
        shift = np.zeros(channels, np.float32) if bias is None else bias.detach().numpy()
        shape = len(batch), channels, *batch.shape[2:]
        result = torch.empty(shape, memory_format=torch.channels_last)
        for first, spread, products in self._blocks(batch, channels):
            _spread(source, self.inward, self.step, first, spread.numpy(), threads, self.span)
            torch.bmm(spread, weights, out=products)
            _gather(
                products.numpy(), self.outward, shift, first, _pixels(result), threads, self.span
            )
        return result

    def kernel_gradient(self, batch: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """The steps of `convolve`, transposed."""
        source, errors, threads = _pixels(batch), _pixels(gradient), torch.get_num_threads()
        # Zero columns for the border let `_spread` read a tile of outputs as it reads inputs.
        back = np.ascontiguousarray(np.pad(self.outward.T, ((0, 0), (self.taps // 2,) * 2)))
        total = torch.zeros(len(self.kernel), batch.shape[1], gradient.shape[1])
        for first, spread, products in self._blocks(batch, gradient.shape[1]):
            _spread(source, self.inward, self.step, first, spread.numpy(), threads, self.span)
            _spread(errors, back, self.step, first, products.numpy(), threads, self.span)
            total.baddbmm_(spread.transpose(1, 2), products)
        taps = torch.tensordot(self.kernel.T, total, 1)
        return taps.unflatten(0, (self.taps, self.taps)).permute(3, 2, 0, 1)

    def _blocks(
        self, batch: torch.Tensor, channels_out: int
    ) -> Iterator[tuple[int, torch.Tensor, torch.Tensor]]:
        """Each block's first tile, and room for its points x tiles x channels, in and out."""
        count, channels_in, height, width = batch.shape
        total = count * -(-height // self.step) * -(-width // self.step)
        blocks, points = -(-total // _TILES), len(self.kernel)
        # One allocation is reused: fresh ones this large cost a page fault for every page.
        needed = points * _TILES * (channels_in + channels_out)
        if len(getattr(_scratch, "memory", ())) < needed:
            _scratch.memory = np.empty(needed, np.float32)
        for first, end in pairwise(total * block // blocks for block in range(blocks + 1)):
            sizes = [points * (end - first) * channels for channels in (channels_in, channels_out)]
            parts = torch.from_numpy(_scratch.memory[: sum(sizes)]).split(sizes)
            spread, products = (part.view(points, end - first, -1) for part in parts)
            yield first, spread, products


def _pixels(batch: torch.Tensor) -> np.ndarray:
    """Images x height x width x channels; no copy, if the batch has its channels last."""
    return batch.detach().permute(0, 2, 3, 1).contiguous().numpy()


@njit(cache=True, inline="always")
def _cell(tile: np.ndarray, row: int, column: int) -> np.ndarray:
    return tile[(row * _SPAN + column) * _LANES :]


@njit(cache=True, inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for lane in range(_LANES):  # Slice assignment is several times slower.
        target[lane] = source[lane]


@njit(cache=True, inline="always")
def _corner(tile: int, height: int, width: int, step: int) -> tuple[int, int, int]:
    """The image, top row and left column of an output tile."""
    down, across = -(-height // step), -(-width // step)
    return tile // (down * across), tile // across % down * step, tile % across * step


@njit(cache=True, fastmath=True)
def _mix(
    matrix: np.ndarray, source: np.ndarray, target: np.ndarray, columns: int, span: tuple[int, ...]
) -> None:
    """target = (matrix @ source).T in every lane. Twice over, that transforms both axes."""
    for column in range(columns):
        values = _cell(source, 0, column)
        for row in range(len(matrix)):
            weights, out = matrix[row], _cell(target, column, row)
            for lane in range(_LANES):
                total = np.float32(0)
                for k in range(len(span)):
                    total += weights[k] * values[k * _SPAN * _LANES + lane]
                out[lane] = total


@njit(cache=True, fastmath=True, parallel=True)
def _spread(
    source: np.ndarray,
    inward: np.ndarray,
    step: int,
    first: int,
    out: np.ndarray,
    threads: int,
    span: tuple[int, ...],
) -> None:
    _, height, width, channels = source.shape
    tiles, padding = out.shape[1], (len(span) - step) // 2
    nothing = np.zeros(_LANES, np.float32)
    for thread in prange(threads):
        tile = np.empty(_SPAN * _SPAN * _LANES, np.float32)
        half_done = np.empty_like(tile)
        for index in range(tiles * thread // threads, tiles * (thread + 1) // threads):
            image, top, left = _corner(first + index, height, width, step)
            for lane in range(0, channels, _LANES):
                for i in range(len(span)):
                    for j in range(len(span)):
                        y, x = top + i - padding, left + j - padding
                        if 0 <= y < height and 0 <= x < width:
                            _copy(source[image, y, x, lane:], _cell(tile, i, j))
                        else:
                            _copy(nothing, _cell(tile, i, j))
                _mix(inward, tile, half_done, len(span), span)
                _mix(inward, half_done, tile, len(span), span)
                for i in range(len(span)):
                    for j in range(len(span)):
                        _copy(_cell(tile, i, j), out[i * len(span) + j, index, lane:])


@njit(cache=True, fastmath=True, parallel=True)
def _gather(
    products: np.ndarray,
    outward: np.ndarray,
    shift: np.ndarray,
    first: int,
    out: np.ndarray,
    threads: int,
    span: tuple[int, ...],
) -> None:
    _, height, width, channels = out.shape
    tiles, step = products.shape[1], len(outward)
    for thread in prange(threads):
        tile = np.empty(_SPAN * _SPAN * _LANES, np.float32)
        half_done = np.empty_like(tile)
        for index in range(tiles * thread // threads, tiles * (thread + 1) // threads):
            image, top, left = _corner(first + index, height, width, step)
            for lane in range(0, channels, _LANES):
                for i in range(len(span)):
                    for j in range(len(span)):
                        _copy(products[i * len(span) + j, index, lane:], _cell(tile, i, j))
                _mix(outward, tile, half_done, len(span), span)
                _mix(outward, half_done, tile, step, span)
                shifts = shift[lane:]
                for i in range(min(step, height - top)):
                    for j in range(min(step, width - left)):
                        values, pixel = _cell(tile, i, j), out[image, top + i, left + j, lane:]
                        for k in range(_LANES):
                            pixel[k] = values[k] + shifts[k]
