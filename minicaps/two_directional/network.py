"""CaffeNet, VGG-16 and ResNet-18, with Two-Directional layers or dense ones ahead of the classifier."""

from typing import Any

import numpy as np

from minicaps.nn.batches import Samples, admitted
from minicaps.nn.checks import inside, one_of, sizes, whole, within
from minicaps.nn.layer import Layer, evaluating
from minicaps.nn.losses import CrossEntropy
from minicaps.nn.model import Classes, Model
from minicaps.nn.random import Seed, generator
from minicaps.nn.settings import OfParts, Setting, warn_if_given
from minicaps.pictures import PictureFormat
from minicaps.two_directional.backbones import BACKBONES
from minicaps.two_directional.heads import activate, average_head, dense_head, two_directional_head
from minicaps.two_directional.loss import LabelSquaredError

HEADS = {  # each with the arguments that it has no use for
    "two-directional": (), "dense": ("reading", "start", "bias"),
    "average": ("width", "dropout", "reading", "start", "bias"),
}


class TwoDirectionalCNN(Model):
    """A convolutional `"backbone"` and a `"head"`, with cross-entropy. Pixels lie between 0 and 1.

    `backbone` is `"caffenet"`, `"vgg16"`, `"resnet18"`, or `"small"` for small pictures of any `input_shape`. `head`
    is `"two-directional"` or `"dense"`, with two hidden layers of `width` values, or `"average"`, with none. X is the
    feature map as positions × channels, or with `reading="channels"` one H×W matrix a channel. `start` and `bias` go
    to the Two-Directional layers. With `squared_error="relu"` or `"sigmoid"`, the head ends with that activation, and
    the loss is `LabelSquaredError`. The weights are random until `load_pretrained`.
    """

    input_shape = Setting[tuple[int, ...] | None](lambda name, shape: shape and sizes(name, shape, 3))
    dropout = OfParts(within, 0, 1, at=("head.dropout*",), called="p")
    classes = Classes(whole)
    squared_error = Setting[Any](one_of, None, "relu", "sigmoid")
    _fixed = ("backbone", "classes", "head", "width", "reading", "start", "bias", "squared_error")

    def __init__(
        self, backbone: str = "resnet18", classes: int = 1000, *, head: str = "two-directional",
        input_shape: tuple[int, int, int] | None = None, width: int = 4096, dropout: float = 0.5,
        reading: str = "positions", start: str = "average", bias: bool = False, seed: Seed = 0, method: str = "auto",
        squared_error: str | None = None,
    ) -> None:
        self.backbone, self.head = one_of("backbone", backbone, *BACKBONES), one_of("head", head, *HEADS)
        self.input_shape = shape = sizes("input_shape", input_shape or BACKBONES[backbone].input_shape, 3)
        self.classes, self.width, self.dropout = classes, whole("width", width), dropout
        self.reading, self.start, self.bias = one_of("reading", reading, "positions", "channels"), start, bias
        self.squared_error, self.method = squared_error, method
        warn_if_given(self, TwoDirectionalCNN, HEADS[head], f"with head={head!r}")

        rng = generator(seed)
        convolutions = BACKBONES[backbone].build(shape, rng)
        shape = self._output_shape(convolutions)
        if head == "two-directional":
            top = two_directional_head(shape, classes, width, dropout, rng, reading=reading, start=start, bias=bias)
        elif head == "dense":
            top = dense_head(shape, classes, width, dropout, rng)
        else:
            top = average_head(shape, classes, rng)
        if squared_error:
            activate(top, squared_error)
        loss = LabelSquaredError() if squared_error else CrossEntropy()
        self.children = {"backbone": convolutions, "head": top, "loss": loss}

    @property
    def map_shape(self) -> tuple[int, ...]:
        """(H', W', C), of what the backbone makes of a blank picture."""
        return self._output_shape(self["backbone"])

    @property
    def picture_format(self) -> PictureFormat:
        """How it reads a picture file, for `PictureFiles` and `Dataset.with_format`."""
        if "picture" in self.metadata:  # as the command that trained it read them
            return PictureFormat(**self.metadata["picture"])
        backbone, shape = BACKBONES[self.backbone], self.input_shape or ()
        short_side = backbone.short_side and backbone.short_side * max(shape[:2]) // backbone.input_shape[0]
        return PictureFormat(shape, short_side, backbone.resample)

    def feature_maps(self, x: Samples) -> np.ndarray:
        """The backbone's output (B, H', W', C), on the host."""
        return self.map_batches(self["backbone"], x)

    def head_model(self) -> Model:
        """The head alone, to `fit` on `feature_maps`. It shares its layers with this model."""
        parts = self._own("children")
        return Model(parts["head"], parts["loss"], method=self.method)

    def _output_shape(self, backbone: Layer) -> tuple[int, ...]:
        """It is measured again only after a change."""
        form, measured = f"{backbone!r} on {self.input_shape}", vars(self).get("_measured", ("", ()))
        if measured[0] != form:
            with inside("backbone"), evaluating():
                blank = admitted(backbone, np.zeros((1, *(self.input_shape or ()))), cast=True)
                self._measured = measured = form, backbone(blank).shape[1:]
        return measured[1]
