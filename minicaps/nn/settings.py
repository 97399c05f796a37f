"""A setting that is changed after construction takes effect, or is refused."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from minicaps.nn.checks import one_of, unchecked

T = TypeVar("T")


class Setting(Generic[T]):
    """An attribute whose every new value goes through `check(name, value, *limits)`."""

    def __init__(self, check: Callable[..., T], *limits: object, default: T | None = None) -> None:
        self.check, self.limits, self.default = check, limits, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, owner: object, kind: type | None = None) -> T:
        return self if owner is None else vars(owner).get(self.name, self.default)  # type: ignore[return-value]

    def __set__(self, owner: object, value: object) -> None:
        vars(owner)[self.name] = self.checked(owner, value)

    def checked(self, owner: Any, value: object) -> T:
        return self.check(self.name, value, *self.limits)


def method_setting() -> Setting[str]:
    """An instruction to `accelerated`. No plain pass reads it."""
    return Setting(one_of, "auto", "plain", "fast", default="auto")


class OfParts(Setting[T]):
    """A model's setting that lives in the parts whose paths match `at`, as `called`. So it follows a new part."""

    def __init__(
        self, check: Callable[..., T] = unchecked, *limits: object, at: tuple[str, ...], called: str = ""
    ) -> None:
        super().__init__(check, *limits)
        self.at, self.called = at, called

    def __get__(self, model: Any, kind: type | None = None) -> T:
        given, parts = super().__get__(model), {} if model is None else self._parts(model)
        found = next((getattr(part, self.called or self.name, given) for part in reversed(parts.values())), given)
        return given if _equal(given, found) else found

    def __set__(self, model: Any, value: object) -> None:
        value, name, parts = self.checked(model, value), self.called or self.name, self._parts(model)
        lacking = [f"{at!r} ({type(p).__name__}) has no {name}" for at, p in parts.items() if not hasattr(p, name)]
        if model._own("children") and (lacking or not parts):
            why = lacking[0] if lacking else "it was built without the part that would use it"
            raise AttributeError(f"{type(model).__name__}.{self.name} cannot be set: {why}")
        for part in parts.values():
            setattr(part, name, value)
        vars(model)[self.name] = value

    def _parts(self, model: Any) -> dict[str, Any]:
        return {
            path: part for path, part in model.walk() for at in self.at
            if fnmatchcase(path, at) and path.count(".") == at.count(".")
        }


def _arguments(cls: type) -> Mapping[str, inspect.Parameter]:
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: p for name, p in inspect.signature(cls).parameters.items() if p.kind in named}


arguments: Callable[[type], Mapping[str, inspect.Parameter]] = lru_cache(maxsize=1024)(_arguments)


def is_closed(owner: object) -> bool:
    """A class with a `_fixed` of its own has thereby named all that it reads. A subclass has not."""
    return "_fixed" in vars(type(owner))


def check_assignment(owner: Any, name: str, value: object, holds_layers: bool = False) -> bool:
    """Whether there is anything to store. On a closed class, a new number or layer is a mistake."""
    cls, title = type(owner), type(owner).__name__
    if name in cls._fixed and name in vars(owner):
        if "_fixed" not in next(vars(each) for each in cls.__mro__ if vars(each).keys() & {"_fixed", "__init__"}):
            return True  # a subclass with its own `__init__` answers for its attributes
        if _equal(getattr(owner, name), value):
            return False
        raise AttributeError(
            f"{title}.{name} is fixed once it is built. Build another with {name}={value!r}"
            + (", or replace a part: model[name] = layer" if vars(owner).get("_children") else "")
        )
    if not is_closed(owner) or name in cls._fixed or hasattr(owner, name) or name == "_children":
        return True
    if holds_layers:
        raise AttributeError(f"{title} would not run a layer kept as .{name}. Use a container, or replace a part.")
    if name in vars(owner).get("_params", ()):
        raise AttributeError(f"{title} does not read .{name}: set params[{name!r}]")
    if isinstance(value, int | float) and name[0] != "_":
        settings = ", ".join(key for key in arguments(cls) if key not in cls._fixed and hasattr(owner, key))
        warnings.warn(f"{title} does not read .{name}. Its settings are: {settings or 'none'}", stacklevel=3)
    return True


def warn_if_given(layer: object, cls: type, names: tuple[str, ...], why: str) -> None:
    """For arguments that another argument has made pointless."""
    for name in names:
        if not _equal(vars(layer)[name], arguments(cls)[name].default):
            warnings.warn(f"{name}={vars(layer)[name]!r} has no effect {why}", stacklevel=3)


def _equal(held: object, value: object) -> bool:
    """One number stands for the same size on every axis."""
    try:
        return held is value or bool(np.all(np.asarray(held) == np.asarray(value)))
    except (ValueError, LookupError):
        return False
