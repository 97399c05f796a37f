"""Activations with few passes over memory. The plain versions are in nn/ and sequences/."""

from math import pi, sqrt
from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.fast.base import FastLayer
from minicaps.fast.blocks import entrywise
from minicaps.fast.shared_out import SharedOut
from minicaps.fast.work_arrays import work_like
from minicaps.nn.activations import OutputCache, ReLU
from minicaps.nn.layer import Grads
from minicaps.sequences.activations import GELU

_K = sqrt(2 / pi)
_KC = _K * 0.044715


class FastReLU(FastLayer, ReLU):
    def fast_forward(self, x: Array) -> tuple[Array, OutputCache]:
        xp, y = array_module(x), work_like(x, self.may.spoils_x)
        zeros = xp.zeros(x.shape[1:], x.dtype)  # NumPy's maximum is slow beside a single number
        entrywise(lambda y, x: xp.maximum(x, zeros, out=y), y, x)
        return y, OutputCache(y)

    def fast_backward(self, dy: Array, cache: OutputCache) -> tuple[Array, Grads]:
        xp, dx = array_module(dy), work_like(dy, self.may.spoils_dy)
        entrywise(lambda dx, dy, y: xp.multiply(dy, y > 0, out=dx), dx, dy, cache.y)
        return dx, {}


class FastGELUCache(NamedTuple):
    x: Array
    gate: Array  # (1 + tanh u)/2
    y: Array


class FastGELU(SharedOut, GELU):
    def piece_forward(self, x: Array) -> tuple[Array, FastGELUCache]:
        gate = x * x
        gate *= _KC
        gate += _K
        gate *= x
        array_module(x).tanh(gate, out=gate)
        gate *= 0.5
        gate += 0.5
        return (y := x * gate), FastGELUCache(x, gate, y)

    def piece_backward(self, dy: Array, cache: FastGELUCache) -> tuple[Array, Grads]:
        """The slope is gate + 2 y (1 − gate) du/dx."""
        x, gate, y = cache
        dx = x * x
        dx *= 6 * _KC
        dx += 2 * _K
        dx *= y
        dx *= 1 - gate
        dx += gate
        dx *= dy
        return dx, {}
