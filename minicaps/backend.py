"""Which library an array belongs to, and moves between host and device."""

import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray, which share no base class

_CACHE_BYTES = 1 << 20
_INSTALL_CUPY = (
    'Install CuPy for your CUDA version with pip install cupy-cuda12x or cupy-cuda13x (the "cuda12" and "cuda13" '
    "extras of minicaps) on a machine with an NVIDIA GPU and its driver, or use the device 'cpu'."
)


class DeviceError(RuntimeError):
    """The GPU was asked for and cannot be used."""


def array_module(x: Array) -> Any:
    """`cupy` for an array on the GPU, `numpy` for anything else."""
    cupy = sys.modules.get("cupy")  # nobody holds a CuPy array without having imported CuPy
    return cupy if cupy is not None and isinstance(x, cupy.ndarray) else np


def device_of(x: Array) -> str:
    """`"cpu"` or `"cuda"`."""
    return "cpu" if array_module(x) is np else "cuda"


def device_module(device: str) -> Any:
    """`numpy` for `"cpu"`, `cupy` for `"cuda"`."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
    try:
        import cupy

        available = cupy.cuda.is_available()  # with no driver CuPy 13 raises and CuPy 14 returns False
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"cannot use the device 'cuda': {error}. {_INSTALL_CUPY}") from error
    if not available:
        raise DeviceError(f"cannot use the device 'cuda': CuPy finds no GPU. {_INSTALL_CUPY}")
    return cupy


def to_host(x: Array) -> np.ndarray:
    """`x` as a NumPy array. Waits for the GPU if `x` is there."""
    xp = array_module(x)
    return np.asarray(x) if xp is np else xp.asnumpy(x)


def to_device(x: Array, device: str) -> Array:
    """`x` on `"cpu"` or `"cuda"`; no copy if it is there already."""
    xp = device_module(device)
    return to_host(x) if xp is np else xp.asarray(x)


def like(x: Array, other: Array) -> Array:
    """`x` on the device of `other`, in its dtype."""
    xp = array_module(other)
    return xp.asarray(to_host(x) if xp is np else x, dtype=other.dtype)


def blocks(count: int, bytes_each: int, x: Array) -> Iterator[slice]:
    """Slices of `range(count)` that fit a CPU's cache, or one slice if `x` is on a GPU, which wants few large calls."""
    size = max(1, _CACHE_BYTES // max(1, bytes_each) if array_module(x) is np else count)
    return (slice(start, start + size) for start in range(0, count, size))
