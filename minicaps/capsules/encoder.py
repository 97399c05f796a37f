"""The stages that every capsule network here starts with, sized to fit its images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minicaps.capsules.primary import PrimaryCapsules
from minicaps.capsules.routing import RoutedCapsules
from minicaps.nn.activations import activation_named
from minicaps.nn.checks import ShapeError, inside, sizes, whole
from minicaps.nn.convolution import Conv2D
from minicaps.nn.layer import Layer
from minicaps.nn.memory import require_weights
from minicaps.nn.model import Classes, Model
from minicaps.nn.settings import OfParts
from minicaps.nn.windows import Size

ROUTED = ("hidden*", "routing")  # the names of the routed layers


class CapsuleModel(Model):
    """The arguments that both forms have. Each is read from the part that it built."""

    classes, iterations = Classes(whole), OfParts(whole, at=ROUTED)
    maps, dimensions = OfParts[int](at=("conv",), called="outputs"), OfParts[int](at=("routing",))
    kernel, stride = OfParts[Size](at=("conv",)), OfParts[Size](at=("conv",))
    primary_types, primary_dimensions, primary_kernel, primary_stride, primary_padding = (
        OfParts[Any](at=("primary",), called=name) for name in ("types", "dimensions", "kernel", "stride", "padding")
    )
    routing_bias = OfParts[bool](at=("routing",), called="bias")
    _fixed: tuple[str, ...] = (
        "input_shape", "classes", "maps", "kernel", "stride", "primary_types", "primary_dimensions", "primary_kernel",
        "primary_stride", "primary_padding", "dimensions", "routing_bias",
    )


def encoder_layers(
    input_shape: tuple[int, ...], routed: Sequence[tuple[int, int]], activation: str | None, rng: np.random.Generator,
    conv: dict[str, Any], primary: dict[str, Any], routing: dict[str, Any],
) -> dict[str, Layer]:
    """Convolution, activation, primary capsules, and a routed layer for each shape in `routed`."""
    first = Conv2D(input_shape[2], **conv, seed=rng)
    second = PrimaryCapsules(first.outputs, **primary, seed=rng)
    layers = {"conv": first, "activation": activation_named(activation), "primary": second}
    shape = _primary_shape(input_shape, first, second)
    require_weights(
        (*shape, *sizes("the capsules and their dimensions", routed[0], 2)),
        f"routing from {shape[0]:,} capsules to {routed[0][0]} on {input_shape[0]}×{input_shape[1]} images",
        "Lower the image size (--image-size), or raise the first convolution's stride (--stride).",
    )
    for depth, outputs in enumerate(routed[:-1]):
        # Squash squares a short capsule's length, so a stack must start with long ones.
        layers[f"hidden{depth}"] = RoutedCapsules(shape, outputs, **routing, gain=2.0, seed=rng)
        shape = outputs
    return layers | {"routing": RoutedCapsules(shape, routed[-1], **routing, seed=rng)}


def _primary_shape(input_shape: tuple[int, ...], conv: Conv2D, primary: PrimaryCapsules) -> tuple[int, int]:
    smallest = [_smallest_input(conv, axis, _smallest_input(primary, axis, 1)) for axis in (0, 1)]
    if input_shape[0] < smallest[0] or input_shape[1] < smallest[1]:
        with inside("primary"):
            raise ShapeError(
                f"PrimaryCapsules needs images of at least {smallest[0]}×{smallest[1]} to fit its kernel after the "
                f"first convolution, got {input_shape[0]}×{input_shape[1]}. Use smaller kernels, or CapsNet.for_images."
            )
    capsules, dimensions = primary.output_shape(conv.output_shape(input_shape))
    return capsules, dimensions


def _smallest_input(layer: Conv2D, axis: int, outputs: int) -> int:
    span = 1 if layer.padding == "same" else (layer.kernel[axis] - 1) * layer.dilation[axis] + 1
    padding = 0 if isinstance(layer.padding, str) else layer.padding[axis]
    return max(1, (outputs - 1) * layer.stride[axis] + span - 2 * padding)
