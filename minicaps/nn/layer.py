"""The layer contract: `y, cache = layer.forward(x)`, then `dx, grads = layer.backward(dy, cache)`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from minicaps.backend import Array, device_module, to_device

Grads: TypeAlias = dict[str, Array]


class Layer:
    """A function with a hand-written derivative.

    A subclass defines `forward` and `backward`, and sets `self.params` if it learns anything. The rest has defaults,
    and there is no `__init__` to call.
    """

    training: bool = True
    """Set by `train()` and `eval()`; read by dropout and batch normalisation."""

    def forward(self, x: Any, /) -> tuple[Any, Any]:
        """The output, and a cache of what `backward` needs. Several inputs or outputs are a tuple."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward(x)")

    def backward(self, dy: Any, cache: Any, /) -> tuple[Any, Grads]:
        """From the gradient at the output: the gradient at the input, and one for each entry of `params`."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward(dy, cache)")

    def param_grads(self, dy: Any, cache: Any, /) -> Grads:
        """`backward` without the input's gradient, which a first layer does not need. Override it to save time."""
        return self.backward(dy, cache)[1]

    def surrogate(self, cache: Any, /) -> Callable[[Any], Any] | None:
        """If `backward` is inexact on purpose: the function x -> y that it *is* the derivative of, for `gradcheck`."""
        return None

    def __call__(self, x: Any) -> Any:
        """The output alone."""
        return self.forward(x)[0]

    # What a layer holds

    @property
    def params(self) -> MutableMapping[str, Array]:
        """The learned arrays. A container shows its children's, read-only, under dotted names."""
        return self._gather("params")

    @params.setter
    def params(self, arrays: MutableMapping[str, Array]) -> None:
        self._params = arrays

    @property
    def state(self) -> MutableMapping[str, Array]:
        """Arrays that are moved, cast and saved, but not learned."""
        return self._gather("state")

    @state.setter
    def state(self, arrays: MutableMapping[str, Array]) -> None:
        self._state = arrays

    @property
    def children(self) -> dict[str, "Layer"]:
        """The layers inside this one, by name. A list may be assigned; its layers are named by index."""
        return self._own("children")

    @children.setter
    def children(self, layers: Mapping[str, "Layer"] | Sequence["Layer"]) -> None:
        self._children = dict(layers) if isinstance(layers, Mapping) else {str(i): c for i, c in enumerate(layers)}
        for name, child in self._children.items():
            if not isinstance(child, Layer):
                raise TypeError(f"{type(self).__name__}: child {name!r} must be a Layer instance, got {child!r}")
            if "." in name:
                raise ValueError(f"{type(self).__name__}: a child's name cannot hold a dot, got {name!r}")
        self._gather("params")  # refuses shared parameters now, not at the first update

    def walk(self, path: str = "") -> Iterator[tuple[str, "Layer"]]:
        """This layer and all below it, each with its dotted path."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(join(path, name))

    def _own(self, kind: str) -> dict[str, Any]:
        return vars(self).setdefault(f"_{kind}", {})

    def _gather(self, kind: str) -> Any:
        if not self.children:
            return self._own(kind)
        arrays = dict(self._own(kind))
        for name, child in self.children.items():
            arrays |= prefixed(name, getattr(child, kind))
        first_name: dict[int, str] = {}
        for name, array in arrays.items():
            if first_name.setdefault(id(array), name) != name:
                raise ValueError(
                    f"{first_name[id(array)]!r} and {name!r} are the same array: a layer with parameters can stand "
                    "only once in a container, or it would be updated twice. Make a second layer."
                )
        return MappingProxyType(arrays)

    # Changes in place, through all children

    def train(self, training: bool = True) -> Self:
        """Switch to training mode."""
        for _, layer in self.walk():
            layer.training = training
        return self

    def eval(self) -> Self:
        """Switch to evaluation mode."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move every array to `"cpu"` or `"cuda"`."""
        device_module(device)
        return self._convert(lambda array: to_device(array, device))

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast every floating-point array."""
        if np.dtype(dtype).kind != "f":
            raise ValueError(f"a layer's dtype must be floating-point, got {np.dtype(dtype)}")
        return self._convert(lambda array: array.astype(dtype, copy=False) if array.dtype.kind == "f" else array)

    def _convert(self, convert: Callable[[Array], Array]) -> Self:
        for _, layer in self.walk():
            for arrays in (layer._own("params"), layer._own("state")):
                arrays.update({name: convert(array) for name, array in arrays.items()})
        return self

    # Description

    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this layer: those of `__init__` that it keeps under the same name."""
        return {name: vars(self)[name] for name in inspect.signature(type(self)).parameters if name in vars(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.settings().items())})"


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def prefixed(name: str, arrays: Mapping[str, Array]) -> Grads:
    """A child's arrays under the names that they have in its container."""
    return {f"{name}.{key}": array for key, array in arrays.items()}


def grads_without_dx(layer: Layer, dy: Any, cache: Any) -> Grads:
    """`layer.param_grads`, unless that shortcut was inherited from above a newer `backward`."""
    for owner in (layer, *type(layer).__mro__):
        if "param_grads" in vars(owner):
            return layer.param_grads(dy, cache)
        if "backward" in vars(owner):
            break
    return layer.backward(dy, cache)[1]


@contextmanager
def mode(layer: Layer, training: bool) -> Iterator[None]:
    """Training or evaluation mode for a while; then every layer gets its own flag back."""
    before = [(part, part.training) for _, part in layer.walk()]
    layer.train(training)
    try:
        yield
    finally:
        for part, flag in before:
            part.training = flag
