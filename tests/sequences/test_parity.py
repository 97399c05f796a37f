import numpy as np
import pytest

import minicaps as mc
from tests.oracle import F, assert_model_parity, assert_parity, torch
from tests.sequences.gpt2_oracle import gpt2, their_name

each_length = pytest.mark.parametrize("T", [1, 5])


def test_the_activations(rng):
    x = 3 * rng.normal(size=(2, 3, 4))
    assert_parity(mc.Tanh(), x, lambda x, _: x.tanh())
    assert_parity(mc.GELU(), x, lambda x, _: F.gelu(x, approximate="tanh"))


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (2, 5, 3, 4)])
def test_layer_norm(shape, rng):
    layer = mc.LayerNorm(4, epsilon=0.1)
    assert_parity(layer, rng.normal(size=shape), lambda x, p: F.layer_norm(x, (4,), p["gamma"], p["beta"], 0.1))


def test_dense_and_the_losses_on_each_step(rng):
    x, labels = rng.normal(size=(2, 3, 4)), rng.integers(4, size=(2, 3))
    flat = torch.tensor(labels).flatten()
    assert_parity(mc.Dense(4, 5), x, lambda x, p: F.linear(x, p["W"].T, p["b"]))
    assert_parity(mc.CrossEntropy(), x, lambda z, _: F.cross_entropy(z.flatten(0, 1), flat), labels)
    assert_parity(mc.NegativeLogLikelihood(), np.exp(x), lambda p, _: F.nll_loss(p.log().flatten(0, 1), flat), labels)


@each_length
@pytest.mark.parametrize("name", ["RNN", "LSTM"])
def test_the_recurrent_layers(name, T, rng):
    def reference(x, p):
        weights = {"weight_ih_l0": p["W"].T, "weight_hh_l0": p["U"].T, "bias_ih_l0": p["b"], "bias_hh_l0": 0 * p["b"]}
        return torch.func.functional_call(getattr(torch.nn, name)(3, 4, batch_first=True).double(), weights, x)[0]

    assert_parity(getattr(mc, name)(3, 4), rng.normal(size=(2, T, 3)), reference)


@each_length
@pytest.mark.parametrize("heads", [1, 3])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal, heads, T, rng):
    def reference(x, p):
        weights = {"in_proj_weight": p["qkv.W"].T, "in_proj_bias": p["qkv.b"]}
        weights |= {"out_proj.weight": p["mix.W"].T, "out_proj.bias": p["mix.b"]}
        hidden = torch.ones(T, T, dtype=bool).triu(1) if causal else None
        layer = torch.nn.MultiheadAttention(12, heads, batch_first=True).double()
        return torch.func.functional_call(layer, weights, (x, x, x), {"attn_mask": hidden})[0]

    assert_parity(mc.Attention(12, heads, causal), rng.normal(size=(2, T, 12)), reference)


@each_length
def test_the_transformer_with_its_tables(T, rng):
    def reference(tokens, labels, params):
        z = gpt2(tokens, {their_name(name): p for name, p in params.items()}, 2, 3)
        return {"total": F.cross_entropy(z.flatten(0, 1), labels.flatten())}

    assert_model_parity(mc.Transformer(7, 6, 8, 2, 3), *rng.integers(7, size=(2, 4, T)), reference)
