"""Refusing work that cannot fit in memory, before it is allocated. docs/commands.md states the limits."""

import os
from collections.abc import Mapping
from functools import cache
from math import inf, prod

from minicaps.backend import Array, array_module, device_module

# Each weight in training: itself, its gradient, Adam's two means, the last good value, and two for passes or files.
WEIGHT_COPIES = 7


class TooLargeError(MemoryError):
    """A network, a batch or a file would need more memory than there is."""


def capacity(device: str = "cpu") -> float:
    """The device's memory in bytes, or `MINICAPS_MEMORY_GB` if that is set. Without psutil, the host has no limit."""
    if limit := os.environ.get("MINICAPS_MEMORY_GB"):
        try:
            return float(limit) * 1e9
        except ValueError:
            raise ValueError(f"MINICAPS_MEMORY_GB must be a number such as 7.5, got {limit!r}") from None
    return device_module(device).cuda.Device().mem_info[1] if device == "cuda" else _host_memory()


@cache
def _host_memory() -> float:
    try:
        import psutil
    except ImportError:
        return inf
    return psutil.virtual_memory().total


def require(size: float, what: str, advice: str, device: str = "cpu") -> None:
    if size > (limit := capacity(device)):
        needed, there = (f"{n / 1e9:,.1f}" if n >= 1e9 else f"{n / 1e9:.2g}" for n in (size, limit))
        raise TooLargeError(f"{what} needs about {needed} GB of memory, and there are {there}. {advice}")


def require_weights(shape: tuple[int, ...], what: str, advice: str) -> None:
    require(4 * WEIGHT_COPIES * prod(shape), f"training {what} ({prod(shape):,} weights)", advice)


def cache_bytes(cache: object, params: Mapping[str, Array]) -> int:
    """Without the weights, or rearranged copies of them. A view counts as the array that it looks into."""
    of_weights = {array.size for array in params.values()}
    return sum(array.nbytes for array in _arrays_in(cache).values() if array.size not in of_weights)


def _arrays_in(held: object) -> dict[int, Array]:
    if isinstance(held, dict | tuple | list):
        parts = held.values() if isinstance(held, dict) else held
        return {key: array for part in parts for key, array in _arrays_in(part).items()}
    if not isinstance(held, array_module(held).ndarray):
        return {}
    while (base := getattr(held, "base", None)) is not None and hasattr(base, "base"):
        held = base
    return {id(held): held}
