"""A layer as JSON, and back. Class names, their arguments and their children's names are part of the file format."""

import json
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from minicaps.fast.base import PASSES
from minicaps.nn.function_layer import FunctionLayer
from minicaps.nn.layer import Layer, plain_of
from minicaps.nn.settings import arguments

Description: TypeAlias = dict[str, Any]  # "layer", "settings" and "children"; docs/files.md has the rest

_FOLDERS = tuple(f"minicaps.{name}." for name in ("nn", "capsules", "two_directional", "orthogonal", "sequences"))


def describe(layer: Layer) -> Description:
    """Its class, its settings, and the children that are not among those."""
    if type(layer := plain_of(layer)) not in built_in_classes().values():
        return _describe_foreign(layer)
    # It is rebuilt as it was first built, and then given the parts that it has now.
    first = {name: vars(layer)[name] for name in layer._fixed if not isinstance(vars(layer).get(name, layer), Layer)}
    settings = {name: first.get(name, value) for name, value in layer.settings().items()}
    given = set(map(id, settings.values()))
    if isinstance(network := settings.get("network"), Layer):  # a model holds its network's layers itself
        given |= set(map(id, network.children.values()))
    children = {name: child for name, child in layer.children.items() if id(child) not in given}
    return as_json({"layer": type(layer).__name__, "settings": settings, "children": children})


def build(description: Mapping[str, Any]) -> Layer:
    name, classes = description["layer"], built_in_classes()
    if description.get("foreign"):
        raise ValueError(
            f"it holds the layer {name}, which is not part of minicaps. Build the model, then load(path, into=model)"
        )
    if name not in classes:
        raise ValueError(f"it holds the layer {name}, which this version of minicaps does not have")
    with warnings.catch_warnings(action="ignore"):  # about arguments, which its maker has seen
        layer = classes[name](**{key: _argument(value) for key, value in description["settings"].items()})
    for child, saved in description["children"].items():  # any that were changed or replaced after `__init__`
        if child not in layer.children or describe(layer.children[child]) != saved:
            layer.children[child] = build(saved)
    return layer


@cache
def built_in_classes() -> dict[str, type[Layer]]:
    """By their names in a file. Nothing else is ever built from one."""
    ours = (cls for cls in _subclasses(Layer) if cls.__module__.startswith(_FOLDERS))
    return {cls.__name__: cls for cls in ours if cls is not FunctionLayer}  # whose code is its user's


def can_be_built(layer: Layer) -> bool:
    """Whether all in it are the library's own classes, with no pass assigned to them."""
    ours = built_in_classes().values()
    return all(type(plain_of(part)) in ours and not vars(part).keys() & PASSES for _, part in layer.walk())


def parts_of(layer: Description) -> dict[str, Description]:
    """By their names as children."""
    parts = {name: value for name, value in layer["settings"].items() if is_description(value)}
    network = parts_of(parts.pop("network")) if layer["layer"] == "Model" and "network" in parts else {}
    return network | parts | layer["children"]


def is_description(value: object) -> bool:
    return isinstance(value, dict) and "layer" in value


def as_json(value: object) -> Any:
    return json.loads(json.dumps(value, default=_plain))


def _describe_foreign(layer: Layer) -> Description:
    """Too little to build it, and enough to know it again."""
    base: type[Layer] = next(cls for cls in type(layer).__mro__ if cls in built_in_classes().values())
    settings = {name: vars(layer)[name] for name in arguments(base) if name in vars(layer)} | layer.settings()
    settings = {name: getattr(value, "__name__", value) for name, value in settings.items()}  # a function
    return as_json({
        "layer": type(layer).__name__, "foreign": True, "base": base.__name__,
        "own_forward": type(layer).forward is not base.forward,
        "settings": {name: value for name, value in settings.items() if _is_simple(value)},
        "children": dict(layer.children),
    })


def _is_simple(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 64 and all(map(_is_simple, value))
    return value is None or isinstance(value, int | float | str | np.integer | np.floating | np.bool_)


def _argument(value: Any) -> object:
    if isinstance(value, dict):
        return build(value) if is_description(value) else {key: _argument(item) for key, item in value.items()}
    return tuple(map(_argument, value)) if isinstance(value, list) else value


def _plain(value: object) -> object:
    if isinstance(value, Layer):
        return describe(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise ValueError(f"cannot save {value!r}: settings and metadata must be numbers, text, lists or dicts")


def _subclasses(cls: type[Layer]) -> Iterator[type[Layer]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)
