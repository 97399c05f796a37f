"""Layers that only rearrange. Their backward passes put each entry back; see docs/formulas.md."""

from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.nn.checks import ShapeError, expect_shape, sample_shape
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.settings import Setting


class ShapeCache(NamedTuple):
    shape: tuple[int, ...]


class Flatten(Layer):
    """(B, ...) -> (B, n), with the last axis running fastest. Derived in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, ShapeCache]:
        return x.reshape(len(x), prod(x.shape[1:])), ShapeCache(x.shape)

    def backward(self, dy: Array, cache: ShapeCache) -> tuple[Array, Grads]:
        return dy.reshape(cache.shape), {}


class Reshape(Layer):
    """Give each sample a new shape. One size may be −1, for whatever is left. Derived in docs/formulas.md."""

    shape = Setting(sample_shape)

    def __init__(self, shape: tuple[int, ...] | int) -> None:
        self.shape = shape

    def forward(self, x: Array) -> tuple[Array, ShapeCache]:
        count, known = prod(x.shape[1:]), abs(prod(self.shape))
        shape = [count // known if size == -1 else size for size in self.shape]
        if prod(shape) != count:
            wanted = f"a multiple of {known}" if -1 in self.shape else known
            raise ShapeError(f"Reshape to {self.shape} expected {wanted} values a sample, got {x.shape[1:]}")
        return x.reshape(len(x), *shape), ShapeCache(x.shape)

    def backward(self, dy: Array, cache: ShapeCache) -> tuple[Array, Grads]:
        return dy.reshape(cache.shape), {}


class ConcatenateCache(NamedTuple):
    edges: list[int]  # where each input starts, and where the last ends


class Concatenate(Layer):
    """Join a tuple of arrays along the last axis. Derived in tutorials/08_values_used_twice.py."""

    def forward(self, xs: tuple[Array, ...]) -> tuple[Array, ConcatenateCache]:
        if not isinstance(xs, tuple | list):
            raise ShapeError("Concatenate expected a tuple of arrays, such as Parallel gives, got one array")
        for x in xs:
            expect_shape(self, x, *xs[0].shape[:-1], "n")
        edges = [0, *accumulate(x.shape[-1] for x in xs)]
        return array_module(xs[0]).concatenate(xs, axis=-1), ConcatenateCache(edges)

    def backward(self, dy: Array, cache: ConcatenateCache) -> tuple[tuple[Array, ...], Grads]:
        return tuple(dy[..., start:stop] for start, stop in pairwise(cache.edges)), {}
