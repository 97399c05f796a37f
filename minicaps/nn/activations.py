"""Activations: no parameters, and the shape is kept."""

from typing import NamedTuple

from minicaps.backend import Array, array_module
from minicaps.nn.checks import number, one_of, unchecked
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.settings import Setting


class InputCache(NamedTuple):
    x: Array


class OutputCache(NamedTuple):
    y: Array


class Identity(Layer):
    """y = x. Listed in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, None]:
        return x, None

    def backward(self, dy: Array, cache: None) -> tuple[Array, Grads]:
        return dy, {}


class ReLU(Layer):
    """y = max(x, 0), with slope 0 at the kink. Derived in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, OutputCache]:
        y = array_module(x).maximum(x, 0)
        return y, OutputCache(y)

    def backward(self, dy: Array, cache: OutputCache) -> tuple[Array, Grads]:
        return dy * (cache.y > 0), {}


class LeakyReLU(Layer):
    """y = x where x > 0, and slope · x elsewhere. Derived in docs/formulas.md."""

    slope = Setting(number)

    def __init__(self, slope: float = 0.01) -> None:
        self.slope = slope

    def forward(self, x: Array) -> tuple[Array, InputCache]:
        return array_module(x).where(x > 0, x, self.slope * x), InputCache(x)

    def backward(self, dy: Array, cache: InputCache) -> tuple[Array, Grads]:
        return array_module(dy).where(cache.x > 0, dy, self.slope * dy), {}


class Sigmoid(Layer):
    """y = 1 / (1 + exp(−x)). Derived in docs/formulas.md."""

    def forward(self, x: Array) -> tuple[Array, OutputCache]:
        xp = array_module(x)
        e = xp.exp(-xp.abs(x))  # at most 1, so nothing overflows
        y = xp.where(x >= 0, 1 / (1 + e), e / (1 + e))
        return y, OutputCache(y)

    def backward(self, dy: Array, cache: OutputCache) -> tuple[Array, Grads]:
        return dy * cache.y * (1 - cache.y), {}


class Softmax(Layer):
    """y = exp(x) / Σ exp(x) along one axis. Derived in tutorials/05_softmax_cross_entropy.py."""

    axis = Setting[int](unchecked)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> tuple[Array, OutputCache]:
        e = array_module(x).exp(x - x.max(axis=self.axis, keepdims=True))  # the shift cancels, and stops overflow
        y = e / e.sum(axis=self.axis, keepdims=True)
        return y, OutputCache(y)

    def backward(self, dy: Array, cache: OutputCache) -> tuple[Array, Grads]:
        y = cache.y
        return y * (dy - (y * dy).sum(axis=self.axis, keepdims=True)), {}


ACTIVATIONS: dict[str | None, type[Layer]] = {None: Identity, "relu": ReLU, "leaky_relu": LeakyReLU, "sigmoid": Sigmoid}


def activation_named(name: str | None, slope: float = 0.01) -> Layer:
    return LeakyReLU(slope) if name == "leaky_relu" else ACTIVATIONS[one_of("activation", name, *ACTIVATIONS)]()
