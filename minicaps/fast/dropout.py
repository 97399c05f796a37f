"""The masks that nn/dropout.py would draw for the whole batch, made for one piece of it, or on a GPU."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast import kernels
from minicaps.fast.base import FastLayer
from minicaps.nn.dropout import Dropout, DropoutCache
from minicaps.nn.layer import Flow, Grads

T = TypeVar("T")


class Share(NamedTuple):
    """A piece's place in its batch."""

    start: int
    batch: int
    drawn: dict[np.random.Generator, int]  # by the whole batch so far


_share = ContextVar[Share | None]("share", default=None)


def sharing(start: int, batch: int, drawn: dict[np.random.Generator, int], work: Callable[[], T]) -> T:
    """`work` on one piece. No generator moves; `drawn` is told how far each must `skip` once all pieces are done."""
    context, place = copy_context(), Share(start, batch, {})
    context.run(_share.set, place)
    result = context.run(work)
    drawn.update(place.drawn)
    return result


def can_skip(rng: object) -> bool:
    return type(rng) is np.random.Generator and type(rng.bit_generator) is np.random.PCG64


def skip(rng: np.random.Generator, count: int) -> np.random.Generator:
    """As if `count` numbers had been drawn in float32, each from half of 64 bits."""
    bits: Any = rng.bit_generator
    if (left := count - bits.state["has_uint32"]) <= 2:
        rng.random(count, np.float32)
    else:
        bits.advance((left - 1) // 2)
        rng.random(2 - left % 2, np.float32)
    return rng


class FastDropout(FastLayer, Dropout):
    def suits(self, x: Flow) -> bool:
        return self.training and can_skip(self.rng)

    def fast_forward(self, x: Array) -> tuple[Array, DropoutCache]:
        if place := _share.get():
            before, each = place.drawn.get(self.rng, 0), x[0].size
            place.drawn[self.rng] = before + place.batch * each
            kept = skip(deepcopy(self.rng), before + place.start * each).random(x.shape, np.float32) >= self.p
        elif kernels.usable(x):
            kept = kernels.kept(dict(self.rng.bit_generator.state), self.p, x)
            skip(self.rng, x.size)
        else:
            kept = array_module(x).asarray(self.rng.random(x.shape, np.float32) >= self.p)
        return x * kept / (1 - self.p), DropoutCache(kept)

    def fast_backward(self, dy: Array, cache: DropoutCache) -> tuple[Array, Grads]:
        return dy * cache.kept / (1 - self.p), {}
