"""The capsule network as Deeplearning4j builds it. docs/capsules.md lists the two places where we differ."""

from typing import Any, Self

import numpy as np

from minicaps.capsules.encoder import CapsuleModel, encoder_layers
from minicaps.capsules.squash import Length
from minicaps.nn.activations import Softmax
from minicaps.nn.batches import Samples
from minicaps.nn.checks import number, sizes
from minicaps.nn.containers import Sequential
from minicaps.nn.losses import NegativeLogLikelihood
from minicaps.nn.random import Seed, generator
from minicaps.nn.settings import OfParts
from minicaps.nn.windows import Size


class DL4JCapsNet(CapsuleModel):
    """CapsNet's three stages, then lengths, softmax and negative log-likelihood, with no decoder.

    `forward` gives probabilities. Lengths are below 1, so with 10 classes the loss cannot fall below 1.461.
    `primary_slope` is the slope of `primary_activation="leaky_relu"`. Derived in tutorials/14_capsnet.py.
    """

    _fixed = (*CapsuleModel._fixed, "activation", "primary_dilation", "primary_bias", "primary_activation")
    primary_slope = OfParts(number, at=("primary",), called="slope")
    primary_dilation, primary_bias, primary_activation = (
        OfParts[Any](at=("primary",), called=name) for name in ("dilation", "bias", "activation")
    )

    def __init__(
        self, input_shape: tuple[int, int, int] = (28, 28, 1), classes: int = 10, *,
        maps: int = 256, kernel: Size = 9, stride: Size = 1, activation: str | None = "sigmoid",
        primary_types: int = 32, primary_dimensions: int = 8, primary_kernel: Size = 9, primary_stride: Size = 2,
        primary_padding: Size | str = 0, primary_dilation: Size = 1, primary_bias: bool = True,
        primary_activation: str | None = None, dimensions: int = 16, iterations: int = 3, routing_bias: bool = False,
        primary_slope: float = 0.01, method: str = "auto", seed: Seed = 0,
    ) -> None:
        self.input_shape, self.classes = sizes("input_shape", input_shape, 3), classes
        self.maps, self.kernel, self.stride, self.activation = maps, kernel, stride, activation
        self.primary_types, self.primary_dimensions = primary_types, primary_dimensions
        self.primary_kernel, self.primary_stride, self.primary_padding = primary_kernel, primary_stride, primary_padding
        self.primary_dilation, self.primary_bias = primary_dilation, primary_bias
        self.primary_activation, self.dimensions, self.iterations = primary_activation, dimensions, iterations
        self.primary_slope, self.routing_bias = primary_slope, routing_bias

        layers = encoder_layers(
            self.input_shape, [(classes, dimensions)], activation, generator(seed),
            conv={"outputs": maps, "kernel": kernel, "stride": stride},
            primary={"types": primary_types, "dimensions": primary_dimensions, "kernel": primary_kernel,
                     "stride": primary_stride, "padding": primary_padding, "dilation": primary_dilation,
                     "bias": primary_bias, "activation": primary_activation, "slope": primary_slope},
            routing={"iterations": iterations, "bias": routing_bias},
        )
        network = Sequential(**layers, length=Length(), softmax=Softmax())
        super().__init__(network, NegativeLogLikelihood(), method=method)

    def capsules(self, x: Samples) -> np.ndarray:
        """The class capsules (B, classes, dimensions), on the host."""
        below = {name: layer for name, layer in self._chain().items() if name not in ("length", "softmax")}
        return self.map_batches(Sequential(**below), x)

    @classmethod
    def for_images(cls, input_shape: tuple[int, int, int], classes: int, **settings: Any) -> Self:
        """The full network on images of at least 17×17, and a small one with 3×3 kernels below that."""
        side = min(input_shape[:2])
        small: dict[str, Any] = {
            "maps": 32, "kernel": min(3, side), "primary_types": 8, "primary_kernel": 3, "primary_padding": "same",
        }
        return cls(input_shape, classes, **((small if side < 17 else {}) | settings))

    @classmethod
    def small(cls, input_shape: tuple[int, int, int] = (28, 28, 1), classes: int = 10, **settings: Any) -> Self:
        """The network of Deeplearning4j's own test: 61,792 parameters on MNIST."""
        small: dict[str, Any] = {"maps": 16, "stride": 3, "primary_types": 8, "primary_kernel": 7}
        return cls(input_shape, classes, **(small | settings))
