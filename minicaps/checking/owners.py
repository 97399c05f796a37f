"""An object that keeps its parameters, its cache and its gradients on itself, under names of its own."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minicaps.checking.copies import own_copy
from minicaps.checking.names import gradient_of, plain
from minicaps.checking.nested import is_float, named

_GRADIENTS = re.compile(r"grads?|gradients?")
_VALUES = re.compile(r"params?|parameters?|weights|data|values?|val")


def owner_of(forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """The object whose methods both are, or None."""
    owner = forward.__self__ if inspect.ismethod(forward) else None
    return owner if _is_instance(owner) and getattr(backward, "__self__", None) is owner else None


def learned_arrays(forward: Any, inputs: tuple[Any, ...]) -> dict[str, np.ndarray]:
    """The owner's arrays that are no gradients, and that a forward pass leaves as they are."""
    arrays, trial = _arrays(forward.__self__), own_copy(forward, None)
    before = _arrays(trial.__self__)
    trial(*inputs)
    after, gradients = _arrays(trial.__self__), [path for path in arrays if _described(path, arrays) is not None]
    kept = {
        id(array): path for path, array in reversed(arrays.items())  # one name for each array
        if path not in gradients and after.get(path) is before[path] and np.array_equal(array, after[path])
    }
    return {path: array for path, array in arrays.items() if path in kept.values()}


def stored_gradients(owner: Any, params: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """After a backward pass. `dW`, `grad_W`, `grads['W']` and `W.grad` are all the gradient of W."""
    arrays, names = _arrays(owner), {id(array): name for name, array in params.items()}
    found, strays = {}, []
    for path, gradient in arrays.items():
        if (of := _described(path, arrays)) is not None:
            found[names.get(id(arrays[of]), "")] = gradient
        elif path not in params and re.search(r"\bd[WwBb]\d*\b|grad", path):
            strays.append(gradient)
    for gradient in strays:  # `dW` beside `weights`: the shape must leave no doubt
        fits = [name for name, p in params.items() if name not in found and p.shape == gradient.shape]
        found |= dict.fromkeys(fits if len(fits) == 1 else (), gradient)
    return {name: gradient for name, gradient in found.items() if name}


def _described(path: str, arrays: dict[str, np.ndarray]) -> str | None:
    """The array whose gradient `path` is, by its name."""
    words = _words(path)
    marked = [word for word in words if not _GRADIENTS.fullmatch(word)]
    meanings = [marked] * (marked != words)
    meanings += [[*marked[:i], of, *marked[i + 1:]] for i, word in enumerate(marked) for of in gradient_of(word)]
    for spelling in (str, plain):
        for other in arrays:
            full = [spelling(word) for word in _words(other)]
            short = [word for word in full if not _VALUES.fullmatch(word)]
            if other != path and any([spelling(word) for word in meaning] in (full, short) for meaning in meanings):
                return other
    return None


def _words(path: str) -> list[str]:
    return [word.strip("_") for word in re.findall(r"\w+", path)]


def _arrays(owner: Any, prefix: str = "", around: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
    found = {}
    for attribute, value in vars(owner).items():
        for path, leaf in named(value, prefix + attribute).items():
            if isinstance(leaf, np.ndarray) and is_float(leaf):
                found[path] = leaf
            elif _is_instance(leaf) and id(leaf) not in (*around, id(owner)):
                found |= _arrays(leaf, f"{path}.", (*around, id(owner)))
    return found


def _is_instance(x: Any) -> bool:
    return hasattr(x, "__dict__") and not (inspect.isclass(x) or inspect.ismodule(x) or inspect.isroutine(x))
