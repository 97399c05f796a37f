"""Bias and GELU fused, in the tanh approximation."""

import math

import torch

K = math.sqrt(2 / math.pi)


class BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, bias):
        ctx.save_for_backward(input, bias)
        x = input + bias
        return 0.5 * x * (1 + torch.tanh(K * (x + 0.044715 * x**3)))

    @staticmethod
    def backward(ctx, grad_output):
        input, bias = ctx.saved_tensors
        x = input + bias
        t = torch.tanh(K * (x + 0.044715 * x**3))
        inner_slope = K * (1 + 3 * 0.044715 * x**2)
        slope = 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope
        grad_input = grad_output * slope
        grad_bias = grad_input.sum(dim=0)
        return grad_input, grad_bias


rng = torch.Generator().manual_seed(17)
CHECK = (BiasGelu, tuple(torch.randn(s, generator=rng, dtype=torch.float64, requires_grad=True) for s in [(3, 5), [5]]))
SLIPS = [
    ("3 * 0.044715 * x**2", "3 * 0.044715 * x**3"),
    ("(1 - t * t)", "(1 - t)"),
    ("grad_input.sum(dim=0)", "grad_input.mean(dim=0)"),
]
