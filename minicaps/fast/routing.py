"""Routing without ever forming the votes. The plain version, and this one's oracle, is capsules/routing.py.

The votes û_ij = W_ij u_i enter only through sums, and each sum can be taken in another order:

    Σ_i c_ij û_ij = Σ_ik W_ijk (c_ij u_ik)       weight u, then one matrix product
    û_ij · v_j    = Σ_k u_ik (W_ijk · v_j)       one matrix product, then a short sum

The batch is the last axis here: u (I, K, B), W (J, I, K, D), c (J, I, B) and v (J, D, B). Softmax never mixes input
capsules, so each iteration runs over a few of them at a time, and its large arrays stay in the cache.
"""

from typing import Any, NamedTuple

from minicaps.backend import Array, array_module
from minicaps.capsules.routing import RoutedCapsules
from minicaps.fast import kernels, squash
from minicaps.fast.base import FastLayer
from minicaps.fast.blocks import blocks
from minicaps.fast.threads import each, total
from minicaps.fast.work_arrays import work_array
from minicaps.nn.checks import expect_shape
from minicaps.nn.layer import Flow, Grads


class Iteration(NamedTuple):
    c: Array
    v: Array
    squash: squash.FastSquashCache


class FastRoutingCache(NamedTuple):
    u_ikb: Array
    W_jikd: Array
    share: float  # every coupling of the first iteration
    iterations: list[Iteration]


class FastRoutedCapsules(FastLayer, RoutedCapsules):
    def suits(self, u: Flow) -> bool:
        """With very few samples or votes, the plain version's longer rows and fewer calls win."""
        return super().suits(u) and (self.method == "fast" or (len(u) > 3 and len(u) * self.params["W"].size > 20_000))

    def fast_forward(self, u: Array) -> tuple[Array, FastRoutingCache]:
        expect_shape(self, u, "B", *self.inputs)
        return route(u, self.params["W"], self.params.get("bias", 0), self.iterations, self.leaky)

    def fast_backward(self, dv: Array, cache: FastRoutingCache) -> tuple[Array, Grads]:
        du, dW, dbias = route_backward(dv, cache, self.gradient == "exact")
        return du, {"W": dW, "bias": dbias} if self.bias else {"W": dW}

    def couplings(self, u: Array) -> Array:
        return array_module(u).stack([iteration.c for iteration in self.forward(u)[1].cache.iterations])


def route(u: Array, W: Array, bias: Array | float, iterations: int, leaky: bool) -> tuple[Array, FastRoutingCache]:
    xp, B, (I, J, _, _) = array_module(u), len(u), W.shape
    u, W = _moved(u, (1, 2, 0), 0), _moved(W, (1, 0, 3, 2), 1)

    share = 1 / (J + leaky)  # all logits are 0, so the first iteration is a dense layer
    s = share * total(lambda i: [_push(W[:, i], u[i])], _pieces(u, W))[0]
    c = xp.broadcast_to(xp.full((), share, s.dtype), (B, I, J))
    done = [Iteration(c, *squash.forward(_batch_first(s) + bias))]
    v_sum: Any = 0

    def iterate(i: slice) -> list[Array]:
        c[:, i] = _couple(_dot(_pull(W[:, i], v_sum), u[i]), leaky)
        return [_push(W[:, i], c[:, i, None] * u[i])]

    for _ in range(1, iterations):
        v_sum = v_sum + _batch_last(done[-1].v)  # b_ij is the sum of all agreements so far, û_ij · Σ v_j
        c = work_array(xp, (J, I, B), s.dtype)
        [s] = total(iterate, _pieces(u, W))
        done.append(Iteration(c.transpose(2, 1, 0), *squash.forward(_batch_first(s) + bias)))
    return done[-1].v, FastRoutingCache(u, W, share, done)


def route_backward(dv: Array, cache: FastRoutingCache, exact: bool) -> tuple[Array, Array, Array]:
    xp, (u, W, share, done) = array_module(dv), cache
    dtype = done[0].v.dtype
    du, dW, dbias = xp.zeros(u.shape, dtype), xp.zeros(W.shape, dtype), xp.zeros_like(dv[0])
    dv_sum = _batch_last(xp.zeros_like(done[0].v))

    def through_the_first(i: slice) -> None:
        du[i] += xp.tensordot(W[:, i], ds, axes=([0, 3], [0, 1]))
        dW[:, i] += _outer(u[i], ds)

    def through_a_later(i: slice) -> list[Array]:
        pulled = _pull(W[:, i], ds)                                      # through the weighted sum
        du[i] += _mix(c[:, i], pulled)
        dW[:, i] += _outer(c[:, i, None] * u[i], ds)
        if not exact:
            return []
        db = _dot(pulled, u[i])                                          # through softmax and the agreement
        db -= (c[:, i] * db).sum(axis=0)
        db *= c[:, i]
        weighted = db[:, :, None] * u[i]
        du[i] += _mix(db, _pull(W[:, i], v_sum))
        dW[:, i] += _outer(weighted, v_sum)
        return [_push(W[:, i], weighted)]

    for t in reversed(range(len(done))):
        ds = squash.backward(dv, done[t].squash)
        dbias = dbias + ds.sum(axis=0)
        ds = _batch_last(ds if t else share * ds)
        if t == 0:
            each(through_the_first, _pieces(u, W))
            break
        c, v_sum = done[t].c.transpose(2, 1, 0), _batch_last(sum((earlier.v for earlier in done[1:t]), done[0].v))
        dv_sum = sum(total(through_a_later, _pieces(u, W)), dv_sum)
        if not exact:
            break
        dv = _batch_first(dv_sum)  # an earlier v is a term of every later Σ v
    return _moved(du, (2, 0, 1), 1), _moved(dW, (1, 0, 3, 2), 0), dbias


def _couple(b: Array, leaky: bool) -> Array:
    """Softmax over the first axis, in place. The leak's logit is 0."""
    xp = array_module(b)
    top = xp.maximum(b.max(axis=0), 0) if leaky else b.max(axis=0)
    b -= top
    xp.exp(b, out=b)
    b /= b.sum(axis=0) + xp.exp(-top) if leaky else b.sum(axis=0)
    return b


def _pieces(u: Array, W: Array) -> list[slice]:
    return blocks(len(u), len(W) * u[0].nbytes, u)


def _moved(x: Array, axes: tuple[int, ...], i: int) -> Array:
    """A transposed copy, made a few input capsules at a time. Those are its axis `i`."""
    view = x.transpose(axes)
    copy, ahead = work_array(array_module(x), view.shape, x.dtype), (slice(None),) * i

    def move(b: slice) -> None:
        copy[*ahead, b] = view[*ahead, b]

    each(move, blocks(view.shape[i], 4 * x.nbytes / view.shape[i], x))
    return copy


def _push(W: Array, x: Array) -> Array:
    """Σ_ik W_ijk x_jik -> (J, D, B). Without the axis j, x serves every output."""
    return W.reshape(len(W), -1, W.shape[3]).swapaxes(1, 2) @ x.reshape(*x.shape[:-3], -1, x.shape[-1])


def _pull(W: Array, v: Array) -> Array:
    """W_ijk · v_j -> (J, I, K, B)."""
    return (W.reshape(len(W), -1, W.shape[3]) @ v).reshape(*W.shape[:3], -1)


def _outer(x: Array, v: Array) -> Array:
    """Σ over the batch of x_jik v_j -> (J, I, K, D)."""
    vT = array_module(v).ascontiguousarray(v.swapaxes(1, 2))  # BLAS's small kernels are slow on a transposed factor
    return (x.reshape(*x.shape[:-3], -1, x.shape[-1]) @ vT).reshape(len(v), *x.shape[-3:-1], -1)


def _dot(pulled: Array, u: Array) -> Array:
    if kernels.usable(pulled, u):
        return kernels.named("dot")(pulled, u, axis=2)
    return array_module(u).einsum("jikb,ikb->jib", pulled, u)


def _mix(c: Array, pulled: Array) -> Array:
    if kernels.usable(c, pulled):
        return kernels.named("dot")(c[:, :, None], pulled, axis=0)
    return array_module(c).einsum("jib,jikb->ikb", c, pulled)


def _batch_last(v: Array) -> Array:
    return array_module(v).ascontiguousarray(v.transpose(1, 2, 0))


def _batch_first(v: Array) -> Array:
    return array_module(v).ascontiguousarray(v.transpose(2, 0, 1))
