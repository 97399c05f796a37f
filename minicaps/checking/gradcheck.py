"""`gradcheck` and its other forms."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minicaps.backend import to_host
from minicaps.checking.copies import Replay, intercept, leaves, rebuilt
from minicaps.checking.one_layer import LayerCheck
from minicaps.checking.report import Note, Report
from minicaps.checking.subject import ModelSubject, Subject
from minicaps.nn.checks import check_finite
from minicaps.nn.layer import Grads, Layer, join


def gradcheck(layer: Layer, x: Any, labels: Any = None, *, seed: int = 0) -> Report:
    """Compare a hand-written backward pass with central differences, on a float64 copy on the CPU.

    Call it as `gradcheck(layer, x)`, `gradcheck(model, x, labels)` or `gradcheck(loss, prediction, target)`; several
    inputs are a tuple. Every layer inside a container is checked alone too, so a failure names the one at fault.
    """
    report, rng = Report(), np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        shared = Replay(_checked_layer(layer))  # generators that a copy cannot make private
        try:
            root = subject_of(layer, x, labels)
            _check_tree(root, _calls(root), "", root.layer, report, rng)
        finally:
            shared.rewind()
    return report


def gradcheck_functions(
    forward: Callable[..., Any], backward: Callable[..., Any], *inputs: Any, seed: int = 0
) -> Report:
    """`gradcheck` for two plain functions.

    Either `forward(*inputs)` gives `(y, cache)` and `backward(dy, cache)` a gradient for each input, or `forward`
    gives y alone and `backward` takes `(dy, *inputs)`. An input whose gradient is None is not checked.
    """
    return gradcheck(Functions(forward, backward, len(inputs)), inputs, seed=seed)


def assert_gradients(layer: Layer, x: Any, labels: Any = None, *, seed: int = 0) -> Report:
    """`gradcheck` for pytest: raises AssertionError with the report unless the verdict is `"pass"`."""
    __tracebackhide__ = True
    report = gradcheck(layer, x, labels, seed=seed)
    if not report.ok:
        raise AssertionError(repr(report))
    return report


class Functions(Layer):
    """A forward and a backward function as a layer, whose inputs keep the names of the arguments."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any], count: int) -> None:
        self.forward_function, self.backward_function = forward, backward
        self.title = getattr(forward, "__name__", "function")
        names = [p.name for p in inspect.signature(forward).parameters.values() if p.kind is not p.VAR_POSITIONAL]
        self.input_names = (
            ["input"] if count == 1 else [*names, *(f"input[{i}]" for i in range(len(names), count))][:count]
        )

    def forward(self, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        result = self.forward_function(*inputs)
        return (result[0], result[1:]) if isinstance(result, tuple) and len(result) == 2 else (result, inputs)

    def backward(self, dy: Any, arguments: tuple[Any, ...]) -> tuple[Any, Grads]:
        gradients = leaves(self.backward_function(dy, *arguments))
        return (*gradients, *[None] * (len(self.input_names) - len(gradients))), {}


def subject_of(layer: Layer, x: Any, labels: Any) -> Subject:
    x = to_host(x) if isinstance(x, list) and not all(hasattr(part, "dtype") and part.ndim for part in x) else x
    for part in leaves(x):
        if hasattr(part, "dtype"):
            check_finite(np.atleast_1d(to_host(part)))
            if not part.size:
                raise ValueError(f"expected an input with entries, got shape {part.shape}")
    if labels is None:
        return Subject(layer, x, ())
    if hasattr(layer, "loss_and_grads"):
        return ModelSubject(layer, x, (to_host(labels),))
    return Subject(layer, x, (labels if isinstance(labels, tuple) else to_host(labels),))


def _checked_layer(layer: Any) -> Layer:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"expected an instance of a subclass of Layer, got {layer!r}. For plain functions use gradcheck_functions."
        )
    return layer


def _calls(root: Subject) -> dict[int, tuple[Any, ...]]:
    """The arguments with which each layer inside is first called."""
    calls: dict[int, tuple[Any, ...]] = {}

    def record(path: str, layer: Layer, forward: Callable[..., Any], x: Any, *extra: Any) -> Any:
        copies = (np.copy(part) if isinstance(part, np.ndarray) else part for part in leaves(x))
        calls.setdefault(id(layer), (rebuilt(x, copies), extra))
        return forward(x, *extra)

    if root.layer.children:
        with intercept(list(root.layer.walk())[1:], "forward", record):
            root.forward()
    return calls


def _check_tree(
    root: Subject, calls: dict[int, tuple[Any, ...]], path: str, layer: Layer, report: Report, rng: np.random.Generator
) -> None:
    """Children first. A container with a wrong child would only inherit the error, so it is not blamed."""
    failures = len(report.failures)
    for name, child in layer.children.items():
        _check_tree(root, calls, join(path, name), child, report, rng)
    if len(report.failures) > failures:
        if not path:
            report.notes.append(
                Note(path, "inherited", "containers around a wrong layer are checked once it is right.")
            )
    elif not path:
        LayerCheck(root.again() if layer.children else root, path, report, rng).run()
    elif id(layer) in calls:
        LayerCheck(Subject(layer, *calls.pop(id(layer))), path, report, rng).run()
