"""Arrays inside tuples, lists, dicts and records."""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from minicaps.backend import array_module


def parts(x: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by index, key or field. None for anything else."""
    if isinstance(x, np.ndarray):
        return None
    if isinstance(x, tuple | list):
        return dict(enumerate(x))
    if isinstance(x, dict):
        return x
    is_record = isinstance(x, SimpleNamespace) or (is_dataclass(x) and not isinstance(x, type))
    return getattr(x, "__dict__", None) if is_record else None


def leaves(x: Any) -> list[Any]:
    """All that is no container, in order."""
    inside = parts(x)
    return [x] if inside is None else [leaf for part in inside.values() for leaf in leaves(part)]


def rebuilt(pattern: Any, arrays: Iterator[Any]) -> Any:
    """The inverse of `leaves`, in new containers."""
    if pattern is None or (inside := parts(pattern)) is None:
        return next(arrays)
    new = {key: rebuilt(part, arrays) for key, part in inside.items()}
    if isinstance(pattern, tuple | list):
        return getattr(pattern, "_make", tuple if isinstance(pattern, tuple) else list)(new.values())
    twin = copy.copy(pattern)
    (twin if isinstance(twin, dict) else vars(twin)).update(new)
    return twin


def named(x: Any, name: str) -> dict[str, Any]:
    """The leaves, each under the expression that reads it: `params['W']`, `layers[0].b`."""
    if (inside := parts(x)) is None:
        return {name: x}
    fields = getattr(x, "_fields", None) or (None if isinstance(x, tuple | list | dict) else list(inside))
    names = [f"{name}.{field}" for field in fields] if fields else [f"{name}[{key!r}]" for key in inside]
    return {path: leaf for n, part in zip(names, inside.values(), strict=True) for path, leaf in named(part, n).items()}


@lru_cache(maxsize=4096)
def last_word(expression: str) -> str:
    """`W` for `self.params['W']`, and `hs` for `hs[t - 1]`."""
    return ["", *re.findall(r"[^\W\d]\w*", re.sub(r"\[[^'\"\]]*\]", "", expression))][-1]


def is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) or array_module(x) is not np or hasattr(type(x), "__array__")


def is_float(x: Any) -> bool:
    return isinstance(x, float | np.floating) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")


def outputs(y: Any) -> list[Any]:
    """The leaves that hold numbers."""
    return [leaf for leaf in leaves(y) if _is_numeric(leaf)]


def flat(y: Any) -> np.ndarray:
    return np.concatenate([np.asarray(leaf).ravel() for leaf in outputs(y)])


def shaped_like(y: Any, vector: np.ndarray) -> Any:
    """The inverse of `flat`, in new arrays. A single number is a float, as it is in training."""
    pieces = iter(np.split(vector, np.cumsum([np.size(leaf) for leaf in outputs(y)])))
    return rebuilt(y, (next(pieces).reshape(np.shape(a)).copy()[()] if _is_numeric(a) else None for a in leaves(y)))


def _is_numeric(x: Any) -> bool:
    return isinstance(x, int | float | complex) or (is_array(x) and np.asarray(x).dtype.kind in "biufc")
