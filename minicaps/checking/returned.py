"""Which of the gradients that a function returns belongs to which array."""

import re
from typing import Any

import numpy as np

from minicaps.checking.names import gradient_of, plain
from minicaps.checking.nested import is_float, last_word, leaves, named, parts
from minicaps.checking.subject import ContractError

_TARGET = re.compile(r"t|y|y_?true|targets?|labels?|truth", re.IGNORECASE)
_PREDICTION = re.compile(r"y|p|y_?(pred|hat)|pred\w*|out\w*|logits?|scores?|probs?", re.IGNORECASE)


def assigned(result: Any, arguments: dict[str, Any], others: dict[str, Any], settings_at: list[int]) -> list[Any]:
    """A gradient for each leaf of `arguments`, and then of `others`. See `Foreign` for None and `...`.

    Gradients go by their keys if they have any, then by place, and by shape where some are left out.
    """
    arrays = {path: leaf for name, x in arguments.items() for path, leaf in named(x, name).items()}
    settings = {path for i, path in enumerate(arrays) if i in settings_at}
    arrays |= others
    several = result if isinstance(result, tuple | list) else (result,)
    if len(arguments) == 1 and not others and (isinstance(result, list) or len(several) != 1):
        several = (result,)  # the parts of one argument's gradient
    found: dict[str, Any] = {}
    if len(several) == len(arguments) and not others and all(map(_alike, several, arguments.values())):
        for gradient, (name, x) in zip(several, arguments.items(), strict=True):
            found |= {name: gradient} if parts(x) is None else _match(gradient, named(x, name), settings)
    else:
        found = _match(result, arrays, settings)
    for name, x in arguments.items():  # a container of parameters that gets some gradients is owed them all
        inside = [path for path, leaf in named(x, name).items() if is_float(leaf) and np.ndim(leaf)]
        if any(found.get(path) is not None for path in inside):
            found = dict.fromkeys(inside, ...) | found
    return [found.get(path) for path in arrays]


def _alike(gradient: Any, x: Any) -> bool:
    if parts(x) is None:  # a list of numbers is an array
        return parts(gradient) is None or (isinstance(gradient, list) and all(map(np.isscalar, leaves(gradient))))
    return gradient is None or parts(gradient) is not None


def _match(result: Any, arrays: dict[str, Any], settings: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    unnamed = []
    for path, gradient in named(result, "").items():
        if not (key := last_word(path)):
            unnamed.append(gradient)
        elif (owner := _called(key, [name for name in arrays if name not in found])) is not None:
            found[owner] = gradient
        elif gradient is not None:
            raise ContractError(f"backward gives a gradient called {key!r}, but the arrays are {', '.join(arrays)}.")
    free = [name for name in arrays if name not in found]
    if len(unnamed) > len(free):
        raise ContractError(f"backward gives {len(unnamed)} gradients for {len(free)} inputs.")
    if len(unnamed) == len(free):
        return found | dict(zip(free, unnamed, strict=True))
    if len(unnamed) == 1 and len(free) > 1 and _TARGET.fullmatch(free[0]) and _PREDICTION.fullmatch(free[1]):
        free = free[1:]  # loss(target, prediction)
    real = [name for name in free if is_float(arrays[name])]
    if len([name for name in real if name not in settings]) >= len(unnamed):
        real = [name for name in real if name not in settings]
    waiting = iter(free)
    by_shape = [next((n for n in waiting if g is None or (n in real and np.shape(arrays[n]) == np.shape(g))), "")
                for g in unnamed]
    in_order = real if len(real) >= len(unnamed) and all(g is not None for g in unnamed) else free
    return found | dict(zip(by_shape if all(by_shape) else in_order, unnamed, strict=False))


def _called(key: str, names: list[str]) -> str | None:
    """The array that a gradient's key means: `W` or `dW` for `params['W']`."""
    words = [key, *gradient_of(key)]
    exact = [name for word in words for name in names if last_word(name) == word]
    return next(iter(exact + [name for word in words for name in names if plain(last_word(name)) == plain(word)]), None)
