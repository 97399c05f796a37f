"""Convolution as a dense layer on windows (im2col)."""

from math import prod
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.checks import expect_shape, sizes, whole
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.random import Seed, normal
from minicaps.nn.settings import method_setting
from minicaps.nn.windows import Axis, PerAxis, Size, checked_padding, gather, lay_out, scatter


def convolve(x: Array, W: Array, axes: list[Axis]) -> tuple[Array, Array]:
    """(B, H, W, C) with (kh, kw, C, O) -> (B, H', W', O), and the matrix X that backward needs."""
    windows = gather(x, axes)                             # (B, H', W', kh, kw, C)
    X = windows.reshape(-1, prod(W.shape[:-1]))           # a row for each window
    Y = X @ W.reshape(-1, W.shape[-1])                    # (B·H'·W', O)
    return Y.reshape(*windows.shape[:x.ndim - 1], W.shape[-1]), X


def convolve_backward(dy: Array, W: Array, X: Array, axes: list[Axis]) -> tuple[Array, Array]:
    """The dense layer's dW and dX; then each row of dX goes back to where its window was."""
    dY = dy.reshape(-1, W.shape[-1])                      # (B·H'·W', O)
    dW = X.T @ dY
    dX = dY @ W.reshape(-1, W.shape[-1]).T
    dwindows = dX.reshape(*dy.shape[:-1], *W.shape[:-1])  # (B, H', W', kh, kw, C)
    return scatter(dwindows, axes), dW.reshape(W.shape)


class ConvCache(NamedTuple):
    X: tuple[Array, ...]  # one for each group
    axes: list[Axis]


FIXED: tuple[str, ...] = ("inputs", "outputs", "kernel", "groups", "bias")


class _Convolution(Layer):
    _axis_names: tuple[str, ...]
    stride, padding, dilation, method = PerAxis(sizes), PerAxis(checked_padding), PerAxis(sizes), method_setting()

    def __init__(
        self, inputs: int, outputs: int, kernel: Size, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1,
        groups: int = 1, *, bias: bool = True, method: str = "auto", seed: Seed = None,
    ) -> None:
        self.inputs, self.outputs = whole("inputs", inputs), whole("outputs", outputs)
        self.kernel, self.groups = sizes("kernel", kernel, len(self._axis_names)), whole("groups", groups)
        self.stride, self.padding, self.dilation, self.bias, self.method = stride, padding, dilation, bias, method
        if inputs % groups or outputs % groups:
            raise ValueError(f"groups must divide inputs and outputs, got {groups} groups for {inputs} and {outputs}")
        shape = (*self.kernel, inputs // groups, outputs)
        self.params = {"W": normal(seed, shape, (2 / prod(shape[:-1])) ** 0.5)}
        if bias:
            self.params["b"] = np.zeros(outputs, np.float32)

    def forward(self, x: Array) -> tuple[Array, ConvCache]:
        axes, groups = self._axes(x), zip(self._split(x), self._split(self.params["W"]), strict=True)
        ys, X = zip(*(convolve(x, W, axes) for x, W in groups), strict=True)
        y = _join(ys)
        if self.bias:
            y += self.params["b"]
        return y, ConvCache(X, axes)

    def backward(self, dy: Array, cache: ConvCache) -> tuple[Array, Grads]:
        groups = zip(self._split(dy), self._split(self.params["W"]), cache.X, strict=True)
        dxs, dWs = zip(*(convolve_backward(dy, W, X, cache.axes) for dy, W, X in groups), strict=True)
        return _join(dxs), {"W": _join(dWs), **self._bias_grads(dy)}

    def _bias_grads(self, dy: Array) -> Grads:
        return {"b": dy.sum(axis=tuple(range(dy.ndim - 1)))} if self.bias else {}

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """One sample's output shape, from one sample's input shape."""
        axes = lay_out(self, input_shape[:-1], self.kernel, self.stride, self.padding, self.dilation)
        return (*(axis.outputs for axis in axes), self.outputs)

    def _axes(self, x: Array) -> list[Axis]:
        expect_shape(self, x, "B", *self._axis_names, self.inputs)
        return lay_out(self, x.shape[1:-1], self.kernel, self.stride, self.padding, self.dilation)

    def _split(self, x: Array) -> list[Array]:
        """Each group is a convolution of its own, on its share of the channels."""
        share = x.shape[-1] // self.groups
        return [x[..., g * share:(g + 1) * share] for g in range(self.groups)]


def _join(groups: tuple[Array, ...]) -> Array:
    return groups[0] if len(groups) == 1 else array_module(groups[0]).concatenate(groups, axis=-1)


class Conv1D(_Convolution):
    """`Conv2D` for (B, T, inputs), with `W` (k, inputs/groups, outputs).

    Derived in tutorials/07_convolution_pooling.py.
    """

    _axis_names, _fixed = ("T",), FIXED


class Conv2D(_Convolution):
    """(B, H, W, inputs) -> (B, H', W', outputs), with `W` (kh, kw, inputs/groups, outputs).

    Each size is a number or a pair, and `padding` may be `"same"` or `"valid"`. `method` tells `accelerated` to leave
    the layer `"plain"`, to take the `"fast"` way through another basis, or with `"auto"` the cheaper for each input.
    Derived in tutorials/07_convolution_pooling.py.
    """

    _axis_names, _fixed = ("H", "W"), FIXED
