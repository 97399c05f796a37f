"""Pooling: one number from each window of each channel."""

from math import prod
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.checks import ShapeError, expect_shape, sizes, switch
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.settings import Setting
from minicaps.nn.shapes import ShapeCache
from minicaps.nn.windows import Axis, PerAxis, Size, checked_padding, gather, lay_out, scatter


class _Pool(Layer):
    _axis_names: tuple[str, ...]
    size, stride, padding, round_up = PerAxis(sizes), PerAxis(sizes), PerAxis(checked_padding), Setting(switch)

    def __init__(
        self, size: Size, stride: Size | None = None, padding: Size | str = 0, *, round_up: bool = False
    ) -> None:
        self.size, self.stride = size, size if stride is None else stride
        self.padding, self.round_up = padding, round_up
        self._check_padding()

    def _check_padding(self) -> None:
        """In each pass too: `size` and `padding` may be changed one after the other."""
        if not isinstance(self.padding, str) and any(2 * p > k for p, k in zip(self.padding, self.size, strict=True)):
            raise ValueError(f"padding must be at most half of the window {self.size}, got {self.padding}")

    def _windows(self, x: Array, fill: float) -> tuple[Array, list[Axis]]:
        """(B, H, W, C) -> (B, H', W', kh, kw, C), a view."""
        expect_shape(self, x, "B", *self._axis_names, "C")
        self._check_padding()
        axes = lay_out(self, x.shape[1:-1], self.size, self.stride, self.padding, [1] * len(self.size), self.round_up)
        return gather(x, axes, fill), axes

    def _flat(self, windows: Array) -> Array:
        """(B, H', W', kh, kw, C) -> (B, H', W', kh·kw, C)."""
        return windows.reshape(*windows.shape[:1 + len(self.size)], prod(self.size), windows.shape[-1])

    def _scatter(self, dwindows: Array, axes: list[Axis]) -> Array:
        return scatter(dwindows.reshape(*dwindows.shape[:-2], *self.size, dwindows.shape[-1]), axes)


class MaxPoolCache(NamedTuple):
    windows: Array  # (B, H', W', kh, kw, C)
    axes: list[Axis]


class _MaxPool(_Pool):
    def forward(self, x: Array) -> tuple[Array, MaxPoolCache]:
        windows, axes = self._windows(x, fill=_lowest(x.dtype))  # padding never wins
        return windows.max(axis=tuple(range(x.ndim - 1, windows.ndim - 1))), MaxPoolCache(windows, axes)

    def backward(self, dy: Array, cache: MaxPoolCache) -> tuple[Array, Grads]:
        places = array_module(dy).arange(prod(self.size))[:, None]
        winner = self._flat(cache.windows).argmax(axis=-2)       # the place of each window's first maximum
        dwindows = (places == winner[..., None, :]) * dy[..., None, :]
        return self._scatter(dwindows, cache.axes), {}


class AveragePoolCache(NamedTuple):
    share: Array  # (1, H', W', kh·kw, 1): 1/n at the n places of each window that are not padding
    axes: list[Axis]


class _AveragePool(_Pool):
    def forward(self, x: Array) -> tuple[Array, AveragePoolCache]:
        windows, axes = self._windows(x, fill=0)
        real = self._flat(self._windows(array_module(x).ones((1, *x.shape[1:-1], 1), x.dtype), fill=0)[0])
        share = real / real.sum(axis=-2, keepdims=True)
        return (share * self._flat(windows)).sum(axis=-2), AveragePoolCache(share, axes)

    def backward(self, dy: Array, cache: AveragePoolCache) -> tuple[Array, Grads]:
        return self._scatter(cache.share * dy[..., None, :], cache.axes), {}


class MaxPool1D(_MaxPool):
    """`MaxPool2D` for (B, T, C). Derived in tutorials/07_convolution_pooling.py."""

    _axis_names, _fixed = ("T",), ()


class MaxPool2D(_MaxPool):
    """The largest entry of each window; in a tie the first wins. `round_up` keeps a last, partial window.

    Derived in tutorials/07_convolution_pooling.py.
    """

    _axis_names, _fixed = ("H", "W"), ()


class AveragePool1D(_AveragePool):
    """`AveragePool2D` for (B, T, C). Derived in docs/formulas.md."""

    _axis_names, _fixed = ("T",), ()


class AveragePool2D(_AveragePool):
    """The mean of each window, not counting padding. Derived in docs/formulas.md."""

    _axis_names, _fixed = ("H", "W"), ()


class GlobalAveragePool(Layer):
    """The mean of each channel over all positions: (B, ..., C) -> (B, C). Derived in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, ShapeCache]:
        if x.ndim < 3:
            raise ShapeError(f"GlobalAveragePool expected input of shape (B, T, C) or (B, H, W, C), got {x.shape}")
        return x.mean(axis=tuple(range(1, x.ndim - 1))), ShapeCache(x.shape)

    def backward(self, dy: Array, cache: ShapeCache) -> tuple[Array, Grads]:
        positions = prod(cache.shape[1:-1])
        return (dy[:, None] / positions).repeat(positions, axis=1).reshape(cache.shape), {}


def _lowest(dtype: np.dtype) -> float:
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
