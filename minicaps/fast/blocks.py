"""Working on a large array a piece at a time, so that each piece is read from memory once, and each core has some."""

from collections.abc import Callable
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.fast import threads
from minicaps.fast.work_arrays import work_array

_CACHE_BYTES = 1 << 20
_PRODUCT = 1 << 24  # multiplications that are worth a piece of their own


def blocks(count: int, bytes_each: float, x: Array) -> list[slice]:
    """Slices of `range(count)` that fit a CPU's cache, or one slice if `x` is on a GPU, which wants few large calls."""
    room = _CACHE_BYTES * (3 if threads.in_piece() else 1)  # in a piece, each call may wait for the other's Python
    return slices(count, count * bytes_each / room if array_module(x) is np else 1)


def blocks_of(x: Array) -> list[slice]:
    """`blocks` of its own first axis."""
    return blocks(len(x), x.nbytes / len(x), x)


def slices(count: int, wanted: float) -> list[slice]:
    """Nearly equal ones. A few are made a power of two, which shares out evenly."""
    number = 1 << int(max(wanted, 1)).bit_length() - 1 if wanted < 32 else ceil(wanted)
    number = max(1, min(count, number))
    return [slice(a, b) for a, b in pairwise(count * k // number for k in range(number + 1))]


def entrywise(work: Callable[..., Any], *arrays: Array) -> None:
    """`work` on the same rows of each array."""
    threads.each(lambda b: work(*(a[b] for a in arrays)), blocks_of(arrays[0]))


def product(A: Array, B: Array) -> Array:
    """A @ B for matrices, cut along the longer side of the result."""
    (M, K), N, xp = A.shape, B.shape[1], array_module(A)
    wanted = min((M * K * N + 32 * (M * N + K * N)) / _PRODUCT, max(M, N) / 128, 16)  # a thin one only moves numbers
    if xp is not np or wanted < 2 or threads.in_piece():
        return A @ B
    C = work_array(xp, (M, N), np.result_type(A.dtype, B.dtype))
    if M >= N:
        threads.each(lambda b: np.matmul(A[b], B, out=C[b]), slices(M, wanted))
    else:
        threads.each(lambda b: np.matmul(A, B[:, b], out=C[:, b]), slices(N, wanted))
    return C


def channel_sums(x: Array) -> Array:
    """The sum over all axes but the last, as a product with ones. That is faster on a CPU, and fills a GPU."""
    rows = x.reshape(-1, x.shape[-1])
    return array_module(x).ones(len(rows), x.dtype) @ rows


def along_rows(vector: Array, x: Array) -> Array:
    """A vector (C,) for x (B, H, W, C), repeated to (W, C). NumPy's loops are then long, and not C entries each."""
    return np.tile(vector, (x.shape[-2], 1)) if x.ndim > 3 and array_module(x) is np else vector
