"""The convolutional parts of the networks: pictures from 0 to 1 -> a feature map.

Layers have the names that they have in the usual weight files; pretrained.py relies on that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minicaps.nn.activations import ReLU
from minicaps.nn.containers import Residual, Sequential
from minicaps.nn.convolution import Conv2D
from minicaps.nn.layer import Layer
from minicaps.nn.normalization import BatchNorm, LocalResponseNorm, Standardize
from minicaps.nn.pooling import MaxPool2D

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CAFFE_MEAN = (123 / 255, 117 / 255, 104 / 255)


def _caffenet(input_shape: tuple[int, ...], rng: np.random.Generator) -> Sequential:
    def pool() -> Layer:
        return MaxPool2D(3, 2, round_up=True)

    first = Conv2D(3, 96, 11, 4, seed=rng)
    first.params["W"] /= 64  # Caffe leaves pixels on a scale of 255, where their deviation is about 64
    return Sequential(
        scale=_scale(_CAFFE_MEAN, (1 / 255,) * 3),
        conv1=first, relu1=ReLU(), pool1=pool(), norm1=LocalResponseNorm(),
        conv2=Conv2D(96, 256, 5, padding=2, groups=2, seed=rng), relu2=ReLU(), pool2=pool(), norm2=LocalResponseNorm(),
        conv3=Conv2D(256, 384, 3, padding=1, seed=rng), relu3=ReLU(),
        conv4=Conv2D(384, 384, 3, padding=1, groups=2, seed=rng), relu4=ReLU(),
        conv5=Conv2D(384, 256, 3, padding=1, groups=2, seed=rng), relu5=ReLU(), pool5=pool(),
    )


def _vgg16(input_shape: tuple[int, ...], rng: np.random.Generator) -> Sequential:
    layers: list[Layer] = []
    inputs = 3
    for maps, repeats in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(repeats):
            layers += [Conv2D(inputs, maps, 3, padding=1, seed=rng), ReLU()]
            inputs = maps
        layers.append(MaxPool2D(2))
    return Sequential(scale=_scale(_IMAGENET_MEAN, _IMAGENET_DEVIATION), features=Sequential(*layers))


def _resnet18(input_shape: tuple[int, ...], rng: np.random.Generator) -> Sequential:
    def conv(inputs: int, maps: int, kernel: int, stride: int) -> Conv2D:
        return Conv2D(inputs, maps, kernel, stride, kernel // 2, bias=False, seed=rng)

    def block(inputs: int, maps: int, stride: int) -> Sequential:
        body = Sequential(
            conv1=conv(inputs, maps, 3, stride), bn1=BatchNorm(maps), relu=ReLU(),
            conv2=conv(maps, maps, 3, 1), bn2=BatchNorm(maps),
        )
        shortcut = Sequential(conv(inputs, maps, 1, stride), BatchNorm(maps)) if stride > 1 else None
        return Sequential(sum=Residual(body, shortcut), relu=ReLU())

    def stage(inputs: int, maps: int, stride: int) -> Sequential:
        return Sequential(block(inputs, maps, stride), block(maps, maps, 1))

    return Sequential(
        scale=_scale(_IMAGENET_MEAN, _IMAGENET_DEVIATION),
        conv1=conv(3, 64, 7, 2), bn1=BatchNorm(64), relu=ReLU(), pool=MaxPool2D(3, 2, 1),
        layer1=stage(64, 64, 1), layer2=stage(64, 128, 2), layer3=stage(128, 256, 2), layer4=stage(256, 512, 2),
    )


def _small(input_shape: tuple[int, ...], rng: np.random.Generator) -> Sequential:
    """One convolution, and one more with pooling for each halving that brings the picture down to 8×8."""
    *sides, channels = input_shape
    layers: list[Layer] = [Conv2D(channels, 32, 3, padding="same", seed=rng), ReLU()]
    while min(sides) > 8:
        layers += [MaxPool2D(2), Conv2D(32, 32, 3, padding="same", seed=rng), ReLU()]
        sides = [side // 2 for side in sides]
    return Sequential(*layers)


def _scale(mean: tuple[float, ...], deviation: tuple[float, ...]) -> Standardize:
    layer = Standardize(3)
    layer.state["mean"][:], layer.state["deviation"][:] = mean, deviation
    return layer


class Backbone(NamedTuple):
    build: Callable[[tuple[int, ...], np.random.Generator], Sequential]
    input_shape: tuple[int, int, int]
    short_side: int | None = None  # a photograph is resized to this, and its middle is cut out
    resample: str = "bilinear"
    weights: str | None = None     # on the Hugging Face hub


BACKBONES = {
    "caffenet": Backbone(_caffenet, (227, 227, 3), 256),
    "vgg16": Backbone(_vgg16, (224, 224, 3), 256, weights="timm/vgg16.tv_in1k"),
    "resnet18": Backbone(_resnet18, (224, 224, 3), 235, "bicubic", "timm/resnet18.a1_in1k"),
    "small": Backbone(_small, (8, 8, 1)),
}
