"""Dynamic routing. B samples; I input capsules u_i of K dimensions; J output capsules v_j of D dimensions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.capsules.coupling import Iteration, couple, couple_backward
from minicaps.capsules.squash import Squash
from minicaps.nn.checks import expect_shape, one_of, sizes, switch, whole, within
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.random import Seed, normal
from minicaps.nn.settings import Setting, method_setting

GRADIENTS = ("exact", "stopped")


class RoutingCache(NamedTuple):
    u: Array      # (B, I, K)
    u_hat: Array  # (B, I, J, D)
    iterations: list[Iteration]


def route(u: Array, W: Array, bias: Array | float, iterations: int, leaky: bool) -> tuple[Array, RoutingCache]:
    xp = array_module(u)
    u_hat = xp.einsum("ijdk,bik->bijd", W, u)                # the votes û_ij = W_ij u_i
    b = xp.zeros(u_hat.shape[:3], u_hat.dtype)               # (B, I, J), anew for every sample and call
    done: list[Iteration] = []
    for _ in range(iterations):
        if done:
            b = b + xp.einsum("bijd,bjd->bij", u_hat, done[-1].v)   # agreement û_ij · v_j
        c = couple(b, leaky)                                 # softmax over j
        s = xp.einsum("bij,bijd->bjd", c, u_hat) + bias      # s_j = Σ_i c_ij û_ij
        done.append(Iteration(c, *Squash().forward(s)))
    return done[-1].v, RoutingCache(u, u_hat, done)


def route_backward(dv: Array, W: Array, cache: RoutingCache, exact: bool) -> tuple[Array, Array, Array]:
    xp, (u, u_hat, done) = array_module(dv), cache
    du_hat, db, dbias = 0, 0, xp.zeros_like(dv[0])           # û, b and the bias are used in every iteration
    for t in reversed(range(len(done))):
        ds, _ = Squash().backward(dv, done[t].squash)
        dbias = dbias + ds.sum(axis=0)
        du_hat = du_hat + xp.einsum("bij,bjd->bijd", done[t].c, ds)       # û in the weighted sum
        if t == 0 or not exact:                              # the first couplings are constants; stopped, all are
            break
        dc = xp.einsum("bijd,bjd->bij", u_hat, ds)
        db = db + couple_backward(dc, done[t].c)             # b feeds this softmax and all later b
        du_hat = du_hat + xp.einsum("bij,bjd->bijd", db, done[t - 1].v)   # û in the agreement
        dv = xp.einsum("bij,bijd->bjd", db, u_hat)           # the earlier v is used only there
    return xp.einsum("ijdk,bijd->bik", W, du_hat), xp.einsum("bijd,bik->ijdk", du_hat, u), dbias


class RoutedCapsules(Layer):
    """(B, I, K) -> (B, J, D) by routing by agreement, for `inputs=(I, K)` and `outputs=(J, D)`.

    `gradient="exact"` goes back through every iteration; `"stopped"` treats the couplings as constants. `leaky` adds
    an output that takes unclaimed votes, and `bias` a learned term in s_j. `method` is for `accelerated`. `gain`
    scales the random start of W, so that a sum of votes begins about `gain` times as long as an input capsule.
    Derived in tutorials/12_routing_forward.py and tutorials/13_routing_backward.py.
    """

    iterations, gradient, leaky = Setting(whole), Setting[str](one_of, *GRADIENTS), Setting(switch)
    method, _fixed = method_setting(), ("inputs", "outputs", "bias", "gain")

    def __init__(
        self, inputs: tuple[int, int], outputs: tuple[int, int], iterations: int = 3, *, gradient: str = "exact",
        leaky: bool = False, bias: bool = False, gain: float = 0.15, method: str = "auto", seed: Seed = None,
    ) -> None:
        (I, K), (J, D) = self.inputs, self.outputs = sizes("inputs", inputs, 2), sizes("outputs", outputs, 2)
        self.iterations, self.gradient, self.leaky, self.method = iterations, gradient, leaky, method
        self.bias, self.gain = bias, within("gain", gain, 0)
        # Squash is flat near 0 and when saturated. This starts ‖s_j‖ near gain · ‖u_i‖ at any size.
        self.params = {"W": normal(seed, (I, J, D, K), gain * J / (I * D) ** 0.5)}
        if bias:
            self.params["bias"] = np.zeros((J, D), np.float32)

    def forward(self, u: Array) -> tuple[Array, RoutingCache]:
        expect_shape(self, u, "B", *self.inputs)
        return route(u, self.params["W"], self.params.get("bias", 0), self.iterations, self.leaky)

    def backward(self, dv: Array, cache: RoutingCache) -> tuple[Array, Grads]:
        du, dW, dbias = route_backward(dv, self.params["W"], cache, self.gradient == "exact")
        return du, {"W": dW, "bias": dbias} if self.bias else {"W": dW}

    def surrogate(self, cache: RoutingCache) -> Callable[[Array], Array] | None:
        """The stopped gradient is the derivative of one weighted sum, with the last couplings frozen."""
        if self.gradient == "exact":
            return None

        def with_frozen_couplings(u: Array) -> Array:
            xp = array_module(u)
            u_hat = xp.einsum("ijdk,bik->bijd", self.params["W"], u)
            return Squash()(xp.einsum("bij,bijd->bjd", cache.iterations[-1].c, u_hat) + self.params.get("bias", 0))

        return with_frozen_couplings

    @property
    def dimensions(self) -> int:
        """D, of an output capsule."""
        return self.outputs[1]

    def couplings(self, u: Array) -> Array:
        """c in every iteration: (iterations, B, I, J)."""
        return array_module(u).stack([iteration.c for iteration in self.forward(u)[1].iterations])
