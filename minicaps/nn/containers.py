"""Layers made of layers. Each calls its children's `backward` in reverse order: that is all of backprop."""

from typing import NamedTuple

from minicaps.backend import Array
from minicaps.nn.activations import Identity
from minicaps.nn.checks import expect_shape, inside
from minicaps.nn.layer import Cache, Flow, Grads, Layer, prefixed
from minicaps.nn.ties import added, ties_in


class ChildCaches(NamedTuple):
    of: dict[str, Cache]  # each child's cache, in the order of the forward pass


class Container(Layer):
    _beside_chain: tuple[str, ...] = ()  # children that `forward` does not run

    def __init__(self, /, *layers: Layer, **named: Layer) -> None:
        self.children = dict(**{str(i): layer for i, layer in enumerate(layers)}, **named)

    def settings(self) -> dict[str, object]:
        is_rebuilt_from_children = type(self).__init__ in (Container.__init__, Residual.__init__)
        return dict(self._chain()) if is_rebuilt_from_children else super().settings()

    def _chain(self) -> dict[str, Layer]:
        """The layers that `forward` runs."""
        listed, beside = self._own("children"), self._beside_chain
        return {name: layer for name, layer in self.children.items() if name in listed and name not in beside}

    def _added(self, grads: Grads) -> Grads:
        """An array that was used twice gets the sum of both gradients."""
        return added(grads, ties_in(self._every("params")))


class Sequential(Container):
    """One layer after another, each named by its index or its keyword. Derived in tutorials/03_dense.py."""

    _fixed: tuple[str, ...] = ()

    def forward(self, x: Flow) -> tuple[Flow, ChildCaches]:
        caches = {}
        for name, layer in self._chain().items():
            with inside(name):
                x, caches[name] = layer.forward(x)
        return x, ChildCaches(caches)

    def backward(self, dy: Flow, cache: ChildCaches) -> tuple[Flow, Grads]:
        grads: Grads = {}
        for name, layer in reversed(self._chain().items()):
            dy, own = layer.backward(dy, cache.of[name])
            grads = prefixed(name, own) | grads
        return dy, self._added(grads)


class Parallel(Container):
    """Every branch reads the same input; the output is a tuple. Derived in tutorials/08_values_used_twice.py."""

    _fixed = ()

    def forward(self, x: Flow) -> tuple[Flow, ChildCaches]:
        ys, caches = {}, {}
        for name, branch in self._chain().items():
            with inside(name):
                ys[name], caches[name] = branch.forward(x)
        return tuple(ys.values()), ChildCaches(caches)

    def backward(self, dys: Flow, cache: ChildCaches) -> tuple[Flow, Grads]:
        dxs, grads = [], Grads()
        for (name, branch), dy in zip(self._chain().items(), dys, strict=True):
            dx, own = branch.backward(dy, cache.of[name])
            dxs.append(dx)
            grads |= prefixed(name, own)
        return _total(dxs), self._added(grads)  # x was used once by each branch, so their gradients add


class Residual(Parallel):
    """y = body(x) + shortcut(x); the default shortcut is x itself. Derived in tutorials/08_values_used_twice.py."""

    _fixed = ()

    def __init__(self, body: Layer, shortcut: Layer | None = None) -> None:
        super().__init__(body=body, shortcut=Identity() if shortcut is None else shortcut)

    def forward(self, x: Array) -> tuple[Array, ChildCaches]:
        (body, shortcut), cache = super().forward(x)
        expect_shape(self, body, *shortcut.shape, what="its body to give, like its shortcut, an output")
        return body + shortcut, cache

    def backward(self, dy: Array, cache: ChildCaches) -> tuple[Array, Grads]:
        return super().backward((dy, dy), cache)  # a sum hands its gradient to both terms


def _total(terms: list[Flow]) -> Flow:
    """The sum of arrays, or of tuples of arrays place by place. Indices have None for a gradient."""
    if not (terms := [term for term in terms if term is not None]):
        return None
    if isinstance(terms[0], tuple):
        return tuple(_total(list(place)) for place in zip(*terms, strict=True))
    return sum(terms[1:], terms[0])
