"""The choice of a convolution's path. The plain version is nn/convolution.py."""

from collections.abc import Callable
from operator import iadd
from types import ModuleType
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast import grouped, im2col, pooled, threads, toom_cook
from minicaps.fast.base import FastLayer
from minicaps.fast.blocks import along_rows, blocks, channel_sums, entrywise
from minicaps.nn.convolution import _Convolution
from minicaps.nn.layer import Cache, Flow, Grads
from minicaps.nn.windows import Axis, gather


class FastConvCache(NamedTuple):
    convolve_backward: Callable[..., tuple[Array | None, Array]]
    kept: Cache  # for that function


class FastConvolution(FastLayer, _Convolution):
    def fast_forward(self, x: Array) -> tuple[Flow, Cache]:
        axes, W = self._axes(x), self.params["W"]
        path: ModuleType = im2col if self.groups == 1 else grouped
        if len(axes) == 2 and (self.method == "fast" or toom_cook.pays(x, W, axes)):
            path = toom_cook
        elif path is im2col and pooled.suits(self.may.pool, x, axes):
            return pooled.forward(self, x, axes, self.may.infers)
        y, kept = path.convolve(x, W, axes)
        if path is toom_cook and array_module(x) is np and not (self.bias and self.params["b"].all()):
            _clear_blank_windows(x, y, axes)
        if self.bias:
            b = along_rows(self.params["b"], y)
            entrywise(lambda part: iadd(part, b), y)
        return y, FastConvCache(path.convolve_backward, kept)

    def fast_backward(self, dy: Array, cache: Cache) -> tuple[Flow, Grads]:
        if isinstance(cache, pooled.PooledCache):
            return pooled.backward(self, dy, cache, not self.may.skips_dx)
        dx, dW = cache.convolve_backward(dy, self.params["W"], cache.kept, not self.may.skips_dx)
        if not self.bias:
            return dx, {"W": dW}
        [db] = threads.total(lambda b: [channel_sums(dy[b])], blocks(len(dy), dy.nbytes / len(dy) / 4, dy))
        return dx, {"W": dW, "b": db}


def _clear_blank_windows(x: Array, y: Array, axes: list[Axis]) -> None:
    """Another basis leaves rounding errors where the true output is exactly 0, and a ReLU would give those a slope."""
    def clear(x: Array, y: Array) -> None:
        is_inked = (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)).reshape(*x.shape[:-1], 1) != 0
        if not is_inked.all() or any(axis.before >= axis.kernel or axis.dilation > 1 for axis in axes):
            is_inked[~is_inked] = x[~is_inked[..., 0]].any(axis=-1)  # a sum may be 0 by chance
            y[~gather(is_inked, axes).any(axis=(3, 4, 5))] = 0

    entrywise(clear, x, y)
