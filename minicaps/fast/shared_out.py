"""A layer in which samples do not meet, with pieces of its batch on all cores."""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array
from minicaps.fast import threads
from minicaps.fast.base import FastLayer
from minicaps.fast.blocks import blocks_of
from minicaps.fast.work_arrays import work_array
from minicaps.nn.layer import Cache, Flow, Grads


class SharedOutCache(NamedTuple):
    pieces: list[tuple[slice, Cache]]
    shape: tuple[int, ...]


class SharedOut(FastLayer):
    """Each piece takes the plain passes, unless a subclass has its own `piece_forward` and `piece_backward`."""

    __slots__ = ()

    def piece_forward(self, x: Array) -> tuple[Array, Cache]:
        return super(FastLayer, self).forward(x)

    def piece_backward(self, dy: Array, cache: Cache) -> tuple[Array, Grads]:
        return super(FastLayer, self).backward(dy, cache)

    def fast_forward(self, x: Array) -> tuple[Flow, Cache]:
        if threads.in_piece() or len(pieces := blocks_of(x)) == 1:
            return self.piece_forward(x)
        try:
            ys, caches = zip(*threads.each(lambda b: self.piece_forward(x[b]), pieces), strict=True)
        except ValueError:
            return self.piece_forward(x)  # whose error names the whole batch's shape
        y = work_array(np, (len(x), *ys[0].shape[1:]), ys[0].dtype)
        threads.each(lambda k: np.copyto(y[pieces[k]], ys[k]), range(len(ys)))
        return y, SharedOutCache(list(zip(pieces, caches, strict=True)), x.shape)

    def fast_backward(self, dy: Array, cache: Cache) -> tuple[Flow, Grads]:
        if not isinstance(cache, SharedOutCache):
            return self.piece_backward(dy, cache)
        dx = work_array(np, cache.shape, dy.dtype)

        def back(piece: tuple[slice, Cache]) -> list[Array]:
            dx[piece[0]], grads = self.piece_backward(dy[piece[0]], piece[1])
            return [grads[name] for name in self.params]

        return dx, dict(zip(self.params, threads.total(back, cache.pieces), strict=True))
