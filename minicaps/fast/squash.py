"""Squash with few passes, and with no batch of tiny products on a GPU. The plain version is capsules/squash.py."""

from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.capsules.primary import PrimaryCapsules
from minicaps.capsules.squash import Squash
from minicaps.fast import kernels, threads
from minicaps.fast.blocks import blocks
from minicaps.fast.convolution import FastConvolution
from minicaps.fast.shared_out import SharedOut
from minicaps.nn.activations import activation_named
from minicaps.nn.layer import Cache, Flow, Grads


class FastSquashCache(NamedTuple):
    s: Array
    square: Array  # ‖s‖²


def forward(s: Array) -> tuple[Array, FastSquashCache]:
    square = _dot(s, s)
    v = kernels.named("squash")(s, square) if kernels.usable(s) else s * (square**0.5 / (1 + square))
    return v, FastSquashCache(s, square)


def backward(dv: Array, cache: FastSquashCache) -> Array:
    s, square = cache
    if kernels.usable(dv, s):
        return kernels.named("squash_backward")(dv, s, square, _dot(s, dv))
    n, d = square**0.5, 1 + square
    ds = dv * (n / d)
    ds += s * ((1 - square) / d / d * _dot(s, dv) / (n + (n == 0)))
    return ds


class FastSquash(SharedOut, Squash):
    def piece_forward(self, s: Array) -> tuple[Array, FastSquashCache]:
        return forward(s)

    def piece_backward(self, dv: Array, cache: FastSquashCache) -> tuple[Array, Grads]:
        return backward(dv, cache), {}


def _dot(a: Array, b: Array) -> Array:
    if kernels.usable(a, b):
        return kernels.named("dot")(a, b, axis=-1, keepdims=True)
    terms = a * b
    return (terms.reshape(-1, a.shape[-1]) @ array_module(a).ones(a.shape[-1], terms.dtype)).reshape(*a.shape[:-1], 1)


class FastPrimaryCache(NamedTuple):
    convolution: Cache
    activation: Cache
    squashes: list[tuple[slice, FastSquashCache]]
    map_shape: tuple[int, ...]


class FastPrimaryCapsules(FastConvolution, PrimaryCapsules):
    def fast_forward(self, x: Array) -> tuple[Array, FastPrimaryCache]:
        z, convolution = super().fast_forward(x)
        s, activation = activation_named(self.activation, self.slope).forward(z)
        s, pieces = s.reshape(len(s), -1, self.dimensions), blocks(len(s), 2 * s.nbytes / len(s), s)
        us, caches = zip(*threads.each(lambda b: forward(s[b]), pieces), strict=True)
        squashes = list(zip(pieces, caches, strict=True))
        return _joined(list(us)), FastPrimaryCache(convolution, activation, squashes, z.shape)

    def fast_backward(self, du: Array, cache: FastPrimaryCache) -> tuple[Flow, Grads]:
        ds = _joined(threads.each(lambda piece: backward(du[piece[0]], piece[1]), cache.squashes))
        dz, _ = activation_named(self.activation, self.slope).backward(ds.reshape(cache.map_shape), cache.activation)
        return super().fast_backward(dz, cache.convolution)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else array_module(parts[0]).concatenate(parts)
