"""Which of the gradients that a function returns belongs to which array."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from minicaps.checking.errors import ContractError
from minicaps.checking.names import gradient_of, plain
from minicaps.checking.nested import is_float, last_word, leaves, named, parts

_TARGET = re.compile(r"t|y|y_?true|targets?|labels?|truth", re.IGNORECASE)
_PREDICTION = re.compile(r"y|p|y_?(pred|hat)|pred\w*|out\w*|logits?|scores?|probs?", re.IGNORECASE)


def assigned(
    result: Any, names: list[str], arguments: dict[str, Any], others: dict[str, Any], whole_numbers: list[int]
) -> list[Any]:
    """A gradient for each leaf of `arguments`, and then of `others`. See `Foreign` for None and `...`.

    Gradients go by their keys if they have any, then by place, and where some are left out by `names` or by shape.
    """
    arrays = {path: leaf for name, x in arguments.items() for path, leaf in named(x, name).items()}
    settings = {path for i, path in enumerate(arrays) if i in whole_numbers}
    arrays |= others
    several = result if isinstance(result, tuple | list) else (result,)
    if len(arguments) == 1 and not others and (isinstance(result, list) or len(several) != 1):
        several = (result,)  # the parts of one argument's gradient
    found: dict[str, Any] = {}
    are_few = len(names) == len(several) < len(arrays) and all(parts(gradient) is None for gradient in several)
    if are_few and all(_called(name, list(arrays)) for name in names):
        found = _match(dict(zip(names, several, strict=True)), arrays, settings)
    elif len(several) == len(arguments) and not others and all(map(_alike, several, arguments.values())):
        for gradient, (name, x) in zip(several, arguments.items(), strict=True):
            gradient = np.array(gradient) if isinstance(gradient, list) and parts(x) is None else gradient
            found |= {name: gradient} if parts(x) is None else _match(gradient, named(x, name), settings)
    else:
        found = _match(result, arrays, settings)
    for name, x in arguments.items():  # a container of parameters that gets some gradients is owed them all
        inside = [path for path, leaf in named(x, name).items() if is_float(leaf) and np.ndim(leaf)]
        if any(found.get(path) is not None for path in inside):
            found = dict.fromkeys(inside, ...) | found
    return [found.get(path) for path in arrays]


def returned_names(backward: Callable[..., Any]) -> list[str]:
    """`dW` and `db` if it ends with `return dW, db`."""
    with suppress(OSError, TypeError, SyntaxError, AttributeError):  # no source, or another kind of ending
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(backward))).body[0]
        returned = function.body[-1].value
        return [node.id for node in getattr(returned, "elts", [returned]) if gradient_of(node.id)]
    return []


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
    if not found and not unnamed and result:  # other keys may hold the gradients of values on the way
        raise ContractError(f"the keys that backward gives name none of the arrays {', '.join(arrays)}.")
    free = [name for name in arrays if name not in found]
    if len(unnamed) > len(free):
        raise ContractError(f"backward gives {len(unnamed)} gradients, but the arrays are {', '.join(free)}.")
    if len(unnamed) == len(free):
        return found | dict(zip(free, unnamed, strict=True))
    if len(unnamed) == 1 and len(free) > 1 and _TARGET.fullmatch(free[0]) and _PREDICTION.fullmatch(free[1]):
        free = free[1:]  # loss(target, prediction)
    real = [name for name in free if is_float(arrays[name])]
    if len(given_as_floats := [name for name in real if name not in settings]) >= len(unnamed):
        real = given_as_floats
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
