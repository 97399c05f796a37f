"""Couplings: how each input capsule shares its vote among the outputs. Derived in tutorials/13_routing_backward.py."""

from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.capsules.squash import NormCache


class Iteration(NamedTuple):
    """What one iteration of routing leaves for the backward pass, and for inspection."""

    c: Array  # (B, I, J)
    v: Array  # (B, J, D)
    squash: NormCache


def couple(b: Array, leaky: bool) -> Array:
    """c = softmax of the logits over the outputs j. Leaky routing adds a logit fixed at 0, and drops its share."""
    xp = array_module(b)
    top = b.max(axis=-1, keepdims=True)
    if leaky:
        top = xp.maximum(top, 0)
    c = xp.exp(b - top)
    c /= c.sum(axis=-1, keepdims=True) + (xp.exp(-top) if leaky else 0)
    return c


def couple_backward(dc: Array, c: Array) -> Array:
    """Softmax's backward pass. The leak's share goes nowhere, so its dc is 0 and the formula is the same."""
    return c * (dc - (c * dc).sum(axis=-1, keepdims=True))
