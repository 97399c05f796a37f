"""Convolution in a Toom-Cook basis, with fewer multiplications. Derived in tutorials/15_fast_convolution.py.

Along one axis, a tile of m outputs is y = Oᵀ[(A x) ⊙ (G w)] for three small constant matrices. With two axes each
matrix is applied along both, and with channels ⊙ is a matrix product at each of the P×Q places of the new basis.
The backward pass is the same matrices transposed. The plain version, and this one's oracle, is nn/convolution.py.
"""

from functools import lru_cache
from math import prod
from types import ModuleType
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast.blocks import blocks, product, slices
from minicaps.fast.threads import each, total
from minicaps.fast.work_arrays import work_array
from minicaps.nn.windows import Axis

# Rounding errors grow exponentially with the m + r − 1 points. Ten points keep float32 within 1e-4.
_MOST_POINTS, _MOST_OUTPUTS, _MOST_TAPS = 10, 7, 5
_MOVE_COST = 80  # multiplications that BLAS does in the time that it takes to change one number's basis; a copy is half


Band = list[tuple[slice, slice, Array]]  # a matrix that is zero but for these blocks: rows, columns and entries


class Change(NamedTuple):
    """Of one whole axis into its tiles' bases, and back by the transpose. Padding and overlap are in the matrix."""

    there: Band
    back: Band
    tiles: int


class Basis(NamedTuple):
    A: Change  # of the inputs
    G: Array   # (P, k): of the kernel
    O: Change  # of the outputs


class ToomCookCache(NamedTuple):
    AxAs: list[tuple[slice, Array]]  # for each group of samples (tw, n, th, P, Q, C): the input in the new basis
    bases: list[Basis]
    shape: tuple[int, ...]


def convolve(x: Array, W: Array, axes: list[Axis]) -> tuple[Array, ToomCookCache]:
    """(B, H, W, C) with (kh, kw, C/groups, O) -> (B, H', W', O), through N = B · tiles small convolutions."""
    xp, (B, *_, C), O = array_module(x), x.shape, W.shape[-1]
    groups, (_, *sizes) = C // W.shape[2], _cheapest(*axes, B, C, *W.shape[2:])
    rows, columns = bases = [_basis(axis, m, xp, x.dtype) for axis, m in zip(axes, sizes, strict=True)]
    P, Q, N = len(rows.G), len(columns.G), B * rows.A.tiles * columns.A.tiles
    y, W = work_array(xp, (B, axes[0].outputs, axes[1].outputs, O), x.dtype), W.reshape(*W.shape[:3], groups, -1)

    def of_samples(some: slice) -> tuple[slice, Array]:
        AxA = _into(rows.A, columns.A, x[some], P, Q)
        Z = work_array(xp, (*AxA.shape[:-1], O), x.dtype)

        def of_outputs(o: slice) -> None:
            GW, inputs, outputs = _by_rows(rows.G, W[..., o]), _by_place(AxA, groups), _by_place(Z, groups)[..., o]
            each(lambda p: xp.matmul(inputs[p], _kernels(columns.G, GW[p]), out=outputs[p]), _row_blocks(inputs, GW))

        each(of_outputs, _channel_blocks(AxA, W.shape[4]))
        _out_of(rows.O, columns.O, Z, y[some])
        return some, AxA

    # Each group transforms the kernel again, which is cheap beside the products if it has as many tiles as channels.
    wanted = min(N / max(W.shape[2], O), N * P * Q * C / 2**18) if xp is np else 1
    return y, ToomCookCache(each(of_samples, slices(B, wanted)), bases, x.shape)


def convolve_backward(dy: Array, W: Array, cache: ToomCookCache, need_dx: bool) -> tuple[Array | None, Array]:
    xp, (AxAs, (rows, columns), shape) = array_module(dy), cache
    groups, dx = shape[-1] // W.shape[2], work_array(xp, shape, dy.dtype) if need_dx else None
    W = W.reshape(*W.shape[:3], groups, -1)

    def of_samples(group: tuple[slice, Array]) -> list[Array]:
        some, AxA = group
        dZ = _by_place(_into(rows.O, columns.O, dy[some], *AxA.shape[3:5]), groups)
        dAxA, dW = work_array(xp, AxA.shape if need_dx else (), dy.dtype), work_array(xp, W.shape, dy.dtype)

        def of_inputs(c: slice) -> None:
            GW, inputs = _by_rows(rows.G, W[:, :, c]), _by_place(AxA, groups)[..., c]

            def products(p: slice) -> None:
                if need_dx:  # G W Gᵀ is cheaper to make again than to keep
                    xp.matmul(dZ[p], _kernels(columns.G, GW[p]).swapaxes(3, 4), out=_by_place(dAxA, groups)[p, ..., c])
                dGWG = (inputs[p].swapaxes(3, 4) @ dZ[p]).swapaxes(2, 3)  # (p, Q, c, groups, O/groups)
                xp.matmul(columns.G.T, dGWG.reshape(*dGWG.shape[:2], -1), out=GW[p].reshape(*GW[p].shape[:2], -1))

            each(products, _row_blocks(inputs, GW))  # which leaves GW's gradient in its place
            dW[:, :, c] = _by_rows(rows.G.T, GW)

        each(of_inputs, _channel_blocks(AxA, W.shape[2]))
        if dx is not None:
            _out_of(rows.A, columns.A, dAxA, dx[some])
        return [dW]

    return dx, total(of_samples, AxAs)[0].reshape(*W.shape[:3], -1)


def pays(x: Array, W: Array, axes: list[Axis]) -> bool:
    """The cost rule: each path's multiplications, plus the numbers that it moves through memory."""
    (*kernel, C_g, O), windows = W.shape, len(x) * prod(axis.outputs for axis in axes)
    plain = windows * prod(kernel) * (C_g * O + _MOVE_COST // 2 * x.shape[-1])
    more = _MOVE_COST * W.size + 1e7  # for reading the kernel in blocks, and for many more calls
    return _cheapest(*axes, len(x), x.shape[-1], C_g, O)[0] + more < plain


@lru_cache(maxsize=1024)
def _cheapest(rows: Axis, columns: Axis, B: int, C: int, C_g: int, O: int) -> tuple[int, int, int]:
    """The cost of the best size of tile, and that size. Large tiles save products, but make a larger G W Gᵀ."""
    def cost(mh: int, mw: int) -> int:
        N = B * -(-rows.outputs // mh) * -(-columns.outputs // mw)
        return _places(rows, mh) * _places(columns, mw) * (N * C_g * O + _MOVE_COST * (N * (C + O) + C_g * O // 4))

    return min((cost(mh, mw), mh, mw) for mh in _tile_sizes(rows) for mw in _tile_sizes(columns))


def _into(rows: Change, columns: Change, x: Array, P: int, Q: int) -> Array:
    """(n, H, W, C) -> (tw, n, th, P, Q, C). In that order, both changes and the products work on views."""
    xp, (n, H, _, C) = array_module(x), x.shape
    T = work_array(xp, (columns.tiles, n, rows.tiles, P, Q, C), x.dtype)

    def change(b: slice) -> None:
        half = xp.empty((len(x[b]), H, columns.tiles * Q, C), x.dtype)
        _multiply(columns.there, x[b], half)
        _multiply(rows.there, _by_column(half, Q), T.reshape(columns.tiles, n, -1, Q * C)[:, b])

    each(change, blocks(n, 2 * T.nbytes / n, T))
    return T


def _out_of(rows: Change, columns: Change, T: Array, x: Array) -> None:
    """The transpose of `_into`, written into x."""
    xp, (tw, n, *_, Q, C) = array_module(x), T.shape

    def change(b: slice) -> None:
        half = xp.empty((len(x[b]), x.shape[1], tw * Q, C), x.dtype)
        _multiply(rows.back, T.reshape(tw, n, -1, Q * C)[:, b], _by_column(half, Q))
        _multiply(columns.back, half, x[b])

    each(change, blocks(n, 2 * T.nbytes / n, T))


def _multiply(M: Band, T: Array, out: Array) -> None:
    for rows, columns, entries in M:
        array_module(T).matmul(entries, T[:, :, columns], out=out[:, :, rows])


def _by_column(half: Array, Q: int) -> Array:
    return half.reshape(*half.shape[:2], -1, Q * half.shape[3]).transpose(2, 0, 1, 3)  # (tw, n, H, Q · C)


def _by_place(T: Array, groups: int) -> Array:
    return T.reshape(-1, *T.shape[3:5], groups, T.shape[5] // groups).transpose(1, 2, 3, 0, 4)  # (P, Q, groups, N, C)


def _by_rows(G: Array, W: Array) -> Array:
    return product(G, W.reshape(len(W), -1)).reshape(len(G), *W.shape[1:])  # (P, kw, C, groups, O)


def _kernels(G: Array, GW: Array) -> Array:
    GWG = G @ GW.reshape(*GW.shape[:2], -1)
    return GWG.reshape(len(GW), len(G), *GW.shape[2:]).swapaxes(2, 3)  # (p, Q, groups, C, O)


def _channel_blocks(AxA: Array, channels: int) -> list[slice]:
    """With few tiles, G W Gᵀ is far larger than the input. Cut by channels and by rows, it stays in the cache."""
    return slices(channels, channels / max(64, 2 * prod(AxA.shape[:3])) if array_module(AxA) is np else 1)


def _row_blocks(inputs: Array, GW: Array) -> list[slice]:
    return blocks(len(GW), inputs[0].nbytes + inputs.shape[1] * GW[0, 0].nbytes, GW)


# The constant matrices


def _toom_cook(m: int, r: int) -> tuple[np.ndarray, ...]:
    """m outputs of an r-tap filter from n = m + r − 1 products: evaluate polynomials at n points, and interpolate."""
    n = m + r - 1
    angles = (np.arange(n) + 0.5) * np.pi / n  # the point t is the direction (sin, cos) with t = tan: none is large
    angles += 0.08 * np.sin(4 * angles)        # drawing them towards t = ±1 cuts the rounding error by a third

    def evaluation(terms: int) -> np.ndarray:
        powers = np.arange(terms)
        return np.sin(angles)[:, None] ** powers * np.cos(angles)[:, None] ** powers[::-1]

    return np.linalg.inv(evaluation(n)).T, evaluation(r), evaluation(m)


def _filters(axis: Axis) -> list[range]:
    """A strided filter is a sum of short stride-1 filters. Each is given by the offsets in a window that it reads."""
    span, filters = (axis.kernel - 1) * axis.dilation + 1, []
    for phase in range(min(axis.stride, span)):
        offsets = range(phase, span, axis.stride)
        filters += [offsets[start:start + _MOST_TAPS] for start in range(0, len(offsets), _MOST_TAPS)]
    return filters


@lru_cache(maxsize=256)  # so the matrices go to a GPU once
def _basis(axis: Axis, m: int, xp: ModuleType, dtype: np.dtype) -> Basis:
    """The short filters' bases, stacked."""
    span = (axis.kernel - 1) * axis.dilation + 1
    pick_input, pick_tap = np.eye((m - 1) * axis.stride + span), np.eye(span)[:, ::axis.dilation]
    parts = []
    for offsets in _filters(axis):
        A, G, O = _toom_cook(m, len(offsets))
        parts.append((A @ pick_input[offsets.start::axis.stride][:len(A)], G @ pick_tap[offsets], O))
    A, G, O = (np.concatenate(stack) for stack in zip(*parts, strict=True))

    def repeated(M: np.ndarray, size: int, stride: int, before: int) -> Change:
        starts = range(-before, axis.outputs * stride - before, m * stride)
        whole = np.concatenate([M @ np.eye(M.shape[1], size, start) for start in starts])
        return Change(_band(whole, len(M), xp, dtype), _band(whole.T, m * stride, xp, dtype), len(starts))

    of_inputs, of_outputs = repeated(A, axis.size, axis.stride, axis.before), repeated(O, axis.outputs, 1, 0)
    return Basis(of_inputs, xp.asarray(G, dtype), of_outputs)


def _band(M: np.ndarray, height: int, xp: ModuleType, dtype: np.dtype) -> Band:
    """Two tiles to a block. On a GPU, where calls cost more than zeros, the matrix stays whole."""
    height, band = 2 * height if xp is np else len(M), Band()
    for rows in (slice(start, start + height) for start in range(0, len(M), height)):
        used = np.flatnonzero(M[rows].any(axis=0)).tolist() or [0]
        band.append((rows, columns := slice(used[0], used[-1] + 1), xp.asarray(M[rows, columns].copy(), dtype)))
    return band


def _places(axis: Axis, m: int) -> int:
    return sum(m + len(offsets) - 1 for offsets in _filters(axis))


def _tile_sizes(axis: Axis) -> range:
    return range(1, min(_MOST_OUTPUTS, _MOST_POINTS + 1 - max(map(len, _filters(axis)))) + 1)
