"""Layers made of layers. Each calls its children's `backward` in reverse order: that is all of backprop."""

from typing import Any, NamedTuple

from minicaps.backend import Array
from minicaps.nn.activations import Identity
from minicaps.nn.checks import expect_shape, inside
from minicaps.nn.layer import Grads, Layer, grads_without_dx, prefixed


class ChildCaches(NamedTuple):
    of: dict[str, Any]  # each child's cache, in the order of the forward pass


class _Container(Layer):
    def __init__(self, /, *layers: Layer, **named: Layer) -> None:
        self.children = dict(**{str(i): layer for i, layer in enumerate(layers)}, **named)

    def __getitem__(self, name: str | int) -> Any:
        """A child, by name or by position."""
        return self.children[name] if isinstance(name, str) else list(self.children.values())[name]

    def settings(self) -> dict[str, Any]:
        return dict(self.children) if type(self).__init__ is _Container.__init__ else super().settings()


class Sequential(_Container):
    """One layer after another, each named by its index or its keyword. Derived in tutorials/01_dense.py."""

    def _chain(self) -> dict[str, Layer]:
        return self.children

    def forward(self, x: Any) -> tuple[Any, ChildCaches]:
        caches = {}
        for name, layer in self._chain().items():
            with inside(name):
                x, caches[name] = layer.forward(x)
        return x, ChildCaches(caches)

    def backward(self, dy: Any, cache: ChildCaches) -> tuple[Any, Grads]:
        grads: Grads = {}
        for name in reversed(cache.of):
            dy, own = self.children[name].backward(dy, cache.of[name])
            grads = prefixed(name, own) | grads
        return dy, grads

    def param_grads(self, dy: Any, cache: ChildCaches) -> Grads:
        names = list(cache.of)
        first = next((name for name in names if self.children[name].params), None)  # nothing below it learns
        if first is None:
            return {}
        above = {name: cache.of[name] for name in names[names.index(first) + 1:]}
        dy, grads = Sequential.backward(self, dy, ChildCaches(above))
        return prefixed(first, grads_without_dx(self.children[first], dy, cache.of[first])) | grads


class Parallel(_Container):
    """Every branch reads the same input; the output is a tuple. Derived in tutorials/05_values_used_twice.py."""

    def forward(self, x: Any) -> tuple[tuple[Any, ...], ChildCaches]:
        ys, caches = {}, {}
        for name, branch in self.children.items():
            with inside(name):
                ys[name], caches[name] = branch.forward(x)
        return tuple(ys.values()), ChildCaches(caches)

    def backward(self, dys: tuple[Any, ...], cache: ChildCaches) -> tuple[Any, Grads]:
        dxs, grads = [], Grads()
        for (name, branch), dy in zip(self.children.items(), dys, strict=True):
            dx, own = branch.backward(dy, cache.of[name])
            dxs.append(dx)
            grads |= prefixed(name, own)
        return _total(dxs), grads  # x was used once by each branch, so their gradients add

    def param_grads(self, dys: tuple[Any, ...], cache: ChildCaches) -> Grads:
        grads: Grads = {}
        for (name, branch), dy in zip(self.children.items(), dys, strict=True):
            grads |= prefixed(name, grads_without_dx(branch, dy, cache.of[name]))
        return grads


class Residual(Parallel):
    """y = body(x) + shortcut(x); the default shortcut is x itself. Derived in tutorials/05_values_used_twice.py."""

    def __init__(self, body: Layer, shortcut: Layer | None = None) -> None:
        super().__init__(body=body, shortcut=Identity() if shortcut is None else shortcut)

    def forward(self, x: Array) -> tuple[Array, ChildCaches]:
        (body, shortcut), cache = super().forward(x)
        expect_shape(self, body, *shortcut.shape, what="its body to give, like its shortcut, an output")
        return body + shortcut, cache

    def backward(self, dy: Array, cache: ChildCaches) -> tuple[Array, Grads]:
        return super().backward((dy, dy), cache)  # a sum hands its gradient to both terms

    def param_grads(self, dy: Array, cache: ChildCaches) -> Grads:
        return super().param_grads((dy, dy), cache)

    def settings(self) -> dict[str, Any]:
        return dict(self.children) if type(self).__init__ is Residual.__init__ else super().settings()


def _total(terms: list[Any]) -> Any:
    """The sum of arrays, or of tuples of arrays place by place."""
    if isinstance(terms[0], tuple):
        return tuple(_total(list(place)) for place in zip(*terms, strict=True))
    return sum(terms[1:], terms[0])
