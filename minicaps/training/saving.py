"""Models as safetensors files. Loading builds only minicaps' own layers, and runs nothing from the file.

docs/files.md describes the format. Class names, their arguments and their children's names are all part of it.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from minicaps.backend import Array, device_of, to_device
from minicaps.files import FilePath, read_tensors, write_tensors
from minicaps.nn.layer import Layer, join
from minicaps.nn.model import Model

FORMAT_VERSION = 1


class Saved(NamedTuple):
    """A file's content."""

    arrays: dict[str, np.ndarray]  # "params/NAME" and "state/NAME"; in a checkpoint also "optimizer/NAME"
    record: dict[str, Any]


def save(model: Layer, path: FilePath) -> None:
    """Write a layer or a model, with its settings, to one file."""
    write(path, model, {}, {})


def load(path: FilePath, into: Layer | None = None) -> Any:
    """Read a model onto the CPU. If it holds layers of your own, build it again and pass it as `into`."""
    saved = read(path)
    try:
        model = _build(saved.record["model"]) if into is None else into
        fill(model, saved)
    except (ValueError, MemoryError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot load {path}: its description of the model is damaged ({error!r})") from error
    return model


def write(path: FilePath, model: Layer, more_arrays: Mapping[str, Array], more_record: Mapping[str, Any]) -> None:
    record = {
        "model": describe(model),
        "training": {name: layer.training for name, layer in model.walk()},
        "generators": {name: rng.bit_generator.state for name, rng in _generators(model)},
        "metadata": model.metadata if isinstance(model, Model) else {},
        **more_record,
    }
    metadata = {
        "format": "minicaps",
        "format_version": str(FORMAT_VERSION),
        "record": json.dumps(record, default=_plain),
    }
    write_tensors(path, {**model_arrays(model), **more_arrays}, metadata)


def read(path: FilePath) -> Saved:
    arrays, metadata = read_tensors(path)
    if metadata.get("format") != "minicaps":
        raise ValueError(f"{path} is a safetensors file, but minicaps did not save it")
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version}, and this minicaps reads version {FORMAT_VERSION}: "
            "a newer file needs a newer minicaps"
        )
    try:
        return Saved(arrays, json.loads(metadata["record"]))
    except (KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its description of the model cannot be read") from error


def fill(model: Layer, saved: Saved) -> None:
    """Put the saved arrays, in their dtype, into `model` on its device. If they do not fit, nothing changes."""
    wanted = {name: array.shape for name, array in model_arrays(model).items()}
    found = {name: a.shape for name, a in saved.arrays.items() if name.startswith(("params/", "state/"))}
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise ValueError(
                f"for {name!r} the model has {wanted.get(name, 'nothing')} and the file {found.get(name, 'nothing')}"
            )
    for path, layer in model.walk():
        layer.training = saved.record["training"].get(path, layer.training)
        for kind in ("params", "state"):
            own = layer._own(kind)
            own |= {name: to_device(saved.arrays[f"{kind}/{join(path, name)}"], device_of(own[name])) for name in own}
    for name, rng in _generators(model):
        rng.bit_generator.state = saved.record["generators"].get(name, rng.bit_generator.state)
    if isinstance(model, Model):
        model.metadata.update(saved.record["metadata"])


def model_arrays(model: Layer) -> dict[str, Array]:
    return {f"{kind}/{name}": array for kind in ("params", "state") for name, array in getattr(model, kind).items()}


def describe(layer: Layer) -> dict[str, Any]:
    """A layer as JSON: its class, its settings, and the children that its `__init__` made."""
    if not _is_ours(type(layer)):
        return {"layer": type(layer).__name__, "foreign": True}
    settings = layer.settings()
    given = {id(part) for value in settings.values() for top in _layers_in(value) for _, part in top.walk()}
    children = {name: child for name, child in layer.children.items() if id(child) not in given}
    return json.loads(
        json.dumps({"layer": type(layer).__name__, "settings": settings, "children": children}, default=_plain)
    )


def _build(description: Mapping[str, Any]) -> Layer:
    name = description["layer"]
    if description.get("foreign"):
        raise ValueError(
            f"it holds the layer {name}, which is not part of minicaps. Build the model, then load(path, into=model)"
        )
    classes = {cls.__name__: cls for cls in _subclasses(Layer) if _is_ours(cls)}
    if name not in classes:
        raise ValueError(f"it holds the layer {name}, which this version of minicaps does not have")
    layer = classes[name](**_argument(description["settings"], is_settings=True))
    for child, saved in description["children"].items():  # any that were changed or replaced after `__init__`
        if child not in layer.children or describe(layer.children[child]) != saved:
            layer.children[child] = _build(saved)
    return layer


def _argument(value: Any, is_settings: bool = False) -> Any:
    if isinstance(value, dict):
        return {k: _argument(v) for k, v in value.items()} if is_settings or "layer" not in value else _build(value)
    return tuple(_argument(item) for item in value) if isinstance(value, list) else value


def _plain(value: Any) -> Any:
    if isinstance(value, Layer):
        return describe(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise ValueError(f"cannot save {value!r}: settings and metadata must be numbers, text, lists or dicts")


def _layers_in(value: Any) -> list[Layer]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Layer)]


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("minicaps.") and not cls.__module__.startswith("minicaps.exercises")


def _subclasses(cls: type[Layer]) -> Iterator[type[Layer]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _generators(model: Layer) -> Iterator[tuple[str, np.random.Generator]]:
    for path, layer in model.walk():
        for name, value in vars(layer).items():
            if isinstance(value, np.random.Generator):
                yield join(path, name), value
