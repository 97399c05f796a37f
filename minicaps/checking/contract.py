"""The checks that differences cannot make. Each yields (name, cause, message) for a failure, or (topic, message)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minicaps.checking.comparison import random_upstream
from minicaps.checking.copies import leaves
from minicaps.checking.subject import ModelSubject, Subject, flat, shaped_like
from minicaps.nn.layer import Layer, grads_without_dx

_IN_PLACE = "Look for +=, *= or an indexed assignment on it, and work on a new array instead."


def side_effects(subject: Subject, rng: np.random.Generator) -> Iterator[tuple[str, str, str]]:
    """Neither pass may change its arguments, and a second backward pass must give the same answer."""
    x = subject.argument()
    watched = dict(zip(subject.inputs, leaves(x), strict=True)) | dict(subject.layer.params)
    before: dict[str, Any] = {name: np.copy(array) for name, array in watched.items()}
    y, cache = subject.forward(x)
    for name in _changed(before, watched | dict(subject.layer.params)):
        yield name, "mutates", f"forward changed {name}. {_IN_PLACE}"
        return

    upstream, first_name = random_upstream(flat(y).size, rng), next(iter(subject.arrays), "input")
    dy = shaped_like(y, upstream)
    more = {"the upstream gradient": dy, "the output": y, "its cache": _arrays_in(cache)}
    before |= {name: [np.copy(array) for array in leaves(part)] for name, part in more.items()}
    first = subject.backward(dy, cache)
    for name in _changed(before, watched | dict(subject.layer.params) | more):
        yield name if name in watched else first_name, "mutates", f"backward changed {name}. {_IN_PLACE}"
        return

    for name in _differing(first, subject.gradients(upstream)):
        yield name, "stateful", (
            "a second backward pass gives another answer. Gradients are returned, not added into an array that the "
            "layer keeps."
        )
    if type(subject.layer).param_grads is not Layer.param_grads and not isinstance(subject, ModelSubject):
        for name in _differing(grads_without_dx(subject.layer, shaped_like(y, upstream), subject.forward()[1]), first):
            yield name, "shortcut", "param_grads and backward give different gradients; training uses either."


def malformed(name: str, array: np.ndarray, gradient: Any) -> tuple[str, str, str] | None:
    if gradient is None:
        return name, "missing", "backward returns no gradient for it. grads needs every key of params, and dx an array."
    if gradient.shape != array.shape:
        hint = "A gradient has the shape of its array: follow the shapes through backward, line by line."
        if gradient.shape == array.shape[::-1]:
            hint = "That is its transpose: exchange the factors of the product."
        elif gradient.ndim > array.ndim and gradient.shape[gradient.ndim - array.ndim:] == array.shape:
            hint = "The array was broadcast in forward, so backward must sum over the leading axes."
        return name, "shape", f"the gradient has shape {gradient.shape}, and the array {array.shape}. {hint}"
    if not np.isfinite(gradient).all():
        place = [int(i) for i in np.argwhere(~np.isfinite(np.atleast_1d(gradient)))[0]]
        return name, "not-finite", (
            f"the gradient is NaN or infinite at {place}, although the output is finite. Look for 0/0, log 0 or an "
            "overflow; np.seterr(all='raise') shows the line."
        )
    return None


def habits(subject: Subject, rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """What a right gradient does not rule out, and may be meant."""
    x = subject.argument()
    y, cache = subject.forward(x)
    y_before, first = [np.copy(part) for part in leaves(y)], leaves(x)[0]
    dy = random_upstream(flat(y).size, rng)
    expected = subject.backward(shaped_like(y, dy), cache)

    if isinstance(first, np.ndarray) and first.dtype.kind == "f" and first.ndim and len(first):
        other = subject.argument()
        leaves(other)[0][0] *= rng.uniform(0.5, 0.9, first.shape[1:])
        y_other, _ = subject.forward(other)
        rows = [(a, b) for a, b in zip(y_before, leaves(y_other), strict=True) if a.ndim > 1 and len(a) == len(first)]
        if any(not same(a[1:], b[1:]) for a, b in rows):
            yield "mixes-samples", (
                "changing one sample changes the outputs of others in its batch. Batch normalisation does that on "
                "purpose; elsewhere it usually means a sum or a softmax over the wrong axis."
            )
        if any(_differing(expected, subject.backward(shaped_like(y, dy), cache))):
            yield "kept-state", (
                "another forward pass before backward changes the gradient. Pass what backward needs in the cache, "
                "not on the layer, or the layer cannot be used twice."
            )

    for dtype in (np.float64, np.float32):
        copy = subject if dtype is np.float64 else subject.again(dtype)
        y, cache = copy.forward()
        results = {"the output": flat(y)} | {
            f"the gradient of {name}": g for name, g in copy.backward(shaped_like(y, dy.astype(dtype)), cache).items()
        }
        for what, result in results.items():
            if result is not None and result.dtype != dtype:
                yield "dtype", f"the dtype is not kept: with {np.dtype(dtype)} throughout, {what} is {result.dtype}."
                return


def same(a: Any, b: Any) -> bool:
    """Equal but for the order of a sum."""
    if a is None or b is None or np.shape(a) != np.shape(b):
        return a is b
    return np.array_equal(a, b, equal_nan=True) or bool(np.abs(a - b).max() <= 1e-10 * np.abs(a).max())


def _differing(first: dict[str, Any], second: dict[str, Any]) -> Iterator[str]:
    return (name for name in first if not same(first[name], second.get(name)))


def _changed(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name, old in before.items():
        pairs = zip(leaves(old), leaves(now[name]), strict=True)
        if not all(np.array_equal(a, b, equal_nan=a.dtype.kind == "f") for a, b in pairs):
            yield name


def _arrays_in(cache: Any) -> list[np.ndarray]:
    parts = leaves(list(cache.values()) if isinstance(cache, dict) else cache)
    return [part for part in parts if isinstance(part, np.ndarray)]
