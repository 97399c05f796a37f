"""Which library an array belongs to, and moves between host and device."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Array: TypeAlias = np.ndarray  # or a cupy.ndarray, which has the same interface but no common base class

_INSTALL_CUPY = (
    'Install CuPy and the CUDA libraries with pip install "cupy-cuda12x[ctk]" (the "cuda12" extra of minicaps), '
    "unless a CuPy is there already, on a machine with an NVIDIA GPU and its driver; or use the device 'cpu'."
)


class DeviceError(RuntimeError):
    """The GPU was asked for and cannot be used."""


def array_module(x: object) -> ModuleType:
    """`cupy` for an array on the GPU, `numpy` for anything else."""
    cupy = sys.modules.get("cupy")  # nobody holds a CuPy array without having imported CuPy
    return cupy if cupy is not None and isinstance(x, cupy.ndarray) else np


def device_of(x: Array) -> str:
    """`"cpu"` or `"cuda"`."""
    return "cpu" if array_module(x) is np else "cuda"


def device_module(device: str) -> ModuleType:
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


def to_host(x: ArrayLike) -> np.ndarray:
    """`x` as a NumPy array. Waits for the GPU if `x` is there."""
    xp = array_module(x)
    return np.asarray(x) if xp is np else xp.asnumpy(x)


def to_device(x: ArrayLike, device: str) -> Array:
    """`x` on `"cpu"` or `"cuda"`; no copy if it is there already."""
    xp = device_module(device)
    return to_host(x) if xp is np else xp.asarray(x)


def like(x: ArrayLike, other: Array) -> Array:
    """`x` on the device of `other`, in its dtype."""
    xp = array_module(other)
    return xp.asarray(to_host(x) if xp is np else x, dtype=other.dtype)


def fused(rule: Callable[..., None]) -> Callable[..., None]:
    """An entrywise rule on arrays and floats. On a GPU, CuPy compiles all its lines into one kernel."""
    kernel = cache(lambda cupy: cupy.fuse(rule))

    @wraps(rule)
    def call(w: Array, *more: Any) -> None:
        if (xp := array_module(w)) is np:
            return rule(w, *more)
        return kernel(xp)(w, *(each if isinstance(each, xp.ndarray) else w.dtype.type(each) for each in more))

    return call
