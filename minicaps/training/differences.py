"""How two described networks differ, where their arrays have the same shapes, and how two runs do."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from minicaps.nn.layer import Layer
from minicaps.nn.losses import Loss
from minicaps.nn.parts import join
from minicaps.nn.settings import arguments
from minicaps.training.descriptions import Description, built_in_classes, describe, is_description, parts_of

_SAME_FUNCTION = {"Model": "Sequential", "KroneckerTwoDirectional": "TwoDirectional"}
_NO_EFFECT = {"method", "gain", "start"}  # on what one of our layers computes from given arrays
_OF_THE_LOSS = {"eta", "psi", "warm_up"}  # a built model's other arguments live on in its parts
_BESIDE_PARTS = {"Attention": {"heads", "causal"}}  # read by its own forward pass
_OF_TRAINING = {"p", "momentum", "gradient", *_OF_THE_LOSS}


class Difference(NamedTuple):
    path: str | None  # None for a setting of the run
    setting: str  # "" for the part itself
    saved: object
    given: object
    only_in_training: bool

    @property
    def name(self) -> str:
        place = repr(self.path) if self.path else "the model"
        return self.setting if self.path is None else f"{self.setting} of {place}" if self.setting else place

    def __str__(self) -> str:
        saved, given = (f"{self.setting} = {v!r}" if self.setting else v for v in (self.saved, self.given))
        return f"{f'for {self.path!r} ' if self.path else ''}the model has {given} and the file {saved}"


def recipe(model: Layer, optimizer: object, facts: Mapping[str, object]) -> dict[str, Any]:
    """All that must be the same for two runs to end alike."""
    description = describe(model)
    settings = optimizer.settings() if hasattr(optimizer, "settings") else {}  # anything with a `step` can train
    dtype = " and ".join(sorted({w.dtype.name for w in model.params.values()}))
    run = {**facts, "class": description["layer"], "dtype": dtype, "optimizer": type(optimizer).__name__, **settings}
    text = json.dumps(run, default=lambda v: repr(v) if dataclasses.is_dataclass(v) else type(v).__name__)
    return {"run": json.loads(text), "model": description}


def recipe_differences(saved: dict[str, Any], given: dict[str, Any]) -> Iterator[Difference]:
    for name, value in given["run"].items():
        if (before := saved["run"].get(name, value)) != value and str(before) != str(value):  # NaN differs from itself
            yield Difference(None, name, before, value, True)
    yield from differences(saved["model"], given["model"])


def differences(saved: Description, given: Description, path: str = "") -> Iterator[Difference]:
    is_loss = _is_loss(saved, path) or _is_loss(given, path)
    if saved["layer"] != given["layer"] and _function(saved) != _function(given):
        yield Difference(path, "", saved["layer"], given["layer"], is_loss)
    else:
        old, new = _settings(saved), _settings(given)
        idle = _OF_TRAINING & arguments(_base(given)).keys()
        for name in [name for name in old if name in new and str(_usual(old[name])) != str(_usual(new[name]))]:
            yield Difference(path, name, old[name], new[name], is_loss or name in idle)
        yield from _among_parts(parts_of(saved), parts_of(given), path, is_ordered=not given.get("own_forward"))


def _among_parts(
    saved: dict[str, Description], given: dict[str, Description], path: str, is_ordered: bool
) -> Iterator[Difference]:
    for name, part in (saved | given).items():
        if name in saved and name in given:
            yield from differences(saved[name], given[name], join(path, name))
        elif name != "loss":  # a network is the same with a loss or without
            kinds = (parts[name]["layer"] if name in parts else "nothing" for parts in (saved, given))
            is_idle = _is_loss(part, name) or _function(part) in ("Dropout", "Identity")
            yield Difference(join(path, name), "", next(kinds), next(kinds), is_idle)
    common = {name for name in saved if name in given and not _is_loss(saved[name], name)}
    old, new = ([name for name in parts if name in common] for parts in (saved, given))
    if is_ordered and old != new:
        yield Difference(path, "", f"the order {old}", f"the order {new}", False)


def _settings(layer: Description) -> dict[str, object]:
    ours = set(arguments(_base(layer)))
    in_parts = ours - _OF_THE_LOSS - _BESIDE_PARTS.get(_base(layer).__name__, set())
    left_out = {"seed", "rng", *(in_parts if parts_of(layer) else ours & _NO_EFFECT)}
    return {name: v for name, v in layer["settings"].items() if name not in left_out and not is_description(v)}


def _usual(setting: object) -> object:
    """One spelling for no padding, and one for each number."""
    if isinstance(setting, list):
        return [_usual(item) for item in setting] if any(setting) else 0.0
    return 0.0 if setting == "valid" else float(setting) if isinstance(setting, int) else setting


def _function(layer: Description) -> str:
    """The class whose forward pass it runs."""
    name: str = layer["layer"] if layer.get("own_forward", True) else layer["base"]
    return _SAME_FUNCTION.get(name, name)


def _is_loss(layer: Description, path: str) -> bool:
    return path.rpartition(".")[2] == "loss" or issubclass(_base(layer), Loss)


def _base(layer: Description) -> type[Layer]:
    return built_in_classes().get(str(layer.get("base", layer["layer"])), Layer)
