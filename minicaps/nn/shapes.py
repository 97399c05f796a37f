"""Layers that only rearrange. Their backward passes put each entry back; see docs/formulas.md."""

from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.nn.checks import ShapeError, expect_shape, sizes
from minicaps.nn.layer import Grads, Layer


class ShapeCache(NamedTuple):
    shape: tuple[int, ...]


class Flatten(Layer):
    """(B, ...) -> (B, n), with the last axis running fastest. Derived in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, ShapeCache]:
        return x.reshape(len(x), prod(x.shape[1:])), ShapeCache(x.shape)

    def backward(self, dy: Array, cache: ShapeCache) -> tuple[Array, Grads]:
        return dy.reshape(cache.shape), {}


class Reshape(Layer):
    """Give each sample a new shape. Derived in docs/formulas.md."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = sizes("shape", shape, len(shape))

    def forward(self, x: Array) -> tuple[Array, ShapeCache]:
        if prod(x.shape[1:]) != prod(self.shape):
            raise ShapeError(f"Reshape to {self.shape} expected {prod(self.shape)} values a sample, got {x.shape[1:]}")
        return x.reshape(len(x), *self.shape), ShapeCache(x.shape)

    def backward(self, dy: Array, cache: ShapeCache) -> tuple[Array, Grads]:
        return dy.reshape(cache.shape), {}


class ConcatenateCache(NamedTuple):
    edges: list[int]  # where each input starts, and where the last ends


class Concatenate(Layer):
    """Join a tuple of arrays along the last axis. Derived in tutorials/05_values_used_twice.py."""

    def forward(self, xs: tuple[Array, ...]) -> tuple[Array, ConcatenateCache]:
        if not isinstance(xs, tuple | list):
            raise ShapeError("Concatenate expected a tuple of arrays, such as Parallel gives, got one array")
        for x in xs:
            expect_shape(self, x, *xs[0].shape[:-1], "n")
        edges = [0, *accumulate(x.shape[-1] for x in xs)]
        return array_module(xs[0]).concatenate(xs, axis=-1), ConcatenateCache(edges)

    def backward(self, dy: Array, cache: ConcatenateCache) -> tuple[tuple[Array, ...], Grads]:
        return tuple(dy[..., start:stop] for start, stop in pairwise(cache.edges)), {}
