"""A forward and a backward function as a layer, whichever way they hand over outputs, caches and upstream gradients."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minicaps.checking.copies import own_copy
from minicaps.checking.nested import is_float, leaves, named, outputs, parts, rebuilt
from minicaps.checking.owners import learned_arrays, owner_of, stored_gradients
from minicaps.checking.returned import assigned
from minicaps.checking.subject import Foreign, UncheckableError
from minicaps.nn.layer import Grads

_CACHE = re.compile(r"\w*(cache|ctx|context|saved|memo|tape)\w*", re.IGNORECASE)
_UPSTREAM = re.compile(r"[dg][a-z]?\d?|(d_|d[a-z]_|dnext|dout|grad|delta|upstream)\w*|\w+_(grad|bar)", re.IGNORECASE)
_RATES = ("lr", "learning_rate", "eta")  # of a backward pass that also updates its weights


class Reading(NamedTuple):
    """One way to call `backward`, given what `forward` returned."""

    outputs: int | None         # how many of the returned values are outputs and no cache; None for all
    arguments: tuple[str, ...]  # keys of the dict that `Functions.backward` builds

    @property
    def is_usual(self) -> bool:
        return self.arguments[:1] == ("dy",) and (self.outputs, self.arguments[1:]) in (
            (1, ("cache",)), (None, ()), (None, tuple(f"input {i}" for i in range(len(self.arguments) - 1)))
        )

    def __str__(self) -> str:
        returned = {None: "no cache", 1: "one output and then its cache"}.get(self.outputs, f"{self.outputs} outputs and a cache")
        return f"forward was taken to return {returned}, and backward was given ({', '.join(self.arguments)})."


class Functions(Foreign):
    """Each array keeps the name of its argument. Two methods of one object bring that object's arrays along."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        self.forward_function, self.backward_function = forward, backward
        self.pattern = rebuilt(inputs, (None for _ in leaves(inputs)))
        self.reading = Reading(None, ("dy",))
        self.owner = owner_of(forward, backward)
        self.keeps_state = self.owner is not None
        self.title = type(self.owner).__name__ if self.keeps_state else getattr(forward, "__name__", "function")
        self.names = argument_names(forward, len(inputs))
        self.input_names = [path for name, x in zip(self.names, inputs, strict=True) for path in named(x, name)]
        if len(inputs) == 1 and parts(inputs[0]) is None:
            self.input_names = ["input"]
        self.settings_at = [i for i, leaf in enumerate(leaves(inputs)) if isinstance(leaf, int)]
        if self.keeps_state:
            self.params = learned_arrays(forward, _copied(inputs))

    def forward(self, x: tuple[Any, ...]) -> tuple[Any, Any]:
        result, n = self.forward_function(*rebuilt(self.pattern, iter(x))), self.reading.outputs
        y, saved = (result, ()) if n is None else (result[0] if n == 1 else result[:n], result[n:])
        return y, (x, y, saved)

    def backward(self, dy: Any, cache: Any) -> tuple[Any, Grads]:
        x, y, saved = cache
        inputs = rebuilt(self.pattern, iter(x))
        values = {"dy": dy, "the output": y, "a learning rate of 0": 0.0, "cache": saved[0] if len(saved) == 1 else saved}
        for word, several in ("dy", dy), ("cache", saved), ("input", inputs):
            values |= {f"{word} {i}": part for i, part in enumerate(several if isinstance(several, tuple) else ())}
        result = self.backward_function(*(values[key] for key in self.reading.arguments))

        stored = stored_gradients(self.owner, self.params) if self.keeps_state else {}
        arguments = dict(zip(self.names, inputs, strict=True))
        others = {name: p for name, p in self.params.items() if name not in stored}
        gradients = assigned(result, arguments, others, self.settings_at)
        gradients = [*gradients[:len(x)], *map((dict(zip(others, gradients[len(x):], strict=True)) | stored).get,
                                               self.params)]
        if not any(key.startswith("dy") for key in self.reading.arguments):  # the chain rule is left to the caller
            gradients = [g if g is None or g is ... else _times(dy, g) for g in gradients]
        return tuple(gradients[:len(x)]), dict(zip(self.params, gradients[len(x):], strict=True))

    def readings(self, inputs: tuple[Any, ...]) -> list[Reading]:
        """All that fit what `forward` returns and what `backward` takes, the likeliest first."""
        result = own_copy(self.forward_function, None)(*_copied(inputs))
        signature = inspect.signature(self.backward_function)
        takes = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        starts_with_values = bool(takes) and (takes[0] in self.names or bool(_CACHE.fullmatch(takes[0])))
        found = []
        for n, context in self._contexts(result, takes):
            count = n or (len(result) if isinstance(result, tuple) else 1)
            for upstream in [("dy",), tuple(f"dy {i}" for i in range(count))][:count]:
                found += [Reading(n, (*context, *upstream))] * starts_with_values + [Reading(n, (*upstream, *context))]
            if count == 1 and (starts_with_values or not takes):
                found.insert(len(found) - 2 * (len(takes) == len(context)), Reading(n, context))
        found = [reading for reading in dict.fromkeys(found) if _accepts(signature, len(reading.arguments))]
        if not found:
            if not outputs(result[0] if isinstance(result, tuple) and result else result):
                return [Reading(1 if isinstance(result, tuple) else None, ())]  # the check will say what it returned
            raise UncheckableError(
                f"backward takes ({', '.join(takes)}), and I cannot tell what to pass: let it take (dy, cache), "
                "where forward returns (y, cache), or dy and then the arguments of forward."
            )
        return found

    def _contexts(self, result: Any, takes: list[str]) -> Iterator[tuple[int | None, tuple[str, ...]]]:
        """How many outputs there may be, each with what `backward` may take beside their gradients."""
        m, last = (len(result), result[-1]) if isinstance(result, tuple) and result else (0, None)
        known = dict.fromkeys(("y", "out", "output"), "the output") | dict.fromkeys(_RATES, "a learning rate of 0")
        known |= {name: f"input {i}" for i, name in enumerate(self.names)}
        has_several_upstreams = len(takes) > 1 and all(map(_UPSTREAM.fullmatch, takes[:2]))
        may_be_output = is_float(last) and not any(map(_CACHE.fullmatch, takes))
        if m == 2:
            yield 1, ("cache",)
            may_be_output &= len(takes) != 2 or takes[1] in self.names or has_several_upstreams
        if m < 2 or may_be_output:
            if by_name := tuple(known[name] for name in takes if name in known):
                yield None, by_name
            yield None, tuple(f"input {i}" for i in range(len(self.names)))
            yield None, ()
        if m > 2 and is_float(last) and not has_several_upstreams:
            yield 1, tuple(f"cache {i}" for i in range(m - 1))
            yield 1, ("cache",)
        if m > 2:
            yield m - 1, ("cache",)


def argument_names(function: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    signature = inspect.signature(function)
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][skip:]
    if not _accepts(signature, skip + count):
        raise UncheckableError(f"forward takes ({', '.join(names)}), but {count} inputs were given.")
    return [*names, *(f"input[{i}]" for i in range(len(names), count))][:count]


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _copied(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return rebuilt(inputs, (own_copy(leaf, np.float64) for leaf in leaves(inputs)))


def _times(dy: Any, gradient: Any) -> Any:
    if np.ndim(dy) and np.shape(dy) != np.shape(gradient):
        raise UncheckableError("backward takes no upstream gradient, which it needs for an output of several numbers.")
    return dy * np.asarray(gradient)
