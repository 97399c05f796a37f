"""Primary capsules: where a feature map becomes capsules."""

from math import prod
from typing import NamedTuple

from minicaps.backend import Array
from minicaps.capsules.squash import NormCache, Squash
from minicaps.nn.activations import ACTIVATIONS, activation_named
from minicaps.nn.checks import number, one_of, whole
from minicaps.nn.convolution import FIXED, Conv2D, ConvCache
from minicaps.nn.layer import Cache, Grads
from minicaps.nn.random import Seed
from minicaps.nn.settings import Setting, warn_if_given
from minicaps.nn.windows import Size


class PrimaryCache(NamedTuple):
    convolution: ConvCache
    activation: Cache
    squash: NormCache
    map_shape: tuple[int, ...]  # (B, H', W', types·K)


class PrimaryCapsules(Conv2D):
    """A convolution, cut into capsules and squashed: (B, H, W, inputs) -> (B, H'·W'·types, dimensions).

    A capsule is `dimensions` consecutive channels of one position. `activation` (`"relu"`, or `"leaky_relu"` with
    its `slope`) comes before the squash. Derived in tutorials/14_capsnet.py.
    """

    activation = Setting[str | None](one_of, *ACTIVATIONS)
    slope = Setting(number, default=0.01)
    _fixed = (*FIXED, "types", "dimensions")

    def __init__(
        self, inputs: int, types: int = 32, dimensions: int = 8, kernel: Size = 9, stride: Size = 2,
        padding: Size | str = 0, dilation: Size = 1, *, bias: bool = True, activation: str | None = None,
        slope: float = 0.01, method: str = "auto", seed: Seed = None,
    ) -> None:
        self.types, self.dimensions = whole("types", types), whole("dimensions", dimensions)
        super().__init__(
            inputs, types * dimensions, kernel, stride, padding, dilation, bias=bias, method=method, seed=seed
        )
        self.activation, self.slope = activation, slope
        if activation != "leaky_relu":
            warn_if_given(self, PrimaryCapsules, ("slope",), f"with activation={activation!r}")

    def forward(self, x: Array) -> tuple[Array, PrimaryCache]:  # type: ignore[override]
        z, convolution = super().forward(x)                         # (B, H', W', types·K)
        s, activation = activation_named(self.activation, self.slope).forward(z)
        u, squash = Squash().forward(s.reshape(len(s), -1, self.dimensions))
        return u, PrimaryCache(convolution, activation, squash, z.shape)

    def backward(self, dy: Array, cache: PrimaryCache) -> tuple[Array, Grads]:  # type: ignore[override]
        ds, _ = Squash().backward(dy, cache.squash)
        dz, _ = activation_named(self.activation, self.slope).backward(ds.reshape(cache.map_shape), cache.activation)
        return super().backward(dz, cache.convolution)

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return prod(super().output_shape(input_shape)) // self.dimensions, self.dimensions
