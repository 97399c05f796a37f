"""Whole networks, in the shapes that people write them. `# wrong` marks the line to be found."""

import linecache
import math

import numpy as np
import pytest

import minicaps as mc
from minicaps.checking import diagnosis
from minicaps.checking.lines import review
from minicaps.cli import main


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


X, Y = normal(6, 3), normal(6, 2)


def notes(report):
    return {note.topic: note.message for note in report.notes}


def at_the_mark(report):
    assert report.verdict == "fail" and "bug" not in notes(report), report
    for failure in report.failures:
        assert "# wrong" in linecache.getline(__file__, failure.backward_line or 0), report
    return report.failures[0]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def squares(W, b, k):
    """The loss and its gradients, of which the first has the factor k."""
    miss = X @ W + b - Y
    return (miss**2).sum() / 2, k * X.T @ miss, miss.sum(axis=0)


class Line:
    def __init__(self):
        self.W, self.b, self.X, self.rate = normal(3, 2), np.zeros(2), X.copy(), 0.05

    def by_name(self, k):
        loss, dW, db = squares(self.W, self.b, k)
        return loss, {"W": dW, "b": db}

    def in_place(self, k):
        loss, dW, db = squares(self.W, self.b, k)
        self.W -= self.rate * dW
        self.b -= self.rate * db
        return loss

    def rebinding(self, k):
        loss, dW, db = squares(self.W, self.b, k)
        self.W, self.b = self.W - self.rate * dW, self.b - self.rate * db
        return np.array([loss])


def of_a_dict(p, k):
    loss, dW, db = squares(p["W"], p["b"], k)
    return loss, {"dA": None, "db": db, "dW": dW}


def of_a_list(p, k):
    loss, *grads = squares(*p, k)
    return loss, grads


def with_dropout(W, k):
    kept = X * (np.random.random(X.shape) < 0.7)  # noqa: NPY002
    return ((kept @ W) ** 2).sum(), 2 * k * kept.T @ kept @ W


FORMS = {
    "a number": (lambda w, k: (w**3, 3 * k * w * w), 2),
    "an array": (lambda W, k: squares(W, 0, k)[:2], normal(3, 2)),
    "a dict": (of_a_dict, {"W": np.zeros((3, 2)), "b": np.zeros(2)}),
    "a list": (of_a_list, [normal(3, 2).astype(np.float32), normal(2)]),
    "an object": (Line.by_name, Line()),
    "updated in place": (Line.in_place, Line()),
    "updated by rebinding": (Line.rebinding, Line()),
    "random numbers": (with_dropout, normal(3, 2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_right_passes_and_one_percent_fails(form):
    right, wrong = (mc.gradcheck_loss(*FORMS[form], k) for k in (1.0, 1.01))
    assert (right.verdict, wrong.verdict, len(wrong.failures)) == ("pass", "fail", 1), (right, wrong)


def test_the_rate_and_the_data_are_told_and_the_object_is_left_alone():
    line = Line()
    report = mc.gradcheck_loss(Line.in_place, line, 3.0)
    assert [failure.name for failure in report.failures] == ["W"]
    assert "rate 0.05, from b" in notes(report)["rate"] and "X" in notes(report)["data"]
    assert np.array_equal(line.W, normal(3, 2)) and not line.b.any()


def test_a_state_is_left_out_and_an_update_that_the_loss_ignores_is_not():
    def step(p, drift):
        p["h"] = h = np.tanh(p["h"] @ normal(4, 4) / 4 + p["b"])
        p["b"] -= 0.5 * (1 - h**2)
        p["idle"] -= drift
        return h.sum()

    p = {"h": normal(4), "b": normal(4) / 2, "idle": np.ones(2)}
    report = mc.gradcheck_loss(step, p, 0.0)
    assert report.ok and "p['h']" in notes(report)["data"]
    assert [failure.name for failure in mc.gradcheck_loss(step, p, 0.1).failures] == ["p['idle']"]


def test_a_mistake_that_zeros_hide_is_found_nearby():
    assert mc.gradcheck_loss(lambda w: ((w**2).sum(), w), np.zeros(3)).failures[0].cause == "scale"


def test_axes_of_size_one_may_differ_but_not_in_a_layer():
    class Flat(mc.Dense):
        def backward(self, dy, cache):
            dx, grads = super().backward(dy, cache)
            return dx, grads | {"b": grads["b"][None]}

    report = mc.gradcheck_loss(lambda b: (((Y + b) ** 2).sum(), 2 * (Y + b).sum(axis=0)), normal(1, 2))
    assert report.ok and "(2,)" in notes(report)["shape"]
    assert [failure.cause for failure in mc.gradcheck(Flat(3, 2), X).failures] == ["shape"]
    assert "drop keepdims" in mc.gradcheck(Flat(3, 2), X).failures[0].message


def test_a_weight_that_is_updated_too_early():
    def train(net, x, y):
        h = np.tanh(x @ net[0])
        miss = h @ net[1] - y
        net[1] -= 0.1 * h.T @ miss
        dz = miss @ net[1].T * (1 - h**2)  # wrong
        net[0] -= 0.1 * x.T @ dz
        return (miss**2).sum() / 2

    failure = at_the_mark(mc.gradcheck_loss(train, [normal(3, 4), normal(4, 2)], X, Y))
    assert failure.name == "net[0]" and "was updated in line" in failure.message


def test_a_slope_that_is_given_the_activation():
    def cost(W):
        z = X @ W
        a = sigmoid(z)
        dz = (a - Y) * slope(a)  # wrong
        return ((a - Y) ** 2).sum() / 2, X.T @ dz

    def slope(z):
        return np.exp(-z) / (1 + np.exp(-z)) ** 2

    failure = at_the_mark(mc.gradcheck_loss(cost, normal(3, 2)))
    assert "given the activation, `a`, and expects its input" in failure.message


def test_a_penalty_that_the_gradient_lacks():
    def cost(W, lam):
        miss = X @ W - Y
        dW = X.T @ miss  # wrong
        return (miss**2).sum() / 2 + lam / 2 * (W**2).sum(), dW

    assert "penalty that the gradient lacks" in at_the_mark(mc.gradcheck_loss(cost, normal(3, 2), 0.3)).message


def test_either_pass_may_be_meant():
    def cost(W):
        e = np.exp(X @ W)
        p = e / e.sum(axis=0, keepdims=True)  # over the samples
        return -(T * np.log(p)).sum(), X.T @ (p - T)

    T = np.eye(2)[[0, 0, 1, 0, 0, 1]]
    (failure,) = mc.gradcheck_loss(cost, normal(3, 2)).failures
    assert "either may be meant" in failure.message and "over the samples" in failure.forward_code


def test_a_slip_that_was_copied_with_its_line():
    def cost(p):
        miss = X @ p["U"] + X**2 @ p["V"] - Y
        dU = X.T @ miss / 2  # wrong
        dV = (X**2).T @ miss / 2  # wrong
        return (miss**2).sum() / 2, {"U": dU, "V": dV}

    at_the_mark(mc.gradcheck_loss(cost, {"U": normal(3, 2), "V": normal(3, 2) / 2}))


def test_a_repair_must_hold_with_one_more_layer():
    def cost(Ws):
        hs = [X]
        for W in Ws:
            hs.append(np.tanh(hs[-1] @ W))
        dh, grads = 2 * hs[-1], []
        for n in reversed(range(len(Ws))):
            dz = dh * (1 - hs[n + 1] ** 2)
            grads.insert(0, hs[n].T @ dz)
            dh = dz @ Ws[0].T  # wrong
        return (hs[-1] ** 2).sum(), grads

    failure = at_the_mark(mc.gradcheck_loss(cost, [normal(3, 3), normal(3, 3).T / 2]))
    assert "Ws[n]" in failure.repair  # `Ws[1]` and `Ws[-1]` fit two layers too


def test_a_factor_is_called_the_batch_size_only_if_it_follows_it():
    def summed(w, x):
        return (x @ w).mean(), x.sum(axis=0)

    def doubled(w, x):
        return (x @ w).mean(), 2 * x.mean(axis=0)

    assert "2 is the batch size" in mc.gradcheck_loss(summed, normal(3), X[:2]).failures[0].message
    assert "batch size" not in mc.gradcheck_loss(doubled, normal(3), X[:2]).failures[0].message


class Value:
    def __init__(self, data, *inputs):
        self.data, self.grad, self.inputs, self.push = data, 0.0, inputs, lambda: None

    def __mul__(self, other):
        out = Value(self.data * other.data, self, other)

        def push():
            self.grad += other.data * out.grad
            other.grad += self.data * out.grad

        out.push = push
        return out

    def sin(self):
        out = Value(math.sin(self.data), self)

        def push():
            self.grad += math.sin(self.data) * out.grad  # wrong

        out.push = push
        return out

    def cos(self):
        out = math.cos(self.data)
        return Value(out)  # wrong

    def in_order(self, found):
        if self not in found:
            for node in self.inputs:
                node.in_order(found)
            found.append(self)
        return found

    def backward(self):
        for node in reversed(self.in_order([])):
            node.push()

    def hasty(self):
        self.push()  # wrong
        for node in self.inputs:
            node.hasty()


def engine(graph, backward=Value.backward):
    def step(p):
        leaves = [Value(x) for x in p]
        loss = graph(*leaves)
        loss.grad = 1.0
        backward(loss)
        return loss.data, [leaf.grad for leaf in leaves]

    return mc.gradcheck_loss(step, [0.7, -1.3, 0.4])


def test_an_engine_of_single_numbers():
    assert engine(lambda a, b, c: (h := a * b) * (h * c))
    assert "math.cos" in at_the_mark(engine(lambda a, b, c: (a * b).sin() * c)).repair
    assert "nothing passes it on" in at_the_mark(engine(lambda a, b, c: a.cos() * b * c)).message
    assert "topological" in at_the_mark(engine(lambda a, b, c: (h := a * b) * (h * c), Value.hasty)).message


def test_a_wrong_value_that_forward_saves():
    def forward(z):
        top = z.max(axis=1, keepdims=True)
        total = np.exp(z - top).sum(axis=1, keepdims=True)
        lse = np.log(total)  # wrong
        return z - top - np.log(total), (z, lse)

    def backward(dy, cache):
        z, lse = cache
        return dy - np.exp(z - lse) * dy.sum(axis=1, keepdims=True)

    at_the_mark(mc.gradcheck_functions(forward, backward, X))


@pytest.mark.parametrize(("step", "words"), [
    (lambda p: (p[0].sum(), 1 + 0 * p[0], 0 * p[1]), "return part0, [part1, part2]"),
    (lambda p: [1 + 0 * p[0], 0 * p[1]], "loss = ..."),
    (lambda p: p[0].sum(), "changes nothing"),
])
def test_another_form_is_inconclusive_and_gets_its_wrapper(step, words):
    report = mc.gradcheck_loss(step, [normal(3), normal(2)])
    assert report.verdict == "inconclusive" and words in notes(report)["uncheckable"]


def propagate(w, b, X, y):
    miss = X @ w + b - y
    cost, dw, db = (miss**2).sum() / 2, X.T @ miss, miss.sum()
    return dw, db, cost


def with_a_dict(w, b, X, y):
    dw, db, cost = propagate(w, b, X, y)
    grads = {"dw": dw, "db": db}
    return cost, grads


@pytest.mark.parametrize("step", [propagate, with_a_dict])
def test_the_wrapper_runs_as_it_is_shown(step):
    given = {"w": normal(3), "b": 0.0, "X": X, "y": Y[:, 0]}
    *lines, call = notes(mc.gradcheck_loss(step, *given.values()))["uncheckable"].splitlines()[1:]
    exec("\n".join(lines), scope := given | {"mc": mc, step.__name__: step})
    report = eval(call, scope)
    assert report.ok and len(report.results) == 2


def test_no_parameter_is_passed_over():
    def dead(line):
        loss, dW, db = squares(line.W, line.b, 0)
        line.W -= dW
        line.b -= db
        return loss

    assert [(f.name, f.cause) for f in mc.gradcheck_loss(dead, Line()).failures] == [("W", "zero")]
    report = mc.gradcheck_loss(lambda p: (p["a"] * p["b"], {"da": p["b"]}), {"a": 1.0, "b": 2.0})
    assert [(failure.name, failure.cause) for failure in report.failures] == [("p['b']", "missing")]


def test_clipping_that_is_idle_at_the_point_given_passes():
    report = mc.gradcheck_loss(lambda w: (np.sin(9 * w).sum(), np.clip(9 * np.cos(9 * w), -1, 1)), np.full(9, 0.17))
    assert report.ok and "clipped" in notes(report)


def test_a_loss_that_cannot_be_nudged_is_inconclusive():
    assert "rounded" in notes(mc.gradcheck_loss(lambda w: (round(w @ w, 4), 2 * w), normal(3)))["uncheckable"]
    assert "does not depend" in notes(mc.gradcheck_loss(lambda w: (X.sum(), 2 * w), normal(3)))["uncheckable"]


def test_steps_that_are_right_but_no_plain_descent_are_inconclusive():
    def signs(w):
        loss = (w**2).sum()
        w -= 0.1 * np.sign(w)
        return loss

    def late(w):
        w -= 0.1 * np.cos(w)
        return np.sin(w).sum()

    assert "Adam" in notes(mc.gradcheck_loss(signs, normal(5)))["uncheckable"]
    assert "before the update" in notes(mc.gradcheck_loss(late, normal(5)))["uncheckable"]


def test_a_guessed_convention_never_fails():
    def forward(W):
        return sigmoid(X @ W), X

    def backward(AL, info):
        return info.T @ (AL - (Y > 0))

    report = mc.gradcheck_functions(forward, backward, normal(3, 2))
    assert report.verdict == "inconclusive" and "mc.gradcheck_loss(step, [W])" in notes(report)["uncheckable"]


class LoRA(mc.Layer):
    def __init__(self):
        self.base, self.params = mc.Dense(3, 2, seed=0), {"A": normal(3, 1), "B": normal(1, 2)}

    def forward(self, x):
        y, cache = self.base.forward(x)
        return y + x @ self.params["A"] @ self.params["B"], (x, cache)

    def backward(self, dy, cache):
        (x, cache), A, B = cache, self.params["A"], self.params["B"]
        return self.base.backward(dy, cache)[0] + dy @ B.T @ A.T, {"A": x.T @ dy @ B.T, "B": A.T @ x.T @ dy}


def test_frozen_parameters_need_no_gradient():
    assert {failure.cause for failure in mc.gradcheck(LoRA(), X).failures} == {"missing"}
    assert mc.gradcheck(LoRA(), X, frozen=["base.*"])
    with pytest.raises(ValueError, match="bass"):
        mc.gradcheck(LoRA(), X, frozen=["bass.*"])


def test_a_cache_and_a_layer_may_hold_anything():
    torch = pytest.importorskip("torch")

    class Holder(mc.Layer):
        def __init__(self):
            self.xp, self.note = np, torch.ones(2, requires_grad=True) * 2

        def forward(self, x):
            return self.xp.sin(x), (x, self.note, math)

        def backward(self, dy, cache):
            return -dy * self.xp.cos(cache[0]), {}  # wrong

    assert at_the_mark(mc.gradcheck(Holder(), X)).cause == "sign"


@pytest.mark.parametrize(("owner", "name", "verdict"), [
    (review.Review, "matches", "fail"), (diagnosis, "factor_in_words", "inconclusive"),
])
def test_an_error_of_the_checkers_own_is_reported_as_that(monkeypatch, owner, name, verdict):
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    report = mc.gradcheck_functions(np.sin, lambda dy, x: 2 * dy * np.cos(x), X)
    assert report.verdict == verdict and "a bug in minicaps" in notes(report)["bug"]


def test_the_command_finds_a_step_and_its_arguments(tmp_path, capsys):
    (file := tmp_path / "cost.py").write_text(
        "import numpy as np\nw, X = np.ones(3), np.eye(3)\n"
        "def cost(w, X):\n    loss = ((X @ w) ** 2).sum()\n    dw = X.T @ X @ w\n    return loss, dw\n"
    )
    assert main(["gradcheck", str(file)]) == 1
    assert "cost.py, line 5" in capsys.readouterr().out
