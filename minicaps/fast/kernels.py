"""Fused kernels for a GPU, where each launch costs more than the arithmetic of a small array."""

from functools import cache
from typing import Any

import numpy as np

from minicaps.backend import Array, array_module

# NumPy's PCG64: a state s becomes s M + c modulo 2¹²⁸, and doubling that map reaches any place in the stream.
_PCG = """
typedef unsigned long long Word;
struct Wide { Word high, low; };
__device__ inline Wide plus(Wide a, Wide b) {
    Wide sum = {a.high + b.high + (a.low + b.low < a.low), a.low + b.low};
    return sum;
}
__device__ inline Wide times(Wide a, Wide b) {
    Word half = 0xffffffffULL, a0 = a.low & half, a1 = a.low >> 32, b0 = b.low & half, b1 = b.low >> 32;
    Word first = a1 * b0 + (a0 * b0 >> 32), second = a0 * b1 + (first & half);
    Wide product = {a1 * b1 + (first >> 32) + (second >> 32) + a.high * b.low + a.low * b.high, a.low * b.low};
    return product;
}
__device__ inline unsigned int draw(Wide s, Wide c, Word place) {
    Wide M = {2549297995355413924ULL, 4865540595714422341ULL};
    for (Word steps = place / 2 + 1; steps; steps >>= 1) {
        if (steps & 1) s = plus(times(s, M), c);
        c = plus(times(c, M), c);
        M = times(M, M);
    }
    Word folded = s.high ^ s.low, turn = s.high >> 58, bits = folded >> turn | folded << ((64 - turn) & 63);
    return (unsigned int)(place & 1 ? bits >> 32 : bits);
}
"""
_ENTRYWISE = {
    "squash": ("T s, T square", "T v", "v = s * (sqrt(square) / (1 + square))"),
    "squash_backward": ("T dv, T s, T square, T along", "T ds", """
        T n = sqrt(square), dn = (1 - square) / (1 + square) / (1 + square) * along;
        ds = n / (1 + square) * dv + (n == 0 ? T(0) : dn * s / n)"""),
    "kept": ("uint64 s1, uint64 s0, uint64 c1, uint64 c0, int64 spare, float32 p", "bool kept", """
        Wide s = {s1, s0}, c = {c1, c0};
        unsigned int bits = spare >= 0 && i == 0 ? (unsigned int)spare : draw(s, c, (Word)i - (spare >= 0));
        kept = (float)(bits >> 8) / 16777216.0f >= p"""),
}


def usable(*arrays: Array) -> bool:
    xp = array_module(arrays[0])
    return xp is not np and hasattr(xp, "ElementwiseKernel") and {a.dtype.char for a in arrays} in ({"f"}, {"d"})


@cache
def named(name: str) -> Any:
    import cupy

    if name == "dot":  # Σ a b along an axis, with no array of the products
        return cupy.ReductionKernel("T x, T y", "T z", "x * y", "a + b", "z = a", "0", "minicaps_dot")
    return cupy.ElementwiseKernel(*_ENTRYWISE[name], f"minicaps_{name}", preamble=_PCG if name == "kept" else "")


def kept(state: dict[str, Any], p: float, x: Array) -> Array:
    """`rng.random(x.shape, np.float32) >= p`, for a generator in that state."""
    words = [np.uint64(word) for name in ("state", "inc") for word in divmod(state["state"][name], 2**64)]
    spare = np.int64(state["uinteger"] if state["has_uint32"] else -1)  # the unused half of the last 64 bits
    return named("kept")(*words, spare, np.float32(p), array_module(x).empty(x.shape, bool))
