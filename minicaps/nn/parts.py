"""Finding the layers among a layer's attributes, and showing its own entries and its parts' as one dict."""

from collections import ChainMap, deque
from collections.abc import Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, Self, TypeVar

T = TypeVar("T")

_COLLECTIONS = (list, tuple, dict, deque, SimpleNamespace)
_NO_PARTS = {"_children", "_params", "_state", "_metadata", "training"}


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def held_in(layer: Any, kind: type[T]) -> dict[str, T]:
    """The layers in its attributes, under names such as "blocks.0". A second name for a listed part is no new one."""
    found: dict[str, T] = {}
    for name in [name for name in tuple(vars(layer)) if name not in _NO_PARTS and name not in layer._fixed]:
        found.update(_within(vars(layer)[name], name, kind, depth=2))
    listed = set(_listed_below(layer)) if found else ()
    return {path: part for path, part in found.items() if id(vars(part)) not in listed} if found else found


def holds(value: object, kind: type) -> bool:
    return any(_within(value, "", kind, depth=2))


def meant_by(layer: Any, attribute: str, new: object) -> str | None:
    """The listed child that `layer.attribute = new` is to replace: it has that name, or is that attribute now."""
    if id(vars(new)) in _listed_below(layer):
        return None
    listed, old = layer._own("children"), vars(layer).get(attribute)
    return attribute if attribute in listed else next((name for name in listed if listed[name] is old), None)


def put(layer: Any, name: str, new: object) -> None:
    """`new` in the place of a child, and of the attributes that are second names for that child."""
    old, listed = layer.children[name], layer._own("children")
    if name not in listed:
        _put(vars(layer), name, new)
        return
    listed[name] = new
    if vars(layer).get(name) is old:
        vars(layer)[name] = new
    for path, part in held_in(layer, type(old)).items():
        if part is old:
            _put(vars(layer), path, new)


def _within(value: Any, name: str, kind: type[T], depth: int) -> Iterator[tuple[str, T]]:
    if isinstance(value, kind):
        yield name, value
    elif depth and isinstance(value, _COLLECTIONS):
        value = vars(value) if isinstance(value, SimpleNamespace) else value
        types = set(map(type, value.values() if isinstance(value, dict) else value))  # quick, even on a vocabulary
        for key, item in _entries(value) if any(issubclass(t, (kind, *_COLLECTIONS)) for t in types) else ():
            yield from _within(item, f"{name}.{key}", kind, depth - 1)


def _listed_below(layer: Any) -> Iterator[int]:
    for child in layer._own("children").values():
        yield id(vars(child))
        yield from _listed_below(child)


def _entries(collection: Any) -> Any:
    return collection.items() if isinstance(collection, dict) else enumerate(collection)


def _put(collection: Any, path: str, new: object) -> object:
    """Gives the collection, since a tuple has to be made anew."""
    items = vars(collection) if isinstance(collection, SimpleNamespace) else collection
    key = next(key for key, _ in _entries(items) if f"{path}.".startswith(f"{key}."))
    item = new if path == str(key) else _put(items[key], path.removeprefix(f"{key}."), new)
    if isinstance(collection, tuple):
        return (*collection[:key], item, *collection[key + 1:])
    items[key] = item
    return collection


class Joined(ChainMap[str, T]):
    """Several dicts as one, the last first. A write goes to the dict that has the key."""

    def __setitem__(self, name: str, value: T) -> None:
        self._having(name)[name] = value

    def __delitem__(self, name: str) -> None:
        del self._having(name)[name]

    def _having(self, name: str) -> MutableMapping[str, T]:
        return next((each for each in self.maps if name in each), self.maps[0])

    pop = MutableMapping.pop  # type: ignore[assignment]


class Gathered(dict[str, T], MutableMapping[str, T]):
    """A layer's `own` entries and those found elsewhere. A write reaches the layer, or is refused.

    `ties` has the later names of tied arrays. They can be looked up, but are not listed.
    """

    def __init__(self, own: dict[str, T], every: dict[str, T], ties: Mapping[str, Any] | None = None) -> None:
        self.own, self.every, self.ties = own, every, ties or {}
        super().__init__({name: value for name, value in every.items() if name not in self.ties})

    def __missing__(self, name: str) -> T:
        return self.every[name]

    def __setitem__(self, name: str, value: T) -> None:
        if self.every.get(name) is not value:  # after `params[name] -= step` it is
            self._require_own(name)
            self.own[name] = self.every[name] = value
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        self._require_own(name)
        del self.own[name], self.every[name]
        super().__delitem__(name)

    def _require_own(self, name: str) -> None:
        if name not in self.own and (name in self.every or "." in name):
            raise TypeError(
                f"{name!r} is only shown here. Set an array's values with [{name!r}][...] = values, give a part "
                "another array with layer[path].params[key] = array, or replace a part with layer[path] = new."
            )

    # dict's own versions would go around the methods above
    update, setdefault = MutableMapping.update, MutableMapping.setdefault
    pop, popitem, clear = MutableMapping.pop, MutableMapping.popitem, MutableMapping.clear

    def __ior__(self, other: dict[str, T]) -> Self:  # type: ignore[override, misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[type, tuple[dict[str, T]]]:
        return dict, (dict(self),)
