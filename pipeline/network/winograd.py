"""Winograd convolution (Lavin and Gray, 2016), for CPUs that have nothing faster than float32.

A tile of m x m outputs of an r x r kernel takes (m + r - 1)^2 products instead of (m * r)^2:
transform the tile, multiply point by point, transform back. Summed over channels, each point
is one matrix product. Results differ from the direct sum by about 1e-5 of their norm.
"""

import threading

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


def use_winograd(module: nn.Module) -> None:
    """Replace, in place and for inference only, each convolution that gains from it."""
    for name, child in module.named_children():
        if type(child) is nn.Conv2d and _suits(child):
            setattr(module, name, WinogradConv(child))
        else:
            use_winograd(child)


def _suits(conv: nn.Conv2d) -> bool:
    return (
        (conv.kernel_size, conv.padding) in (((3, 3), (1, 1)), ((5, 5), (2, 2)))
        and conv.stride == conv.dilation == (1, 1)
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and conv.in_channels % _LANES == conv.out_channels % _LANES == 0
    )


def _transforms(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The one-dimensional transforms of the input, the kernel and the result (Toom-Cook)."""
    span = outputs + taps - 1

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(np.array(_POINTS[: span - 1], float), coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    matrices = np.linalg.inv(evaluation(span)).T, evaluation(taps), evaluation(outputs).T
    inward, kernel, outward = (np.ascontiguousarray(matrix, np.float32) for matrix in matrices)
    return inward, kernel, outward


def _buffers(*shapes: tuple[int, int, int]) -> list[torch.Tensor]:
    """Tensors that reuse one allocation: fresh ones this large cost a page fault per page."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    if len(getattr(_scratch, "memory", ())) < sum(sizes):
        _scratch.memory = torch.empty(sum(sizes))
    return [part.view(s) for part, s in zip(_scratch.memory[: sum(sizes)].split(sizes), shapes)]


class WinogradConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.taps = conv.kernel_size[0]
        self.kernel = conv.weight.detach()
        self.shift = (torch.zeros(len(self.kernel)) if conv.bias is None else conv.bias).detach()
        self.plans: dict[int, tuple[np.ndarray, torch.Tensor, np.ndarray]] = {}

    def _plan(self, side: int) -> tuple[np.ndarray, torch.Tensor, np.ndarray]:
        """The transforms, and the transformed kernel, that cover `side` in the fewest products."""
        if side not in self.plans:
            choices = range(2, _SPAN - self.taps + 2)
            outputs = min(choices, key=lambda m: -(-side // m) * (m + self.taps - 1))
            inward, kernel, outward = _transforms(outputs, self.taps)
            taps = self.kernel.permute(2, 3, 1, 0).flatten(0, 1)
            weights = torch.tensordot(torch.from_numpy(np.kron(kernel, kernel)), taps, dims=1)
            self.plans[side] = inward, weights, outward
        return self.plans[side]

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        count, _, height, width = batch.shape
        inward, weights, outward = self._plan(height)
        points, channels_in, channels_out = weights.shape
        source = batch.permute(0, 2, 3, 1).contiguous().numpy()
        result = torch.empty(count, height, width, channels_out)

        step, threads = len(outward), torch.get_num_threads()
        span = tuple(range(len(inward)))  # Numba knows a tuple's length, and unrolls over it.
        total = count * -(-height // step) * -(-width // step)
        blocks = -(-total // _TILES)
        for block in range(blocks):
            first = total * block // blocks
            tiles = total * (block + 1) // blocks - first
            spread, products = _buffers((points, tiles, channels_in), (points, tiles, channels_out))
            _spread(source, inward, step, first, spread.numpy(), threads, span)
            torch.bmm(spread, weights, out=products)
            _gather(
                products.numpy(), outward, self.shift.numpy(), first, result.numpy(), threads, span
            )
        return result.permute(0, 3, 1, 2)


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
