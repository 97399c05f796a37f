"""ImageNet weights from a safetensors file in PyTorch's or Caffe's layout. docs/two_directional.md lists the names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from minicaps.backend import like
from minicaps.files import FilePath, read_tensors
from minicaps.nn.convolution import Conv2D
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Layer
from minicaps.nn.normalization import BatchNorm
from minicaps.training.continued import is_saved_model, saved_network, take_over
from minicaps.two_directional.backbones import BACKBONES
from minicaps.two_directional.network import TwoDirectionalCNN

_ARRAY_NAMES = {
    "W": "weight", "b": "bias", "gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var",
}
_DENSE_NAMES = {  # Caffe's, torchvision's and timm's
    "hidden1": ("fc6", "classifier.0", "pre_logits.fc1"),
    "hidden2": ("fc7", "classifier.3", "pre_logits.fc2"),
    "classifier": ("fc8", "classifier.6", "head.fc", "fc"),
}


def load_pretrained(model: TwoDirectionalCNN, source: FilePath | None = None, *, head: bool = False) -> None:
    """Fill the backbone from a file, or from a Hugging Face hub name; by default from the backbone's usual one.

    With `head`, also fill the head's dense layers; the last one only for 1000 classes. The file may also be a saved
    `TwoDirectionalCNN`. Then `head` fills the hidden layers, and the classifier for the classes that both name in
    `metadata["classes"]`; without names, if their numbers are equal.

    If anything is missing or misshapen, nothing changes.
    """
    path = _find(model.backbone, source)
    if is_saved_model(path):
        return take_over(model, saved_network(path), head)
    tensors, ready = read_tensors(path)[0], []
    for names, layer in [*_backbone_layers(model), *(_head_layers(model) if head else ())]:
        for key, array in {**layer.params, **layer.state}.items():
            candidates = [f"{name}.{_ARRAY_NAMES[key]}" for name in names]
            name = next((name for name in candidates if name in tensors), None)
            if name is None:
                raise ValueError(
                    f"{path} has no tensor {' or '.join(map(repr, candidates))}, which {model.backbone} needs"
                )
            ready.append((array, _converted(tensors[name], array.shape, layer, model, f"{path}: {name!r}")))
    for array, tensor in ready:
        array[...] = like(tensor, array)


def _backbone_layers(model: TwoDirectionalCNN) -> Iterator[tuple[tuple[str, ...], Layer]]:
    for path, layer in model["backbone"].walk():
        if isinstance(layer, Conv2D | BatchNorm):
            yield (path.replace(".sum.body", "").replace(".sum.shortcut", ".downsample"),), layer


def _head_layers(model: TwoDirectionalCNN) -> Iterator[tuple[tuple[str, ...], Layer]]:
    if model.head != ("average" if model.backbone == "resnet18" else "dense"):
        raise ValueError(f"{model.backbone} was not trained with the head {model.head!r}, so it has no weights for it")
    for name, layer in model["head"].children.items():
        if isinstance(layer, Dense) and (name != "classifier" or model.classes == 1000):
            yield _DENSE_NAMES[name], layer


def _converted(
    tensor: np.ndarray, shape: tuple[int, ...], layer: Layer, model: TwoDirectionalCNN, title: str
) -> np.ndarray:
    """From (out, in, kh, kw) and (out, in) to our (kh, kw, in, out) and (in, out)."""
    expected = (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape[::-1]
    if len(shape) == 2 and tensor.ndim == 4:  # timm keeps VGG's dense layers as convolutions
        tensor = tensor.reshape(len(tensor), -1)
    if tensor.shape != expected or not np.isfinite(tensor).all():
        raise ValueError(f"{title} should hold finite values of shape {expected}, and has shape {tensor.shape}")
    if len(shape) == 4:
        reads_bgr = model.backbone == "caffenet" and layer is model["backbone"]["conv1"]
        return (tensor[:, ::-1] if reads_bgr else tensor).transpose(2, 3, 1, 0)
    if len(shape) == 2 and layer is model["head"].children.get("hidden1"):  # their flatten is channel-major
        H, W, C = model.map_shape
        return tensor.reshape(-1, C, H, W).transpose(2, 3, 1, 0).reshape(shape)
    return tensor.T


def _find(backbone: str, source: FilePath | None) -> Path:
    source = source or BACKBONES[backbone].weights
    if source is None:
        raise ValueError(f"{backbone} has no weights on the hub: name a safetensors file that holds them")
    name = os.fspath(source)
    if Path(name).exists() or name.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return Path(name).expanduser()
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise ImportError(
            f'downloading {name} needs the "hub" extra of minicaps: pip install huggingface_hub. '
            "Or name a safetensors file that holds the weights."
        ) from error
    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's errors share no base class
        raise OSError(
            f"could not download model.safetensors of {name} from the Hugging Face hub ({type(error).__name__}). "
            "Fetch it by hand, and name that file in place of the hub's name."
        ) from error
