"""From a wrong gradient to the mistake behind it.

Each rule below states a mistake, works out what the gradient would be if that mistake were the only one, and names it
only if that matches. The rules see values alone, never a layer's class or code.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import combinations, permutations
from typing import Any

import numpy as np

from minicaps.checking.comparison import Comparison, project, random_upstream
from minicaps.checking.copies import leaves
from minicaps.checking.subject import shaped_like

_CLOSE = 1e-4


def diagnose(c: Comparison) -> tuple[str, str]:
    """A cause, and a sentence on the mistake with how to confirm it."""
    for cause, rule in _RULES:
        with suppress(ValueError, IndexError, TypeError):  # a trial that the layer cannot run explains nothing
            if message := rule(c):
                return cause, message
    wrong = sum(f.outcome == "wrong" for _, f in c.entries())
    return "unknown", (
        f"{wrong} of the {len(c.entries())} entries tried are wrong, in no pattern that I know. Check each line of "
        "backward alone, and look for a value that forward uses twice: every use adds a term."
    )


def _zero(c: Comparison) -> str | None:
    if not c.by_hand.any():
        return "backward returns only zeros, but the output does depend on this array. Is a term missing or unfinished?"
    return None


def _upstream_ignored(c: Comparison) -> str | None:
    if _close(_by_hand(c, random_upstream(c.point.dy.size, c.point.rng)), c.by_hand):
        return ("backward gives the same answer whatever the upstream gradient is; the chain rule multiplies by it. "
                "To confirm, double dy: the result must double.")
    return None


def _factor(c: Comparison) -> float | None:
    """k, if the hand-written gradient is k times the true one throughout."""
    by_hand, numerical = np.array([(f.by_hand, f.numerical) for _, f in c.judged()]).T
    if not numerical.any():
        return None
    k = float(by_hand @ numerical / (numerical @ numerical))
    residue = np.abs(by_hand - k * numerical).max() / np.abs(by_hand).max()
    lone = np.count_nonzero(numerical) == 1  # one number is always some multiple of another
    plain = min(abs(abs(k) - round(abs(k))), abs(1 / abs(k) - round(1 / abs(k)))) < 1e-6 if k else False
    return k if residue < min(_CLOSE, abs(k - 1) / 100) and (plain or not lone) else None


def _sign(c: Comparison) -> str | None:
    if (k := _factor(c)) and abs(k + 1) < _CLOSE:
        return ("the gradient is right but for its sign. Look for a lost minus, or a − b written as b − a; "
                "negate it to confirm.")
    return None


def _scale(c: Comparison) -> str | None:
    if (k := _factor(c)) is None:
        return None
    first = next(iter(c.point.subject.inputs.values()))
    shape, size = np.shape(first), max(abs(k), 1 / abs(k))
    known = [(shape[0], "the batch size: a sum and a mean are mixed up")] if shape else []
    known += [(2, "the factor in the derivative of a square"), (np.size(first), "the number of input entries")]
    known += [(np.prod(shape[1:]), "the number of entries in one sample")]
    known += [(n, f"the size of input axis {axis}") for axis, n in enumerate(shape) if axis]
    matches = list(dict.fromkeys(text for n, text in known if n > 1 and abs(size / n - 1) < 1e-6))[:2]
    factor = f"{k:.6g}" + (f" = {'−' * (k < 0)}1/{size:.6g}" if abs(k) < 1 and matches else "")
    why = f" {size:.6g} is {'; it is also '.join(matches)}." if matches else ""
    return f"the gradient is {factor} times the true one in every entry.{why} Divide by that factor to confirm."


def _transposed(c: Comparison) -> str | None:
    for axes in permutations(range(c.array.ndim)) if c.array.ndim <= 4 else ():
        if c.by_hand.transpose(axes).shape == c.array.shape and _is_right(c, c.by_hand.transpose(axes)):
            return f"the gradient is transposed: .transpose{axes} of it is right. Equal sizes let the shape pass."
    for name, other in c.point.subject.arrays.items():
        for i, j in combinations(range(other.ndim), 2):
            if other.shape[i] == other.shape[j] > 1 and _is_right(c, _with_transposed(c, name, i, j)):
                return (f"backward uses {name} where it needs its transpose (axes {i} and {j}), or the reverse. "
                        "To confirm, make the sizes differ: the product will no longer fit.")
    is_square = c.array.size == c.point.y.size > 1
    if is_square and _close(c.point.subject.derivative(c.array, c.point.dy), c.by_hand.ravel()):
        return ("backward multiplies dy by the Jacobian, where it needs the Jacobian's transpose. "
                "To confirm, make the sizes differ: the product will no longer fit.")
    return None


def _one_sample(c: Comparison) -> str | None:
    y, _ = c.point.subject.forward()
    B = next(iter(np.shape(leaves(y)[0])), 1)
    for sample, word in ((0, "first"), (B - 1, "last")) if B > 1 else ():
        dy = shaped_like(y, c.point.dy)
        for part in leaves(dy):
            part[np.arange(len(part)) != sample] = 0
        only = np.concatenate([part.ravel() for part in leaves(dy)])
        if _explains(c, lambda probe, only=only: c.slope(probe, only)):  # type: ignore[misc]
            return (f"this is the gradient of the {word} sample alone: the sum over the batch is missing, or a loop "
                    "assigns with = where it needs +=. To confirm, check a batch of one, which will pass.")
    return None


def _diagonal_only(c: Comparison) -> str | None:
    dy = c.point.dy
    if c.array.size == dy.size and _explains(c, lambda i: c.slope(i, dy * (np.arange(dy.size) == i))):
        return ("backward keeps only ∂y_i/∂x_i, as if the layer worked entry by entry, but each input moves other "
                "outputs too. To confirm, give dy a single 1: more than one entry of the result must be nonzero.")
    return None


def _swapped(c: Comparison) -> str | None:
    for name, other in c.point.gradients.items():
        if name != c.name and np.shape(other) == c.array.shape and other is not None and _is_right(c, other):
            return f"the right gradient for this array was returned for {name}. Exchange them to confirm."
    return None


def _not_linear(c: Comparison) -> str | None:
    if not _close(_by_hand(c, -2 * c.point.dy), -2 * c.by_hand):
        return ("backward is not linear in the upstream gradient, as every backward pass must be. Is dy used where the "
                "cached input belongs? To confirm, pass −2·dy: the result must be −2 times this one.")
    return None


def _missing_path(c: Comparison) -> str | None:
    if c.array.size == c.point.dy.size and _is_right(c, c.by_hand + c.point.dy.reshape(c.array.shape)):
        return "the input also reaches the output directly, and that path is missing. Add dy to confirm."
    return None


def _reordered(c: Comparison) -> str | None:
    for count in range(1, c.array.ndim + 1):
        for axes in combinations(range(c.array.ndim), count):
            if _is_right(c, np.flip(c.by_hand, axes)):
                return f"the gradient is reversed along the axes {axes}. np.flip it there to confirm."
    by_hand, numerical = np.array([(f.by_hand, f.numerical) for _, f in c.entries()]).reshape(-1, 2).T
    if c.every_entry and _close(np.sort(by_hand), np.sort(numerical)):
        return ("the right values stand in the wrong places. Look at indices, and at a reshape that should undo a "
                "transpose; sort both gradients to confirm.")
    return None


def _mask(c: Comparison) -> str | None:
    wrong = [f for _, f in c.entries() if f.outcome == "wrong"]
    if not c.every_entry or not any(f.outcome == "right" and f.by_hand for _, f in c.entries()):
        return None
    if all(abs(f.numerical) <= f.error for f in wrong):
        return (f"{len(wrong)} entries do not affect the output but get a gradient, and the rest are right. A mask "
                "from forward is missing in backward; multiply by it to confirm.")
    if all(f.by_hand == 0 for f in wrong):
        return (f"{len(wrong)} entries affect the output but get 0, and the rest are right. A mask is too strict, or a "
                "loop stops early; print where the gradient is 0 to confirm.")
    return None


_RULES: list[tuple[str, Callable[[Comparison], str | None]]] = [
    ("zero", _zero), ("upstream-ignored", _upstream_ignored), ("sign", _sign), ("scale", _scale),
    ("transposed", _transposed), ("one-sample", _one_sample), ("diagonal-only", _diagonal_only), ("swapped", _swapped),
    ("not-linear", _not_linear), ("missing-path", _missing_path), ("reordered", _reordered), ("mask", _mask),
]


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() <= _CLOSE * np.abs(b).max())


def _by_hand(c: Comparison, dy: np.ndarray) -> np.ndarray:
    return c.point.subject.gradients(dy)[c.name]


def _fits(c: Comparison, predicted: list[float], actual: list[float]) -> bool:
    """Far closer than the hand-written gradient is to the true one."""
    gap = max(abs(f.by_hand - f.numerical) for _, f in c.judged())
    return bool(np.abs(np.subtract(predicted, actual)).max() <= min(gap / 100, _CLOSE * np.abs(actual).max()))


def _is_right(c: Comparison, candidate: np.ndarray) -> bool:
    return _fits(c, [project(candidate, probe) for probe, _ in c.judged()], [f.numerical for _, f in c.judged()])


def _explains(c: Comparison, predict: Callable[[Any], float]) -> bool:
    """Whether `predict` gives the hand-written value at the worst entries, and at others from the largest down."""
    entries = c.entries()
    chosen = sorted(entries, key=lambda pair: -abs(pair[1].by_hand - pair[1].numerical))[:6]
    chosen += sorted(entries, key=lambda pair: -abs(pair[1].by_hand))[::-(-len(entries) // 16) or 1]
    found = any(f.outcome == "wrong" for _, f in chosen)
    return found and _fits(c, [predict(index) for index, _ in chosen], [f.by_hand for _, f in chosen])


def _with_transposed(c: Comparison, name: str, i: int, j: int) -> np.ndarray:
    """The gradient if one array is transposed between the passes, in the layer and wherever the cache holds it."""
    subject = c.point.subject
    x = subject.argument()
    y, cache = subject.forward(x)
    array = (dict(zip(subject.inputs, leaves(x), strict=True)) | dict(subject.layer.params))[name]
    array[...] = array.swapaxes(i, j).copy()
    try:
        return subject.backward(shaped_like(y, c.point.dy), cache)[c.name]
    finally:
        array[...] = array.swapaxes(i, j).copy()
