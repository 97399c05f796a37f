"""What all fast layers share. Each stands in for one plain layer, and has the very same attributes."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.layer import Cache, Flow, Grads, Layer, plain_of

PASSES = {"forward", "backward", "loss_forward", "loss_backward", "loss_and_grads"}


class Liberties(NamedTuple):
    """What a container allows a part, in a step: there it knows the part's neighbours, and nobody else looks."""

    in_step: bool = False    # the cache is used once, so backward may let go of it
    infers: bool = False     # no backward pass will follow
    skips_dx: bool = False   # nothing ahead of it learns
    spoils_x: bool = False   # nothing else reads x, so it may be written over
    spoils_dy: bool = False
    then: Any = None         # the max pooling or batch normalisation that follows, whose work a convolution may do


class Done(NamedTuple):
    """What that layer is then given: it has nothing left to do."""

    y: Array


class Fast(Layer):
    """It shares its `__dict__` with the `plain` layer, so weights, modes and settings can never differ."""

    __slots__ = ("may", "parts", "plain", "plans", "swapper")
    plain: Any
    swapper: Any  # gives the stand-in for a part; see swapping.py
    may: Liberties
    parts: dict[str, Layer]
    plans: dict[object, Any]  # for its steps; see pieces.py

    @classmethod
    def standing_in_for(cls, plain: Layer, swapper: object, may: Liberties | None = None) -> Self:
        fast = object.__new__(cls)
        slots = {"__dict__": vars(plain), "plain": plain, "swapper": swapper, "may": may or Liberties()}
        for name, value in {**slots, "parts": {}, "plans": {}}.items():
            object.__setattr__(fast, name, value)
        return fast

    def allowed(self, may: Liberties) -> Self:
        """A copy for a container's own use."""
        fast = self.standing_in_for(self.plain, self.swapper, may)
        for name, (part, its) in self._liberties_of_parts(may).items():
            fast.parts[name] = part.allowed(its) if isinstance(part, Fast) else part
        return fast

    def _liberties_of_parts(self, may: Liberties) -> dict[str, tuple[Layer, Liberties]]:
        return {name: (part, Liberties(True, may.infers)) for name, part in self.children.items()}

    @property
    def is_called_off(self) -> bool:
        """By a `method` that was set after the swap."""
        return vars(self).get("method") == "plain"

    @property  # type: ignore[misc]
    def children(self) -> Any:
        """The stand-ins for the plain layer's parts, as those are now."""
        if self.may.in_step:
            return self.parts
        parts = {
            name: part if self.is_called_off else
            self.parts[name] if plain_of(self.parts.get(name)) is part else self.swapper.swapped(part)
            for name, part in self.plain.children.items()
        }
        object.__setattr__(self, "parts", parts)
        return MappingProxyType(parts)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.plain, name, value)

    def __setitem__(self, name: str | int, layer: Layer) -> None:
        self.plain[name] = layer

    def __repr__(self) -> str:
        return f"accelerated({self.plain!r})"

    def __reduce__(self) -> tuple[Callable[[Layer], Layer], tuple[Layer]]:
        return self.swapper.accelerated, (self.plain,)


class Kept(NamedTuple):
    is_fast: bool  # which forward pass ran
    cache: Cache


class FastLayer(Fast):
    """A subclass defines `fast_forward` and `fast_backward`. They run on the inputs that they `suit`."""

    __slots__ = ()

    def forward(self, x: Flow) -> tuple[Flow, Any]:
        is_fast = not self.is_called_off and self.suits(x)
        y, cache = self.fast_forward(x) if is_fast else super().forward(x)
        return y, Kept(is_fast, cache)

    def backward(self, dy: Flow, kept: Any) -> tuple[Flow, Grads]:
        return self.fast_backward(dy, kept.cache) if kept.is_fast else super().backward(dy, kept.cache)

    def surrogate(self, kept: Any) -> Callable[[Flow], Flow] | None:
        return super().surrogate(kept.cache)

    def suits(self, x: Flow) -> bool:
        """A batch of floats, no narrower than the weights. A layer of the user's may hand on anything."""
        is_batch = type(x) is array_module(x).ndarray and x.ndim > 1 and x.size and x.dtype in (np.float32, np.float64)
        return bool(is_batch) and all(w.dtype.itemsize <= x.dtype.itemsize for w in self._own("params").values())

    def fast_forward(self, x: Array) -> tuple[Flow, Cache]:
        raise NotImplementedError

    def fast_backward(self, dy: Array, cache: Cache) -> tuple[Flow, Grads]:
        raise NotImplementedError
