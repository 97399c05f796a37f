"""A linear layer whose weight is a length times a direction."""

import torch


class WeightNormLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, v, g):
        norm = v.norm(dim=1, keepdim=True)
        weight = g.unsqueeze(1) * v / norm
        ctx.save_for_backward(x, v, g, norm, weight)
        return x.mm(weight.t())

    @staticmethod
    def backward(ctx, grad_out):
        x, v, g, norm, weight = ctx.saved_tensors
        grad_x = grad_v = grad_g = None
        if ctx.needs_input_grad[0]:
            grad_x = grad_out.mm(weight)
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            grad_weight = grad_out.t().mm(x)
            direction = v / norm
            grad_g = (grad_weight * direction).sum(1)
            tangent = grad_weight - grad_g.unsqueeze(1) * direction
            grad_v = g.unsqueeze(1) / norm * tangent
        return grad_x, grad_v, grad_g


rng = torch.Generator().manual_seed(27)
tensors = tuple(torch.randn(s, generator=rng, dtype=torch.float64, requires_grad=True) for s in [(3, 4), (4, 4), [4]])
CHECK = (WeightNormLinear, tensors)
SLIPS = [
    ("grad_out.mm(weight)", "grad_out.mm(weight.t())"),
    ("grad_g.unsqueeze(1) * direction", "grad_g * direction"),
    ("direction = v / norm", "direction = v / v.norm()"),
]
