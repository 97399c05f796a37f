"""Max pooling one axis at a time, by pairwise maxima. The plain version, and this one's oracle, is nn/pooling.py.

The last axis goes first, so that in a tie the first entry in reading order still wins.
"""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast.base import Done
from minicaps.fast.shared_out import SharedOut
from minicaps.nn.checks import expect_shape
from minicaps.nn.layer import Cache, Flow, Grads
from minicaps.nn.pooling import _MaxPool
from minicaps.nn.windows import Axis, lay_out

Taps = list[tuple[slice, slice]]  # for each place in a window: the outputs at which it is no padding, and their inputs


class FastPoolCache(NamedTuple):
    axes: list[Axis]
    leads: list[list[Array]]  # for each axis and each place but the first: where it beat all earlier places


class FastMaxPool(SharedOut, _MaxPool):
    def forward(self, x: Flow) -> tuple[Array, Cache]:
        return (x.y, None) if isinstance(x, Done) else super().forward(x)  # the convolution ahead has done the work

    def backward(self, dy: Array, kept: Cache) -> tuple[Array, Grads]:
        return (dy, {}) if kept is None else super().backward(dy, kept)

    def piece_forward(self, x: Array) -> tuple[Array, FastPoolCache]:
        expect_shape(self, x, "B", *self._axis_names, "C")
        self._check_padding()
        axes = lay_out(self, x.shape[1:-1], self.size, self.stride, self.padding, [1] * (x.ndim - 2), self.round_up)
        if self.may.infers:
            return _maxima(x, axes), FastPoolCache(axes, [])
        xp, leads = array_module(x), list[list[Array]]()
        for a, axis in reversed(list(enumerate(axes, 1))):
            y, *later = (_read(x, a, axis, *tap) for tap in _taps(axis))
            leads.insert(0, [])
            for rival in later:
                leads[0].append(rival > y)
                y = xp.maximum(y, rival, out=y)
            x = y
        return x, FastPoolCache(axes, leads)

    def piece_backward(self, dy: Array, cache: FastPoolCache) -> tuple[Array, Grads]:
        xp = array_module(dy)
        for a, axis in enumerate(cache.axes, 1):
            (first, *later), ahead = _taps(axis), (slice(None),) * a
            is_tiled = axis.kernel == axis.stride and not axis.before and axis.outputs * axis.kernel == axis.size
            dx = (xp.empty if is_tiled else xp.zeros)((*dy.shape[:a], axis.size, *dy.shape[a + 1:]), dy.dtype)
            for (outputs, inputs), leads in zip(later[::-1], cache.leads[a - 1][::-1], strict=True):
                won = dy * leads           # the last place to take the lead has won
                dy = dy - won
                _put(dx, (*ahead, inputs), won[*ahead, outputs], is_tiled)
            _put(dx, (*ahead, first[1]), dy[*ahead, first[0]], is_tiled)
            dy = dx
        return dy, {}


def _maxima(x: Array, axes: list[Axis]) -> Array:
    """No winner is needed, so rows go first."""
    for a, axis in enumerate(axes, 1):
        (first, *later), ahead = _taps(axis), (slice(None),) * a
        y = _read(x, a, axis, *first)
        for outputs, inputs in later:
            array_module(x).maximum(y[*ahead, outputs], x[*ahead, inputs], out=y[*ahead, outputs])
        x = y
    return x


def _taps(axis: Axis) -> Taps:
    taps = []
    for offset in range(-axis.before, axis.kernel - axis.before):
        first = max(0, -(offset // axis.stride))
        count = max(0, min(axis.outputs, (axis.size - 1 - offset) // axis.stride + 1) - first)
        start = first * axis.stride + offset
        taps.append((slice(first, first + count), slice(start, start + count * axis.stride, axis.stride)))
    return taps


def _read(x: Array, a: int, axis: Axis, outputs: slice, inputs: slice) -> Array:
    """One place of every window, copied: NumPy copies short runs much faster than it computes on them."""
    ahead, tap = (slice(None),) * a, array_module(x).empty((*x.shape[:a], axis.outputs, *x.shape[a + 1:]), x.dtype)
    tap[*ahead, outputs] = x[*ahead, inputs]
    for padding in slice(0, outputs.start), slice(outputs.stop, axis.outputs):
        if padding.start < padding.stop:
            tap[*ahead, padding] = -np.inf
    return tap


def _put(dx: Array, where: tuple[slice, ...], terms: Array, is_only_term: bool) -> None:
    if is_only_term:
        dx[where] = terms
    else:
        dx[where] += terms
