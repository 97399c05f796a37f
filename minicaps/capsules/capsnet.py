"""CapsNet: Sabour, Frosst and Hinton, Dynamic Routing Between Capsules (2017)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from minicaps.backend import Array, to_host
from minicaps.capsules.decoder import Mask, capsule_decoder
from minicaps.capsules.encoder import encoder_layers
from minicaps.capsules.margin import MarginLoss
from minicaps.capsules.squash import Length
from minicaps.nn.checks import inside, sizes, whole, within
from minicaps.nn.containers import Sequential
from minicaps.nn.layer import Grads, prefixed
from minicaps.nn.losses import SquaredError, target_table
from minicaps.nn.model import Model
from minicaps.nn.random import Seed, generator
from minicaps.nn.windows import Size


class CapsNetCache(NamedTuple):
    encoder: Any
    length: Any
    loss: Any
    mask: Any = None
    decoder: Any = None
    reconstruction: Any = None


class CapsNet(Model):
    """Convolution, primary capsules and routing, with the margin loss and a decoder. The defaults are the paper's.

    `forward` gives the class capsules v (B, classes, dimensions). `hidden_capsules` stacks more routed layers, each
    a pair (capsules, dimensions), ahead of them. `decoder` holds the hidden widths, or is None for no decoder.
    Pixels should lie between 0 and 1. Derived in tutorials/11_capsnet.py.
    """

    _beside_chain = ("length", "loss", "mask", "decoder", "reconstruction")

    def __init__(
        self, input_shape: tuple[int, int, int] = (28, 28, 1), classes: int = 10, *,
        maps: int = 256, kernel: Size = 9, stride: Size = 1, padding: Size | str = 0,
        primary_types: int = 32, primary_dimensions: int = 8, primary_kernel: Size = 9, primary_stride: Size = 2,
        primary_padding: Size | str = 0, hidden_capsules: Sequence[tuple[int, int]] = (), dimensions: int = 16,
        iterations: int = 3, gradient: str = "exact", leaky: bool = False, routing_bias: bool = False,
        decoder: Sequence[int] | None = (512, 1024), reconstruction_weight: float = 0.0005, method: str = "auto",
        seed: Seed = 0,
    ) -> None:
        self.input_shape, self.classes = sizes("input_shape", input_shape, 3), whole("classes", classes)
        self.maps, self.kernel, self.stride, self.padding = maps, kernel, stride, padding
        self.primary_types, self.primary_dimensions = primary_types, primary_dimensions
        self.primary_kernel, self.primary_stride, self.primary_padding = primary_kernel, primary_stride, primary_padding
        self.hidden_capsules, self.dimensions, self.iterations = hidden_capsules, dimensions, iterations
        self.gradient, self.leaky, self.routing_bias, self.method = gradient, leaky, routing_bias, method
        self.decoder, self.reconstruction_weight = decoder, within("reconstruction_weight", reconstruction_weight, 0)

        rng = generator(seed)
        layers = encoder_layers(
            self.input_shape, [*hidden_capsules, (classes, dimensions)], "relu", method, rng,
            conv={"outputs": maps, "kernel": kernel, "stride": stride, "padding": padding},
            primary={"types": primary_types, "dimensions": primary_dimensions, "kernel": primary_kernel,
                     "stride": primary_stride, "padding": primary_padding},
            routing={"iterations": iterations, "gradient": gradient, "leaky": leaky, "bias": routing_bias},
        )
        layers |= {"length": Length(), "loss": MarginLoss()}
        if decoder is not None:
            layers["mask"] = Mask()
            layers["decoder"] = capsule_decoder((classes, dimensions), self.input_shape, decoder, seed=rng)
            layers["reconstruction"] = SquaredError(reconstruction_weight)
        self.children = layers

    def loss_forward(self, x: Array, labels: Any) -> tuple[dict[str, Array], Array, CapsNetCache]:
        v, encoder = self.forward(x)                                  # (B, J, D)
        n, length = self["length"].forward(v)                         # (B, J)
        with inside("loss"):
            T = target_table(self["loss"], labels, n)
        margin, loss = self["loss"].forward(n, T)
        if self.decoder is None:
            return {"total": margin, "margin": margin}, v, CapsNetCache(encoder, length, loss)
        masked, mask = self["mask"].forward((v, T))
        picture, decoder = self["decoder"].forward(masked)            # (B, H, W, C)
        error, reconstruction = self["reconstruction"].forward(picture, x)
        losses = {"total": margin + error, "margin": margin, "reconstruction": error}
        return losses, v, CapsNetCache(encoder, length, loss, mask, decoder, reconstruction)

    def loss_backward(self, cache: CapsNetCache) -> Grads:
        dn, _ = self["loss"].backward(1.0, cache.loss)
        dv, _ = self["length"].backward(dn, cache.length)
        decoder_grads: Grads = {}
        if self.decoder is not None:
            dpicture, _ = self["reconstruction"].backward(1.0, cache.reconstruction)
            dmasked, decoder_grads = self["decoder"].backward(dpicture, cache.decoder)
            (dv_decoder, _), _ = self["mask"].backward(dmasked, cache.mask)
            dv = dv + dv_decoder                                      # v feeds both losses
        return Sequential.param_grads(self, dv, cache.encoder) | prefixed("decoder", decoder_grads)

    def scores(self, v: Array) -> Array:
        """The capsules' lengths. Each is below 1; they do not sum to 1."""
        return self["length"](v)

    def capsules(self, x: Any) -> np.ndarray:
        """The class capsules (B, classes, dimensions), on the host."""
        return self.map_batches(self, x)

    def couplings(self, x: Any) -> np.ndarray:
        """The class capsules' couplings in every iteration, (iterations, B, I, classes), on the host."""
        below = Sequential(**{name: layer for name, layer in self._chain().items() if name != "routing"})
        return self.map_batches(lambda batch: self["routing"].couplings(below(batch)).swapaxes(0, 1), x).swapaxes(0, 1)

    def decode(self, v: Any, labels: Any = None) -> np.ndarray:
        """Pictures, on the host, from the capsules that `labels` choose in v, or else from the longest."""
        if self.decoder is None:
            raise ValueError("this CapsNet was built with decoder=None, so it cannot reconstruct")
        if labels is not None:
            labels = target_table(self, to_host(labels), to_host(v)[..., 0])
        return self.map_batches(lambda batch: self["decoder"](Mask()(batch)), v if labels is None else (v, labels))

    def reconstruct(self, x: Any, labels: Any = None) -> np.ndarray:
        """`decode` of the capsules of x."""
        return self.decode(self.capsules(x), labels)

    @classmethod
    def for_images(cls, input_shape: tuple[int, int, int], classes: int, **settings: Any) -> Self:
        """The paper's network on images of at least 17×17, and a small one with 3×3 kernels below that."""
        side = min(input_shape[:2])
        small: dict[str, Any] = {
            "maps": 32, "kernel": 3, "padding": "same", "primary_types": 8, "primary_kernel": 3,
            "primary_padding": "same", "decoder": (128, 256),
        }
        return cls(input_shape, classes, **((small if side < 17 else {}) | settings))
