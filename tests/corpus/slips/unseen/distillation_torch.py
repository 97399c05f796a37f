"""The KL divergence from a teacher's softened distribution to a student's. Both get a gradient."""

import torch

T = 2.0


class SoftKL(torch.autograd.Function):
    @staticmethod
    def forward(ctx, student, teacher):
        log_q = torch.log_softmax(student / T, dim=1)
        log_p = torch.log_softmax(teacher / T, dim=1)
        kl = (log_p.exp() * (log_p - log_q)).sum(dim=1, keepdim=True)
        ctx.save_for_backward(log_p, log_q, kl)
        return T * T * kl.mean()

    @staticmethod
    def backward(ctx, grad):
        log_p, log_q, kl = ctx.saved_tensors
        p = log_p.exp()
        q = log_q.exp()
        factor = grad * T / p.size(0)
        grad_student = factor * (q - p)
        grad_teacher = p * (log_p - log_q - kl)
        grad_teacher.mul_(factor)
        return grad_student, grad_teacher


rng = torch.Generator().manual_seed(22)
CHECK = (SoftKL, tuple(torch.randn(3, 5, generator=rng, dtype=torch.float64, requires_grad=True) for _ in range(2)))
SLIPS = [
    ("p.size(0)", "p.numel()"),
    ("grad_teacher.mul_(factor)", "grad_teacher.mul(factor)"),
    ("log_p - log_q - kl", "log_p - log_q + 1"),
]
