"""The layer contract. It is the same for the library's layers and for yours.

1. `y, cache = layer.forward(x)`, then `dx, grads = layer.backward(dy, cache)`. A loss's `forward` also takes the
   target. Several inputs or outputs are a tuple. An integer input's gradient is None.
2. `grads` has the keys and shapes of `params`. A child's are called "child.W".
3. Neither pass changes its arguments. All that `backward` needs is in `cache`. Only `state` and random generators
   change, and only in training.
4. The batch is the first axis, and channels are the last. The dtype and the array library are kept.
5. A layer's children are those put in `children`, and its attributes that are layers, or lists or dicts of layers.
6. Its settings are attributes, named as in `__init__`.
7. An array under two names is tied. It goes by its first name, and its gradients add.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from minicaps.backend import Array, device_module, device_of, like, to_device
from minicaps.nn import ties
from minicaps.nn.parts import Gathered, held_in, holds, join, meant_by, put
from minicaps.nn.settings import arguments, check_assignment, is_closed

Flow: TypeAlias = Any   # what passes between layers, forward or back: an array, or a tuple of arrays
Cache: TypeAlias = Any  # whatever a layer's forward pass leaves for its own backward pass
Grads: TypeAlias = dict[str, Array]

_passing_modes = ContextVar[dict[int, bool] | None]("passing_modes", default=None)  # see `evaluating`


class Layer:
    """A function with a hand-written derivative.

    A subclass defines `forward` and `backward`, and sets `self.params` if it learns anything. There is no `__init__`
    to call.
    """

    reads_indices = False
    """Set it if the layer needs whole numbers. Otherwise a model turns integer inputs into floats."""

    _fixed: tuple[str, ...] = ()  # the arguments that its arrays or parts were built from; they cannot be changed

    def forward(self, x: Flow, /) -> tuple[Flow, Cache]:
        """The output, and a cache of what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward(x)")

    def backward(self, dy: Flow, cache: Cache, /) -> tuple[Flow, Grads]:
        """From the gradient at the output: the gradient at the input, and one for each entry of `params`."""
        raise NotImplementedError(f"{type(self).__name__} defines no backward(dy, cache)")

    def surrogate(self, cache: Cache, /) -> Callable[[Flow], Flow] | None:
        """If `backward` is inexact on purpose: the function x -> y that it *is* the derivative of, for `gradcheck`."""
        return None

    def __call__(self, x: Flow) -> Flow:
        """The output alone."""
        return self.forward(x)[0]

    # Arrays

    @property
    def params(self) -> dict[str, Array]:
        """The learned arrays, with its children's under dotted names. `params = saved` copies values into those."""
        return self._gathered("params")

    @params.setter
    def params(self, arrays: dict[str, Array]) -> None:
        self._assign("params", arrays)

    @property
    def state(self) -> dict[str, Array]:
        """Arrays that are moved, cast and saved, but not learned."""
        return self._gathered("state")

    @state.setter
    def state(self, arrays: dict[str, Array]) -> None:
        self._assign("state", arrays)

    def to(self, device: str) -> Self:
        """Move every array to `"cpu"` or `"cuda"`."""
        device_module(device)
        ties.convert(self, lambda _, array: to_device(array, device))
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast every floating-point array, but for a mean that `Standardize` needs in float64."""
        if np.dtype(dtype).kind != "f":
            raise ValueError(f"a layer's dtype must be floating-point, got {np.dtype(dtype)}")
        kept = {id(array) for _, part in self.walk() for array in part._precise()}
        ties.convert(self, lambda _, a: a.astype(dtype, copy=False) if a.dtype.kind == "f" and id(a) not in kept else a)
        return self

    def _precise(self) -> list[Array]:
        """Its arrays that must stay float64. The model's input then keeps its digits too."""
        return []

    def _own(self, kind: str) -> dict[str, Any]:
        """The "params", "state" or "children" that were given to this very layer."""
        return vars(self).setdefault("_" + kind, {})

    def _every(self, kind: str) -> dict[str, Array]:
        """The "params" or "state" of all layers here, with a tied array under each of its names."""
        arrays: dict[str, Array] = {}
        for path, part in self.walk():
            is_its_own = getattr(type(part), kind) is not getattr(Layer, kind)  # a subclass may define `params` anew
            for key, array in (getattr(part, kind) if is_its_own else part._own(kind)).items():
                arrays[join(path, key)] = array
        return arrays

    def _arrays(self) -> dict[str, Array]:
        """Both kinds, under the names that they have in a file."""
        return {f"{kind}/{name}": array for kind in ("params", "state") for name, array in self._every(kind).items()}

    def _gathered(self, kind: str) -> dict[str, Array]:
        if not self.children:
            return self._own(kind)
        return Gathered(self._own(kind), every := self._every(kind), ties.ties_in(every))

    def _assign(self, kind: str, arrays: dict[str, Array]) -> None:
        """Arrays with plain names become this layer's own. Those with dotted names are copied into its children's."""
        below = {name: array for name, array in self._every(kind).items() if name not in self._own(kind)}
        theirs = [name for name in arrays if below and "." in name]
        for name in theirs:
            if (shape := below[name].shape if name in below else "nothing") != arrays[name].shape:
                raise ValueError(f"for {name!r} the layer has {shape}, and was given {arrays[name].shape}")
        for name in theirs:
            below[name][...] = like(arrays[name], below[name])
        vars(self)[f"_{kind}"] = {name: a for name, a in arrays.items() if name not in theirs} if theirs else arrays

    # Children

    @property
    def children(self) -> dict[str, "Layer"]:
        """The layers inside this one: those assigned here, as a dict or a list, and those kept as attributes."""
        listed, attributes = self._own("children"), {} if is_closed(self) else held_in(self, Layer)
        return Gathered(listed, {**listed, **attributes}) if attributes else listed

    @children.setter
    def children(self, layers: Mapping[str, "Layer"] | Sequence["Layer"]) -> None:
        named = dict(layers) if isinstance(layers, Mapping) else {str(i): layer for i, layer in enumerate(layers)}
        for name, child in named.items():
            self._require_layer(name, child)
            if "." in name:
                raise ValueError(f"{type(self).__name__}: a child's name cannot hold a dot, got {name!r}")
        self._children = named

    def walk(self, path: str = "") -> Iterator[tuple[str, "Layer"]]:
        """This layer and all below it, each with its dotted path."""
        if path.count(".") > 100:
            raise ValueError(f"layers hold each other, as in {path[:40]}... Keep the outer one in a weakref.ref.")
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(join(path, name))

    def __getitem__(self, name: str | int) -> Any:
        """A part, by name, dotted path or position."""
        holder, name = self._place_of(name)
        return holder.children[name]

    def __setitem__(self, name: str | int, layer: "Layer") -> None:
        """Replace a part. The new one takes this layer's device, dtype and mode."""
        holder, name = self._place_of(name)
        self._require_layer(name, layer)
        if any(vars(part) is vars(holder) for _, part in layer.walk()):
            raise ValueError(f"the new {name!r} holds the layer that it is to be a part of")
        if (array := next((a for a in self._arrays().values() if a.dtype.kind == "f"), None)) is not None:
            layer.astype(array.dtype).to(device_of(array))
        layer.train(holder.training)
        before = self._every("params")
        put(holder, name, layer)
        ties.warn_if_undone(before, self._every("params"))

    def _place_of(self, name: str | int) -> tuple["Layer", str]:
        """The layer that holds a part, and the part's name there."""
        children = self.children
        if not isinstance(name, str) or name in children:
            return self, name if isinstance(name, str) else list(children)[name]
        for head, child in children.items():
            if name.startswith(f"{head}."):
                return child._place_of(name.removeprefix(f"{head}."))
        raise KeyError(f"{type(self).__name__} has no part {name!r}; it has {', '.join(map(repr, children)) or 'none'}")

    def _require_layer(self, name: str, child: object) -> None:
        if not isinstance(child, Layer):
            raise TypeError(f"{type(self).__name__}: child {name!r} must be a Layer instance, got {child!r}")

    # Modes and settings

    @property
    def training(self) -> bool:
        """Set by `train()` and `eval()`, and False within `predict` and `evaluate`. Dropout reads it."""
        passing = _passing_modes.get()
        return vars(self).get("training", True) if passing is None else passing.get(id(vars(self)), False)

    @training.setter
    def training(self, training: bool) -> None:
        for _, layer in self.walk():
            if (passing := _passing_modes.get()) is None:
                vars(layer)["training"] = training
            else:
                passing[id(vars(layer))] = training

    def train(self, training: bool = True) -> Self:
        """Switch to training mode."""
        self.training = training
        return self

    def eval(self) -> Self:
        """Switch to evaluation mode. `fit` leaves a frozen part there."""
        return self.train(False)

    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this layer: those of `__init__` that it keeps under the same name."""
        return {name: getattr(self, name) for name in arguments(type(self)) if name in vars(self)}

    def __setattr__(self, name: str, value: Any) -> None:
        """A new part or setting takes effect, or is refused: see parts.py and settings.py."""
        ties.networks[id(self)] = self  # so that a part can learn what it is tied to
        if isinstance(value, Layer) and (part := meant_by(self, name, value)):
            self[part] = value  # as in `model.loss = MarginLoss()`
            vars(self).setdefault(name, value)
        elif check_assignment(self, name, value, holds(value, Layer)):
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.settings().items())})"

    def __getstate__(self) -> object:
        return ties.packed(self)  # so that a copy stays tied

    def __setstate__(self, state: Any) -> None:
        ties.unpack(self, state)


@contextmanager
def evaluating() -> Iterator[None]:
    """Every layer starts in evaluation mode, and modes are kept apart from the layers. So threads may share a model."""
    before = _passing_modes.get()
    try:
        _passing_modes.set({})
        yield
    finally:
        _passing_modes.set(before)


def plain_of(layer: Any) -> Any:
    """The layer that this one stands in for, and shares its attributes with, or else itself."""
    plain = getattr(layer, "plain", None)
    return plain if isinstance(plain, Layer) and vars(plain) is vars(layer) else layer


def prefixed(name: str, grads: Mapping[str, Array]) -> Grads:
    """A child's gradients under the names that they have in its container."""
    return {f"{name}.{key}": gradient for key, gradient in grads.items()}
