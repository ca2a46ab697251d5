"""Winograd convolution (Lavin and Gray, 2016), for CPUs that have nothing faster than float32.

A tile of m x m outputs of an r x r kernel takes (m + r - 1)^2 products instead of (m * r)^2:
transform the tile, multiply point by point, transform back. Summed over channels, each point
is one matrix product. Results differ from the direct sum by less than 1e-4 of their norm.
"""

import math
import threading
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from .threads import share_with_numba
from .tiles import LANES, SPAN, Tiling, transform_in_parallel, transform_tiles

# Where the polynomials are evaluated, besides at infinity. More points would cost accuracy.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5, 1.5)
_TILES = 160  # tiles a matrix product: enough to amortise reading the weights
_PIXELS_TO_REPAY_A_TRANSFORM = 2000  # of output. In training, each step transforms the weights.

_scratch = threading.local()


def use_winograd(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Replace, in place, each convolution that gains from it on this device."""
    if (device.type, dtype) == ("cpu", torch.float32):
        for name, module in list(network.named_modules()):
            if type(module) is nn.Conv2d and _suits(module):
                network.set_submodule(name, WinogradConv(module))


def _suits(conv: nn.Conv2d) -> bool:
    shape = conv.kernel_size, conv.padding, conv.stride
    keeps_size = shape in (((3, 3), (1, 1), (1, 1)), ((5, 5), (2, 2), (1, 1)))
    is_alexnet_stem = (*shape, conv.in_channels) == ((11, 11), (2, 2), (4, 4), 3)
    return (
        ((keeps_size and conv.in_channels % LANES == 0) or is_alexnet_stem)
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
        and conv.out_channels % LANES == 0
    )


class WinogradConv(nn.Module):
    """Stands in for a convolution, with the same parameters under the same names."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self._stride, self._padding = conv.stride[0], int(conv.padding[0])
        self._frozen: dict[_Plan, torch.Tensor] = {}

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        kernel, stride, padding = self.weight, self._stride, self._padding
        taps = -(-kernel.shape[2] // stride)
        sides = [(side + 2 * padding - kernel.shape[2]) // stride + 1 for side in batch.shape[2:]]
        is_training = not torch.is_inference_mode_enabled()
        if is_training and len(batch) * math.prod(sides) < _PIXELS_TO_REPAY_A_TRANSFORM:
            return nn.functional.conv2d(batch, kernel, self.bias, stride, padding)
        if stride > 1:
            batch = _space_to_depth(batch, stride, padding, *(side + taps - 1 for side in sides))
            kernel, padding = _space_to_depth(kernel, stride, 0, taps, taps), 0
        plan = _plan(sides[0], taps)
        if is_training:
            return cast(torch.Tensor, _Trainable.apply(batch, kernel, self.bias, plan, padding))
        if plan not in self._frozen:
            self._frozen[plan] = plan.transform(kernel)
        return plan.convolve(batch, self._frozen[plan], self.bias, padding)


def _space_to_depth(
    maps: torch.Tensor, stride: int, padding: int, rows: int, columns: int
) -> torch.Tensor:
    """Each square of stride x stride pixels becomes one pixel, with zeros to fill its lanes.

    Done to both input and kernel, it turns a strided convolution into a plain one.
    """
    count, channels, height, width = maps.shape
    margins = padding, columns * stride - width - padding, padding, rows * stride - height - padding
    padded = nn.functional.pad(maps, margins).permute(0, 2, 3, 1)
    squares = padded.reshape(count, rows, stride, columns, stride * channels).transpose(2, 3)
    deep = maps.new_zeros(count, rows, columns, stride, LANES // stride)
    deep[..., : stride * channels] = squares
    return deep.flatten(3).permute(0, 3, 1, 2)


class _Trainable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        batch: torch.Tensor,
        kernel: torch.Tensor,
        bias: torch.Tensor | None,
        plan: "_Plan",
        padding: int,
    ) -> torch.Tensor:
        ctx.save_for_backward(batch, kernel)
        ctx.plan, ctx.padding, ctx.has_bias = plan, padding, bias is not None
        return plan.convolve(batch, plan.transform(kernel, for_now=True), bias, padding)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (batch, kernel), (gradient,), plan = ctx.saved_tensors, gradients, ctx.plan
        by_batch = None
        if ctx.needs_input_grad[0]:
            backwards = plan.transform(kernel.flip(2, 3).transpose(0, 1), for_now=True)
            by_batch = plan.convolve(gradient, backwards, None, plan.taps - 1 - ctx.padding)
        by_bias = gradient.sum((0, 2, 3)) if ctx.has_bias else None
        return by_batch, plan.kernel_gradient(batch, gradient, ctx.padding), by_bias, None, None


@cache
def _plan(side: int, taps: int) -> "_Plan":
    """The tile size that covers `side` in the fewest products."""
    sizes = range(2, SPAN - taps + 2)
    return _Plan(min(sizes, key=lambda step: -(-side // step) * (step + taps - 1)), taps)


class _Plan:
    """The Toom-Cook transforms for tiles of `step` x `step` outputs, and their uses."""

    def __init__(self, step: int, taps: int) -> None:
        self.step, self.taps, span = step, taps, step + taps - 1
        self.span = tuple(range(span))

        def evaluation(coefficients: int) -> np.ndarray:
            finite = np.vander(np.array(_POINTS[: span - 1], float), coefficients, increasing=True)
            return np.vstack([finite, np.eye(coefficients)[-1]])

        self.inward = np.ascontiguousarray(np.linalg.inv(evaluation(span)).T, np.float32)
        self.outward = np.ascontiguousarray(evaluation(step).T, np.float32)
        self.kernel = torch.from_numpy(np.kron(evaluation(taps), evaluation(taps))).float()

    def transform(self, kernel: torch.Tensor, *, for_now: bool = False) -> torch.Tensor:
        """Points x input channels x output channels. One that is `for_now` lasts until the next."""
        taps = kernel.detach().permute(2, 3, 1, 0).flatten(0, 1)
        shape = len(self.kernel), *taps.shape[1:]
        out = _reused("kernel", *shape) if for_now else torch.empty(shape)
        torch.mm(self.kernel, taps.flatten(1), out=out.flatten(1))
        return out

    def convolve(
        self, batch: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None, padding: int
    ) -> torch.Tensor:
        source, channels = _pixels(batch), weights.shape[2]
        shift = np.zeros(channels, np.float32) if bias is None else bias.detach().numpy()
        sides = (side + 2 * padding + 1 - self.taps for side in batch.shape[2:])
        result = torch.empty((len(batch), channels, *sides), memory_format=torch.channels_last)
        for tiling, spread, products in self._blocks(batch, result, padding):
            self._tiles(source, spread, self.inward, None, tiling)
            torch.bmm(spread, weights, out=products)
            self._tiles(_pixels(result), products, self.outward, shift, tiling)
        return result

    def kernel_gradient(
        self, batch: torch.Tensor, gradient: torch.Tensor, padding: int
    ) -> torch.Tensor:
        """The steps of `convolve`, transposed."""
        source, errors = _pixels(batch), _pixels(gradient)
        # With zero columns for the border, a tile of outputs is read as one of inputs is.
        border = padding, self.taps - 1 - padding
        back = np.ascontiguousarray(np.pad(self.outward.T, ((0, 0), border)))
        total = _reused("kernel", len(self.kernel), batch.shape[1], gradient.shape[1]).zero_()
        for tiling, spread, products in self._blocks(batch, gradient, padding):
            self._tiles(source, spread, self.inward, None, tiling)
            self._tiles(errors, products, back, None, tiling)
            total.baddbmm_(spread.transpose(1, 2), products)
        taps = torch.tensordot(self.kernel.T, total, 1)
        return taps.unflatten(0, (self.taps, self.taps)).permute(3, 2, 0, 1)

    def _tiles(
        self,
        pixels: np.ndarray,
        tiles: torch.Tensor,
        matrix: np.ndarray,
        bias: np.ndarray | None,
        tiling: Tiling,
    ) -> None:
        arguments = pixels, tiles.numpy(), matrix, bias, tiling, self.span
        if (threads := share_with_numba()) > 1:
            transform_in_parallel(*arguments, threads)
        else:
            transform_tiles(*arguments, 0, tiles.shape[1])

    def _blocks(
        self, batch: torch.Tensor, result: torch.Tensor, padding: int
    ) -> Iterator[tuple[Tiling, torch.Tensor, torch.Tensor]]:
        """Each block's tiles, and room for their points x tiles x channels, in and out."""
        channels_in, channels_out = batch.shape[1], result.shape[1]
        down, across = (-(-side // self.step) for side in result.shape[2:])
        total = len(batch) * down * across
        blocks, points = -(-total // _TILES), len(self.kernel)
        memory = _reused("tiles", points * _TILES * (channels_in + channels_out))
        for first, end in pairwise(total * block // blocks for block in range(blocks + 1)):
            sizes = [points * (end - first) * channels for channels in (channels_in, channels_out)]
            parts = memory[: sum(sizes)].split(sizes)
            spread, products = (part.view(points, end - first, -1) for part in parts)
            yield Tiling(first, down, across, self.step, padding), spread, products


def _reused(use: str, *shape: int) -> torch.Tensor:
    """This thread's memory for `use`. Fresh allocations this large cost a fault for every page."""
    if len(getattr(_scratch, use, ())) < (size := math.prod(shape)):
        setattr(_scratch, use, np.empty(size, np.float32))
    return torch.from_numpy(getattr(_scratch, use)[:size].reshape(shape))


def _pixels(batch: torch.Tensor) -> np.ndarray:
    """Images x height x width x channels; no copy, if the batch has its channels last."""
    return batch.detach().permute(0, 2, 3, 1).contiguous().numpy()
