"""The checker on subclasses of `torch.autograd.Function`."""

import subprocess
import sys

import pytest

import minicaps as mc

torch = pytest.importorskip("torch")


def tensor(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (torch.autograd.Function,), methods)


def scaled(ctx, a, b, k):
    ctx.save_for_backward(a, b)
    ctx.k = k
    return k * torch.tanh(a @ b)


def scaled_backward(ctx, dy):
    a, b = ctx.saved_tensors
    dz = ctx.k * dy * (1 - torch.tanh(a @ b) ** 2)
    return dz @ b.T if ctx.needs_input_grad[0] else None, a.T @ dz, None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_right_function_and_its_apply_pass(dtype):
    right, a, b = function(scaled, scaled_backward), tensor(3, 4, dtype=dtype), tensor(4, 2, dtype=dtype)
    assert [r.name for r in mc.assert_gradients(right, (a, b, 0.5)).results] == ["a", "b"]
    report = mc.gradcheck(right.apply, (a.detach(), b, 2))
    assert report.ok and [note.topic for note in report.notes] == ["unchecked"]
    assert b.grad is None and b.dtype == dtype


def test_a_wrong_one_gets_its_cause_and_lines():
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        dz = ctx.k * dy * (torch.tanh(a @ b) ** 2 - 1)
        return dz @ b.T, a.T @ dz, None

    failures = mc.gradcheck(function(scaled, backward), (tensor(3, 4), tensor(4, 2), 0.5)).failures
    lines = backward.__code__.co_firstlineno + 2, scaled.__code__.co_firstlineno + 3
    assert [(f.cause, f.backward_line, f.forward_line) for f in failures] == [("sign", *lines)] * 2


@pytest.mark.parametrize(("k", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_one_that_runs_only_in_float32(k, verdict):
    M = tensor(4, 5).detach()

    def forward(ctx, x):
        ctx.z = x @ M
        return ctx.z.sin()

    mine = function(forward, lambda ctx, dy: k * (dy * ctx.z.cos()) @ M.T)
    assert mc.gradcheck(mine, tensor(3, 4)).verdict == verdict


@pytest.mark.parametrize(("backward", "causes"), [
    (lambda ctx, dy: (dy, dy), []),  # PyTorch sums over what was broadcast
    (lambda ctx, dy: (dy, None), ["missing"]),
    (lambda ctx, dy: dy, ["shape"]),
])
def test_what_backward_may_return(backward, causes):
    report = mc.gradcheck(function(lambda ctx, x, b: x + b, backward), (tensor(3, 4), tensor(4)))
    assert [failure.cause for failure in report.failures] == causes


def test_setup_context_random_numbers_and_an_output_with_no_gradient():
    class Dropout(torch.autograd.Function):
        @staticmethod
        def forward(x):
            kept = (torch.rand_like(x) > 0.5).to(x.dtype)
            return x * kept, kept

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_non_differentiable(output[1])
            ctx.save_for_backward(output[1])

        @staticmethod
        def backward(ctx, dy, _):
            return dy * ctx.saved_tensors[0]

    state = torch.get_rng_state()
    mc.assert_gradients(Dropout, tensor(3, 4))
    assert torch.equal(state, torch.get_rng_state())


def test_other_checks_do_not_import_it():
    code = "import sys, minicaps as mc; mc.gradcheck_functions(lambda x: x, lambda d, x: -d, [1.0, 2.0]); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
