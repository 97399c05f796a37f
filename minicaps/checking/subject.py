"""The thing under test, seen as a repeatable function from named arrays to one flat vector."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minicaps.checking.copies import Replay, cast_copy, host_copy, intercept, leaves, rebuilt
from minicaps.nn.layer import Layer
from minicaps.nn.model import Model


class ContractError(Exception):
    """`backward` did not return what the contract asks for."""


class Subject:
    """A copy of a layer with its input. Changing an entry of `arrays` in place changes `value()`."""

    def __init__(self, layer: Layer, x: Any, extra: tuple[Any, ...], dtype: DTypeLike = np.float64) -> None:
        self.original, self.layer, self.extra, self.dtype = layer, host_copy(layer, dtype), extra, dtype
        self._pattern = x
        names = getattr(layer, "input_names", None) or (
            [f"input[{i}]" for i in range(len(leaves(x)))] if isinstance(x, tuple | list) else ["input"]
        )
        self.inputs = {name: _own_copy(leaf, dtype) for name, leaf in zip(names, leaves(x), strict=True)}
        self.fixed = {name for name, leaf in self.inputs.items() if not _is_float(leaf)}  # inputs with no gradient
        self.replay = Replay(self.layer)
        self._state = [(part.state, {k: a.copy() for k, a in part.state.items()}) for _, part in self.layer.walk()
                       if not part.children and part.state]
        self.surrogates: dict[str, list[tuple[Any, Any]]] = {}
        self._cast_integers()

    def again(self, dtype: DTypeLike | None = None) -> "Subject":
        """A fresh copy of the caller's layer, at the caller's input."""
        self.replay.rewind()
        return type(self)(self.original, self._pattern, self.extra, dtype or self.dtype)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All that has a gradient."""
        return {name: x for name, x in self.inputs.items() if name not in self.fixed} | dict(self.layer.params)

    def argument(self) -> Any:
        """The input as `forward` takes it: a copy, in case the pass writes into it."""
        return rebuilt(self._pattern, (_own_copy(x, None) for x in self.inputs.values()))

    def forward(self, x: Any = None) -> tuple[Any, Any]:
        """The layer's forward pass, with the same random draws and the same state every time."""
        self.replay.rewind()
        for state, start in self._state:
            for name, array in start.items():
                state[name][...] = array
        result = self._forward(self.argument() if x is None else x)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"{type(self.layer).__name__}.forward must return the pair (y, cache)")
        return result

    def backward(self, dy: Any, cache: Any) -> dict[str, Any]:
        """The hand-written gradients under the names of `arrays`; None for any that was left out."""
        result = self._backward(dy, cache)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping):
            raise ContractError("backward must return the pair (dx, grads), where grads is a dict like params.")
        dx, grads = result
        dxs = leaves(dx) if isinstance(self._pattern, tuple | list) and dx is not None else [dx] * len(self.inputs)
        if len(dxs) != len(self.inputs):
            raise ContractError(
                f"backward must give one gradient for each of {len(self.inputs)} inputs, not {len(dxs)}."
            )
        if unknown := grads.keys() - self.layer.params.keys():
            raise ContractError(f"grads has the keys {sorted(unknown)}, but params has {list(self.layer.params)}.")
        named = dict(zip(self.inputs, dxs, strict=True)) | {name: grads.get(name) for name in self.layer.params}
        return {name: None if g is None else np.array(g) for name, g in named.items()}

    def gradients(self, dy: np.ndarray) -> dict[str, Any]:
        """Both passes, from a flat upstream gradient."""
        y, cache = self.forward()
        return self.backward(shaped_like(y, dy), cache)

    def settle(self) -> None:
        """Fix the surrogate of each deliberately inexact layer at the present point."""
        self.surrogates = {}

        def record(path: str, layer: Layer, forward: Callable[..., Any], *arguments: Any) -> Any:
            y, cache = forward(*arguments)
            if (surrogate := layer.surrogate(cache)) is not None:
                self.surrogates.setdefault(path, []).append((surrogate, cache))
            return y, cache

        with intercept(self.layer.walk(), "forward", record):
            self.forward()

    def value(self) -> np.ndarray:
        """All outputs in one vector: the function that `backward` claims to be the derivative of."""
        if not self.surrogates:
            return flat(self.forward()[0])
        waiting = {path: iter(calls) for path, calls in self.surrogates.items()}

        def substitute(path: str, layer: Layer, forward: Any, *arguments: Any) -> Any:
            surrogate, cache = next(waiting[path])
            return surrogate(*arguments), cache

        with intercept([(path, part) for path, part in self.layer.walk() if path in waiting], "forward", substitute):
            return flat(self.forward()[0])

    def derivative(self, array: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The Jacobian times a flat direction, by one central difference."""
        start, h, values = array.copy(), 1e-6 * (np.abs(array).mean() or 1), []
        try:
            for step in (h, -h):
                array[...] = start + step * direction.reshape(array.shape)
                values.append(self.value())
        finally:
            array[...] = start
        return (values[0] - values[1]) / (2 * h)

    def _forward(self, x: Any) -> Any:
        return self.layer.forward(x, *(_own_copy(argument, self.dtype) for argument in self.extra))

    def _backward(self, dy: Any, cache: Any) -> Any:
        return self.layer.backward(dy, cache)

    def _cast_integers(self) -> None:
        """Integers become floats, unless the layer needs them whole (indices, sizes) or gives them no gradient."""
        for name in [name for name in self.inputs if name in self.fixed and _is_integer(self.inputs[name])]:
            whole = self.inputs[name]
            self.inputs[name] = whole.astype(self.dtype)
            with suppress(IndexError, TypeError, ValueError):
                y, _ = self.forward()
                self.fixed.remove(name)
                with suppress(Exception):  # a broken backward pass is reported later
                    if self.gradients(np.ones(flat(y).size))[name] is None:
                        self.fixed.add(name)
            if name in self.fixed:
                self.inputs[name] = whole


class ModelSubject(Subject):
    """A model's total loss as a function of its parameters. `extra` holds the labels."""

    def _cast_integers(self) -> None:
        self.inputs = {name: x.astype(self.dtype) if _is_integer(x) else x for name, x in self.inputs.items()}
        self.fixed = set(self.inputs)  # `loss_and_grads` gives no dx

    def _has_two_passes(self) -> bool:
        return getattr(self.layer.loss_and_grads, "__func__", None) is Model.loss_and_grads

    def _forward(self, x: Any) -> Any:
        labels = _own_copy(self.extra[0], self.dtype)
        run = self.layer.loss_forward if self._has_two_passes() else self.layer.loss_and_grads
        losses, *_, cache = run(x, labels)
        return losses["total"], cache

    def _backward(self, dy: Any, cache: Any) -> Any:
        grads = self.layer.loss_backward(cache) if self._has_two_passes() else cache
        return None, {name: dy * grad for name, grad in grads.items()}


def flat(y: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in leaves(y)])


def shaped_like(y: Any, vector: np.ndarray) -> Any:
    """The inverse of `flat`, in new arrays."""
    shapes = [np.shape(leaf) for leaf in leaves(y)]
    parts = np.split(vector, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
    return rebuilt(y, (part.reshape(shape).copy() for part, shape in zip(parts, shapes, strict=True)))


def _own_copy(x: Any, dtype: DTypeLike | None) -> Any:
    """Arrays and floats are copied; settings such as a stride or a name pass as they are."""
    return cast_copy(x, dtype) if hasattr(x, "dtype") or isinstance(x, float) else x


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _is_integer(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "iu"
