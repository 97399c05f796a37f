"""Convolution as a dense layer on windows (im2col)."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from minicaps.backend import Array
from minicaps.nn import fast_convolution
from minicaps.nn.checks import expect_shape, one_of, sizes, whole
from minicaps.nn.fast_convolution import FastConvCache
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.random import Seed, normal
from minicaps.nn.windows import Axis, Size, checked_padding, gather, lay_out, scatter


class ConvCache(NamedTuple):
    X: Array  # (G, N, kh·kw·C/G): a row for each of the N = B·H'·W' windows, in each of the G groups
    axes: list[Axis]


def convolve(x: Array, W: Array, axes: list[Axis]) -> tuple[Array, ConvCache]:
    """(B, H, W, C) with (kh, kw, C/G, O) -> (B, H', W', O)."""
    (*kernel, C_g, O), G = W.shape, x.shape[-1] // W.shape[-2]
    windows = gather(x, axes)                                        # (B, H', W', kh, kw, C)
    X = _split(windows.reshape(-1, prod(kernel), G * C_g), G)        # (G, N, kh·kw, C/G)
    X = X.reshape(G, -1, prod(kernel) * C_g)
    Y = X @ _split(W.reshape(-1, O), G)                              # (G, N, O/G)
    return _merge(Y).reshape(len(x), *(axis.outputs for axis in axes), O), ConvCache(X, axes)


def convolve_backward(dy: Array, W: Array, cache: ConvCache, need_dx: bool) -> tuple[Array, Array]:
    """The dense layer's dW = Xᵀ dY and dX = dY Wᵀ; then each row of dX goes back to where its window was."""
    (*kernel, C_g, O), G = W.shape, len(cache.X)
    dY = _split(dy.reshape(-1, O), G)                                # (G, N, O/G)
    dW = _merge(cache.X.swapaxes(1, 2) @ dY).reshape(W.shape)
    if not need_dx:
        return None, dW
    dX = dY @ _split(W.reshape(-1, O), G).swapaxes(1, 2)             # (G, N, kh·kw·C/G)
    dwindows = _merge(dX.reshape(G, *dy.shape[:-1], *kernel, C_g))   # (B, H', W', kh, kw, C)
    return scatter(dwindows, cache.axes), dW


def _split(x: Array, G: int) -> Array:
    """(..., C) -> (G, ..., C/G)."""
    return x.reshape(*x.shape[:-1], G, x.shape[-1] // G).transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim)


def _merge(x: Array) -> Array:
    """(G, ..., C/G) -> (..., C)."""
    return x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1).reshape(*x.shape[1:-1], len(x) * x.shape[-1])


class _Convolution(Layer):
    _axis_names: tuple[str, ...]

    def __init__(
        self, inputs: int, outputs: int, kernel: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1,
        groups: int = 1, *, bias: bool = True, seed: Seed = None,
    ) -> None:
        n = len(self._axis_names)
        self.inputs, self.outputs = whole("inputs", inputs), whole("outputs", outputs)
        self.kernel, self.stride = sizes("kernel", kernel, n), sizes("stride", stride, n)
        self.padding, self.dilation = checked_padding(padding, n), sizes("dilation", dilation, n)
        self.groups, self.bias = whole("groups", groups), bias
        if inputs % groups or outputs % groups:
            raise ValueError(f"groups must divide inputs and outputs, got {groups} groups for {inputs} and {outputs}")
        shape = (*self.kernel, inputs // groups, outputs)
        self.params = {"W": normal(seed, shape, (2 / prod(shape[:-1])) ** 0.5)}
        if bias:
            self.params["b"] = np.zeros(outputs, np.float32)

    def forward(self, x: Array) -> tuple[Array, ConvCache | FastConvCache]:
        expect_shape(self, x, "B", *self._axis_names, self.inputs)
        axes = self._lay_out(x.shape[1:-1])
        run: Any = fast_convolution.convolve if self._is_fast(x, axes) else convolve
        y, cache = run(x, self.params["W"], axes)
        if self.bias:
            y += self.params["b"]
        return y, cache

    def backward(self, dy: Array, cache: ConvCache | FastConvCache) -> tuple[Array, Grads]:
        return self._backward(dy, cache, need_dx=True)

    def param_grads(self, dy: Array, cache: ConvCache | FastConvCache) -> Grads:
        return self._backward(dy, cache, need_dx=False)[1]

    def _backward(self, dy: Array, cache: ConvCache | FastConvCache, need_dx: bool) -> tuple[Array, Grads]:
        run: Any = fast_convolution.convolve_backward if isinstance(cache, FastConvCache) else convolve_backward
        dx, dW = run(dy, self.params["W"], cache, need_dx)
        return dx, {"W": dW, "b": dy.sum(axis=tuple(range(dy.ndim - 1)))} if self.bias else {"W": dW}

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """One sample's output shape, from one sample's input shape."""
        return (*(axis.outputs for axis in self._lay_out(input_shape[:-1])), self.outputs)

    def _lay_out(self, shape: tuple[int, ...]) -> list[Axis]:
        return lay_out(self, shape, self.kernel, self.stride, self.padding, self.dilation)

    def _is_fast(self, x: Array, axes: list[Axis]) -> bool:
        return False


class Conv1D(_Convolution):
    """(B, T, inputs) -> (B, T', outputs), with `W` (k, inputs/groups, outputs).

    Derived in tutorials/04_convolution_pooling.py.
    """

    _axis_names = ("T",)


class Conv2D(_Convolution):
    """(B, H, W, inputs) -> (B, H', W', outputs), with `W` (kh, kw, inputs/groups, outputs).

    Each size is a number or a pair, and `padding` may be `"same"` or `"valid"`. `method` is `"plain"` (im2col),
    `"fast"` (another basis) or `"auto"`, the cheaper for each input. Derived in tutorials/04_convolution_pooling.py.
    """

    _axis_names = ("H", "W")

    def __init__(
        self, inputs: int, outputs: int, kernel: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1,
        groups: int = 1, *, bias: bool = True, method: str = "auto", seed: Seed = None,
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding, dilation, groups, bias=bias, seed=seed)
        self.method = one_of("method", method, "auto", "plain", "fast")

    def _is_fast(self, x: Array, axes: list[Axis]) -> bool:
        return self.method == "fast" or (self.method == "auto" and fast_convolution.pays(x, self.params["W"], axes))
