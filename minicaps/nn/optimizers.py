"""Optimisers: `optimizer.step(model.params, grads)` updates the parameters in place."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from math import prod
from typing import TypeAlias

import numpy as np

from minicaps.backend import Array, array_module, fused, like
from minicaps.nn.checks import switch, within
from minicaps.nn.settings import Setting, check_assignment, is_closed
from minicaps.nn.ties import Tie, added, ties_in

Rate: TypeAlias = float | Callable[[int], float]


class Optimizer:
    """What all optimisers share.

    `rate` is a number or a schedule. `multipliers` scales it for chosen parameters, as in `{"*.L": 10}`, and `frozen`
    lists those that never change, as in `["conv.*"]`. Both take names or shell patterns. If all the gradients, as one
    vector, are longer than `clip_norm`, they are scaled down to that length; frozen ones do not count.
    """

    rate = Setting[Rate](lambda name, rate: rate if callable(rate) else within(name, rate, 0))
    multipliers = Setting(lambda _, given: {name: within("a multiplier", m, 0) for name, m in (given or {}).items()})
    frozen = Setting(lambda _, given: [given] if isinstance(given, str) else list(given))
    clip_norm = Setting(lambda name, norm: None if norm is None else within(name, norm, 1e-30))
    _slots: tuple[str, ...] = ()  # the running arrays that each parameter needs
    _age = 0                      # steps since the parameter that is being updated began to learn
    _fixed: tuple[str, ...] = ()
    steps = 0

    def __init__(
        self, rate: Rate, multipliers: Mapping[str, float] | None, frozen: Iterable[str], clip_norm: float | None = None
    ) -> None:
        self.rate, self.multipliers, self.frozen, self.clip_norm = rate, multipliers, frozen, clip_norm
        self.state: dict[str, Array] = {}

    def step(self, params: Mapping[str, Array], grads: Mapping[str, Array]) -> None:
        """One update. Nothing changes if a gradient is missing or misshapen."""
        grads, multipliers = added(grads, _ties(params)), self._multipliers(params)
        _check_gradients(params, grads, multipliers)
        if self.clip_norm is not None:
            grads = clipped({name: grads[name] for name in multipliers}, self.clip_norm)
        rate = float(self.rate(self.steps) if callable(self.rate) else self.rate)
        self.steps += 1
        for name, multiplier in multipliers.items():
            slots = [self._slot(slot, name, params[name]) for slot in self._slots]
            self._age = self.steps - int(self.state.get(f"since.{name}", 0))
            self._update(rate * multiplier, params[name], grads[name], *slots)

    def settings(self) -> dict[str, object]:
        """The arguments that it was made with."""
        return {name: value for name, value in vars(self).items() if name not in ("steps", "state") and name[0] != "_"}

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("lr", "learning_rate") and is_closed(self):
            raise AttributeError(f"{type(self).__name__} does not read .{name}: set .rate")
        check_assignment(self, name, value)
        super().__setattr__(name, value)

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        raise NotImplementedError

    def _slot(self, slot: str, name: str, w: Array) -> Array:
        held = self.state.get(key := f"{slot}.{name}")  # of another shape, if a part was replaced
        if held is None or held.shape != w.shape:
            held = array_module(w).zeros_like(w)
            if self.steps > 1:  # it was frozen until now, or is new
                self.state[f"since.{name}"] = np.array(self.steps - 1)
        self.state[key] = like(held, w)
        return self.state[key]

    def _multipliers(self, params: Mapping[str, Array]) -> dict[str, float]:
        """The rate multiplier of each parameter that is not frozen."""
        ties, frozen = _ties(params), matching(self.frozen, params)
        scaled = [(matching([pattern], params), multiplier) for pattern, multiplier in self.multipliers.items()]
        learned = [name for name in params if name not in ties and name not in frozen]
        return {name: prod(multiplier for names, multiplier in scaled if name in names) for name in learned}


def matching(patterns: Iterable[str], params: Mapping[str, Array]) -> set[str]:
    """The names that fit any of the patterns. A tied array answers to each of its names, and brings all of them."""
    ties, found = _ties(params), set[str]()
    for pattern in patterns:
        if not (fitting := [name for name in (*params, *ties) if fnmatchcase(name, pattern)]):
            raise ValueError(f"{pattern!r} matches no parameter; the names are {', '.join(params)}")
        found |= {ties[name].first if name in ties else name for name in fitting}
    return found | {name for name, tie in ties.items() if tie.first in found}


def _ties(params: Mapping[str, Array]) -> Mapping[str, Tie]:
    return params.ties if hasattr(params, "ties") else ties_in(params)


def _check_gradients(params: Mapping[str, Array], grads: Mapping[str, Array], learned: Iterable[str]) -> None:
    if unknown := grads.keys() - params.keys():
        raise ValueError(f"got gradients for {', '.join(sorted(unknown))}; the parameters are {', '.join(params)}")
    for name in learned:
        if (shape := getattr(grads.get(name), "shape", None)) != params[name].shape:
            advice = "" if name in grads else ". Return one from backward, or list it in the optimiser's `frozen`."
            raise ValueError(f"expected a gradient of shape {params[name].shape} for {name!r}, got {shape}{advice}")


def clipped(grads: Mapping[str, Array], limit: float) -> dict[str, Array]:
    """g · limit / max(‖g‖, limit), for all the gradients as one vector. In float64, where no square overflows."""
    norm = sum((g.astype(np.float64) ** 2).sum() for g in grads.values()) ** 0.5
    scale = limit / array_module(norm).maximum(norm, limit)
    return {name: g * scale.astype(np.result_type(g.dtype, np.float32)) for name, g in grads.items()}


class SGD(Optimizer):
    """h ← momentum · h + rate · (g + weight_decay · w);  w ← w − h.

    This is Caffe's form. PyTorch keeps the rate outside h, which is the same while the rate is constant.
    """

    momentum, weight_decay = Setting(within, 0, 1), Setting(within, 0)
    _slots, _fixed = ("h",), ()

    def __init__(
        self, rate: Rate = 0.01, momentum: float = 0.0, weight_decay: float = 0.0, *,
        multipliers: Mapping[str, float] | None = None, frozen: Iterable[str] = (), clip_norm: float | None = None,
    ) -> None:
        super().__init__(rate, multipliers, frozen, clip_norm)
        self.momentum, self.weight_decay = momentum, weight_decay

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        (h,) = slots
        h *= self.momentum
        h += rate * (g + self.weight_decay * w if self.weight_decay else g)
        w -= h


class Adam(Optimizer):
    """w ← w − rate · m̂ / (√v̂ + ε), for running means m of g and v of g².

    `weight_decay` · w is added to g. If `decoupled`, as in AdamW, w shrinks by rate · `weight_decay` · w instead.
    """

    betas = Setting(lambda _, betas: tuple(within("each of betas", beta, 0, 1) for beta in betas))
    epsilon, weight_decay, decoupled = Setting(within, 0), Setting(within, 0), Setting(switch, default=False)
    _slots, _fixed = ("m", "v"), ()

    def __init__(
        self, rate: Rate = 0.001, betas: tuple[float, float] = (0.9, 0.999), epsilon: float = 1e-8,
        weight_decay: float = 0.0, *, multipliers: Mapping[str, float] | None = None, frozen: Iterable[str] = (),
        clip_norm: float | None = None, decoupled: bool = False,
    ) -> None:
        super().__init__(rate, multipliers, frozen, clip_norm)
        self.betas, self.epsilon, self.weight_decay, self.decoupled = betas, epsilon, weight_decay, decoupled
        if decoupled and not weight_decay:
            warnings.warn("decoupled=True has no effect while weight_decay is 0", stacklevel=2)

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        (m, v), (beta1, beta2) = slots, self.betas
        if self.decoupled:
            w *= 1 - rate * self.weight_decay
        elif self.weight_decay:
            g = g + self.weight_decay * w
        c1, c2 = 1 - beta1**self._age, (1 - beta2**self._age) ** 0.5  # both start at 0: m̂ = m/c1, √v̂ = √v/c2
        _adam(w, g, m, v, 1 - beta1, 1 - beta2, self.epsilon * c2, rate * c2 / c1)


@fused
def _adam(w: Array, g: Array, m: Array, v: Array, m_share: float, v_share: float, epsilon: float, rate: float) -> None:
    m += m_share * (g - m)
    v += v_share * (g * g - v)
    w -= m / (v**0.5 + epsilon) * rate
