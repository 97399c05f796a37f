"""Optimisers: `optimizer.step(model.params, grads)` updates the parameters in place."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from math import prod
from typing import Any, TypeAlias

from minicaps.backend import Array, array_module, blocks, like
from minicaps.nn.checks import within

Rate: TypeAlias = float | Callable[[int], float]


class Optimizer:
    """What all optimisers share.

    `rate` is a number or a schedule. `multipliers` scales it for chosen parameters, as in `{"*.L": 10}`, and `frozen`
    lists those that never change, as in `["conv.*"]`. Both take names or shell patterns.
    """

    _slots: tuple[str, ...] = ()  # the running arrays that each parameter needs

    def __init__(self, rate: Rate, multipliers: Mapping[str, float] | None, frozen: Iterable[str]) -> None:
        self.rate = rate if callable(rate) else within("rate", rate, 0)
        self.multipliers = {name: within("a multiplier", m, 0) for name, m in (multipliers or {}).items()}
        self.frozen = [frozen] if isinstance(frozen, str) else list(frozen)
        self.steps = 0
        self.state: dict[str, Array] = {}

    def step(self, params: Mapping[str, Array], grads: Mapping[str, Array]) -> None:
        """One update. Nothing changes if a gradient is missing or misshapen."""
        multipliers = self._checked_multipliers(params, grads)
        rate = float(self.rate(self.steps) if callable(self.rate) else self.rate)
        self.steps += 1
        for name, multiplier in multipliers.items():
            w = params[name]
            arrays = [
                a if a.ndim else a[None] for a in (w, grads[name], *(self._slot(s, name, w) for s in self._slots))
            ]
            for rows in blocks(len(arrays[0]), 4 * arrays[0][:1].nbytes, w):  # so each array is read from memory once
                self._update(rate * multiplier, *(array[rows] for array in arrays))

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        raise NotImplementedError

    def _slot(self, slot: str, name: str, w: Array) -> Array:
        key = f"{slot}.{name}"
        self.state[key] = like(self.state[key], w) if key in self.state else array_module(w).zeros_like(w)
        return self.state[key]

    def _checked_multipliers(self, params: Mapping[str, Array], grads: Mapping[str, Array]) -> dict[str, float]:
        """The rate multiplier of each parameter that is not frozen."""
        for pattern in (*self.multipliers, *self.frozen):
            if not any(fnmatchcase(name, pattern) for name in params):
                raise ValueError(f"{pattern!r} matches no parameter; the names are {', '.join(params)}")
        if unknown := grads.keys() - params.keys():
            raise ValueError(f"got gradients for {', '.join(sorted(unknown))}; the parameters are {', '.join(params)}")
        learned = [name for name in params if not any(fnmatchcase(name, pattern) for pattern in self.frozen)]
        for name in learned:
            if (shape := getattr(grads.get(name), "shape", None)) != params[name].shape:
                raise ValueError(f"expected a gradient of shape {params[name].shape} for {name!r}, got {shape}")
        return {name: prod(m for p, m in self.multipliers.items() if fnmatchcase(name, p)) for name in learned}

    def settings(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        return {name: value for name, value in vars(self).items() if name not in ("steps", "state")}


class SGD(Optimizer):
    """h ← momentum · h + rate · (g + weight_decay · w);  w ← w − h.

    This is Caffe's form. PyTorch keeps the rate outside h, which is the same while the rate is constant.
    """

    _slots = ("h",)

    def __init__(
        self, rate: Rate = 0.01, momentum: float = 0.0, weight_decay: float = 0.0, *,
        multipliers: Mapping[str, float] | None = None, frozen: Iterable[str] = (),
    ) -> None:
        super().__init__(rate, multipliers, frozen)
        self.momentum, self.weight_decay = within("momentum", momentum, 0, 1), within("weight_decay", weight_decay, 0)

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        (h,) = slots
        h *= self.momentum
        h += rate * (g + self.weight_decay * w if self.weight_decay else g)
        w -= h


class Adam(Optimizer):
    """w ← w − rate · m̂ / (√v̂ + ε), for running means m of g and v of g². `weight_decay` · w is added to g."""

    _slots = ("m", "v")

    def __init__(
        self, rate: Rate = 0.001, betas: tuple[float, float] = (0.9, 0.999), epsilon: float = 1e-8,
        weight_decay: float = 0.0, *, multipliers: Mapping[str, float] | None = None, frozen: Iterable[str] = (),
    ) -> None:
        super().__init__(rate, multipliers, frozen)
        self.betas = tuple(within("each of betas", beta, 0, 1) for beta in betas)
        self.epsilon, self.weight_decay = within("epsilon", epsilon, 0), within("weight_decay", weight_decay, 0)

    def _update(self, rate: float, w: Array, g: Array, /, *slots: Array) -> None:
        (m, v), (beta1, beta2) = slots, self.betas
        if self.weight_decay:
            g = g + self.weight_decay * w
        m += (1 - beta1) * (g - m)
        v += (1 - beta2) * (g * g - v)
        c1, c2 = 1 - beta1**self.steps, (1 - beta2**self.steps) ** 0.5  # both start at 0: m̂ = m/c1, √v̂ = √v/c2
        w -= m / (array_module(v).sqrt(v) + self.epsilon * c2) * (rate * c2 / c1)
