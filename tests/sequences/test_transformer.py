import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, randomized, same_arrays, train

CYCLES = (np.arange(10)[:, None] + np.arange(7)) % 5
X, LABELS = CYCLES[:, :-1], CYCLES[:, 1:]


def transformer():
    return mc.Transformer(5, 6, 8, 2, 1)


def recurrent(kind=mc.LSTM):
    layers = mc.Embedding(5, 4, seed=0), kind(4, 8, seed=1), mc.Dense(8, 5, seed=2)
    return mc.Model(mc.Sequential(*layers), mc.CrossEntropy())


def test_its_size_and_its_start(rng):
    model = mc.Transformer(65, 64, 128, 4, 4)
    assert sum(p.size for p in model.params.values()) == 809_856
    for name, deviation in ("embedding.W", 0.02), ("blocks.3.mlp.body.down.W", 0.02 / 8**0.5):
        assert model.params[name].std() == pytest.approx(deviation, rel=0.05)
    losses, _ = model.loss_and_grads(*rng.integers(65, size=(2, 4, 64)))
    assert losses["total"] == pytest.approx(np.log(65), abs=0.1)


@pytest.mark.parametrize("make", [transformer, recurrent, lambda: recurrent(mc.RNN)])
def test_fit_learns_the_next_token(make, device):
    model = make().to(device)
    history = train(model, X, LABELS, epochs=25, batch_size=10, optimizer=mc.Adam(0.05), validation=(X, LABELS))
    assert history["validation_accuracy"][-1] == 1
    close(model.predict(X), LABELS, 0)


@pytest.mark.parametrize("per_class", [False, True])
def test_loss_and_accuracy_are_per_token(per_class, rng):
    model, (x, labels) = randomized(transformer(), rng), rng.integers(5, size=(2, 7, 6))
    figures, p = mc.evaluate(model, x, labels, batch_size=3, per_class=per_class), mc.Softmax()(model(x))
    assert 0 < figures["accuracy"] == pytest.approx((p.argmax(axis=2) == labels).mean())
    assert figures["loss"] == pytest.approx(-np.log(np.take_along_axis(p, labels[..., None], 2)).mean())
    assert model.predict_scores(x).shape == (7, 6, 5)


def test_one_label_for_a_sequence():
    layers = mc.Embedding(5, 4, seed=0), mc.LSTM(4, 8, seed=1), mc.GlobalAveragePool(), mc.Dense(8, 5, seed=2)
    model = mc.Model(mc.Sequential(*layers), mc.CrossEntropy())
    train(model, X, X[:, 0], epochs=20, optimizer=mc.Adam(0.05))
    assert mc.evaluate(model, X, X[:, 0])["accuracy"] == 1


def test_it_comes_back_tied_and_resumes(tmp_path):
    straight, resumed = transformer(), transformer()
    train(straight, X, LABELS, epochs=2)
    for epochs in (1, 2):
        train(resumed, X, LABELS, epochs=epochs, checkpoint=tmp_path / "checkpoint", resume=True)
    mc.save(resumed, tmp_path / "model")
    loaded = mc.load(tmp_path / "model")
    same_arrays(loaded, straight)
    assert np.shares_memory(loaded["output"].params["W"], loaded["embedding"].params["W"])
    close(loaded.generate([1], 9, seed=0), straight.generate([1], 9, seed=0), 0)


def test_generate_at_zero_takes_the_likeliest_after_the_last_tokens(device, rng):
    model = randomized(transformer(), rng).to(device)
    tokens = model.generate([3, 1], 8, temperature=0)
    assert tokens[:2].tolist() == [3, 1]
    assert tokens[2:].tolist() == [model.predict(tokens[None, max(t - 6, 0):t])[0, -1] for t in range(2, 10)]


def test_generate_draws_from_the_tempered_softmax():
    model, p = transformer(), np.array([1, 4, 9, 36, 0.01])
    model["norm"].params["gamma"][...], model["norm"].params["beta"][0] = 0, 1
    model["embedding"].params["W"][:, 0] = np.log(p)  # every step's logits
    drawn = model.generate([0], 400, temperature=2, seed=0)[1:]
    close(np.bincount(drawn, minlength=5) / 400, p**0.5 / (p**0.5).sum(), 0.06)
    assert (model.generate([0], 20, temperature=2, seed=1)[1:] != drawn[:20]).any()


@pytest.mark.parametrize(("misuse", "message"), [
    (lambda model: train(model, np.where(np.arange(10)[:, None] == 7, 5, X), LABELS), "sample 7, step 0: .* token"),
    (lambda model: model.predict(X - 1), "sample 0, step 0: .* token"),
    (lambda model: train(model, X, LABELS + 1), "sample 0, step 3: .* got 5"),
    (lambda model: train(model, X, LABELS[:, 0]), "labels"),
    (lambda model: train(model, X, LABELS[:, 1:]), "labels"),
    (lambda model: train(model, X * 1.0, LABELS), "whole numbers"),
    (lambda model: model.predict(CYCLES), "at most length=6 steps, got 7"),
    (lambda model: model.generate([], 3), "at least one token"),
    (lambda model: model.generate([9], 3), "got 9"),
    (lambda model: model.generate([1], 3, temperature=-1), "temperature"),
])
def test_a_misuse_is_named_and_changes_nothing(misuse, message, device):
    model = transformer().to(device)
    with pytest.raises(ValueError, match=message):
        misuse(model)
    same_arrays(model, transformer())


@pytest.mark.parametrize(("other", "named"), [
    (lambda: mc.Attention(4, 1, causal=True), "heads = 1 and the file heads = 2"),
    (lambda: mc.Attention(4, 2), "causal = False and the file causal = True"),
])
def test_a_file_does_not_fill_attention_of_another_kind(other, named, tmp_path):
    mc.save(mc.Sequential(mc.Attention(4, 2, causal=True)), path := tmp_path / "attention.safetensors")
    with pytest.raises(ValueError, match=named):
        mc.load(path, into=mc.Sequential(other()))


def test_a_run_is_not_resumed_with_other_heads(tmp_path):
    options = {"checkpoint": tmp_path / "run.safetensors", "progress": False}
    mc.fit(transformer(), X, LABELS, epochs=1, **options)
    with pytest.raises(ValueError, match="heads"):
        mc.fit(mc.Transformer(5, 6, 8, 4, 1), X, LABELS, epochs=2, resume=True, **options)


@pytest.mark.parametrize(("labels", "told"), [
    (LABELS[..., None], r"\(1, 6\).*got \(1, 6, 1\)"), (LABELS[:, :5], r"\(1, 6\).*got \(1, 5\)"),
    (LABELS[:, 0], r"\(3, 6\).*got \(3,\).*GlobalAveragePool"),
])
def test_labels_of_another_shape_are_named_before_any_update(labels, told):
    model = transformer()
    with pytest.raises(ValueError, match=told):
        mc.fit(model, X, LABELS, epochs=1, validation=(X, labels), progress=False)
    same_arrays(model, transformer())


@pytest.mark.parametrize(("call", "told"), [
    (lambda model: model.predict(X[0]), r"tokens\[None\]"), (lambda model: model.predict(X[:, :0]), "one step"),
    (lambda model: model.predict(X / 5), "a number first"), (lambda model: model.generate("the", 1), "a number first"),
    (lambda model: model.predict([[1, 2], [1]]), r"samples differ in shape, as \(2,\) and \(1,\)"),
    (lambda model: mc.fit(model, [[1, 2], [1]], [[2, 3], [2]], epochs=1), "labels differ in shape"),
])
def test_what_is_no_batch_of_tokens_is_named(call, told):
    with pytest.raises(ValueError, match=told):
        call(transformer())


def test_generate_repeats_itself_only_with_a_seed():
    model = mc.Transformer(30, 8, 8, 2, 1)
    assert [len({tuple(model.generate([1], 20, **seed)) for _ in range(3)}) for seed in ({}, {"seed": 0})] == [3, 1]


@pytest.mark.parametrize("is_part_fast", [False, True])
def test_generate_runs_each_token_once_and_gives_the_tokens_of_whole_runs(is_part_fast, monkeypatch):
    model, lengths, forward = mc.Transformer(11, 12, 8, 2, 2).astype(np.float64), [], mc.GELU.forward
    for array in model.params.values():
        array += np.random.default_rng(array.size).normal(size=array.shape)
    model["blocks"][1] = model["blocks"][0]  # one layer in two places has two pasts
    model["blocks"] = mc.accelerated(model["blocks"]) if is_part_fast else model["blocks"]
    with monkeypatch.context() as patch:
        patch.setattr(mc.GELU, "forward", lambda self, x: lengths.append(x.shape[1]) or forward(self, x))
        kept = model.generate([3, 1, 4], 12, temperature=5, seed=0)
    whole_runs = [] if is_part_fast else [12, 12]  # past `length`, a fast part runs its own GELU
    assert lengths[::2] == [3, *[1] * 9, *whole_runs] and len(set(kept)) > 4
    model["norm"].forward = model["norm"].forward  # a pass of the user's may look anywhere
    close(model.generate([3, 1, 4], 12, temperature=5, seed=0), kept, 0)


def test_generate_keeps_nothing_where_a_token_sees_later_ones():
    model = mc.Transformer(11, 12, 8, 2, 2).astype(np.float64)
    for array in model.params.values():
        array += np.random.default_rng(array.size).normal(size=array.shape)
    model["blocks"][0]["attend"]["body"]["attention"].causal = False
    tokens = model.generate([3], 11, temperature=0)
    assert [model.predict(tokens[None, :n])[0, -1] for n in range(1, 12)] == tokens[1:].tolist()
