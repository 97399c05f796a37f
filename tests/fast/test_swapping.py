"""`accelerated` swaps by exact type, and the code that is read is the code that runs."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minicaps as mc
from minicaps.checking.copies import profiling
from minicaps.cli.built_in import built_in_cases
from minicaps.fast.base import Fast
from minicaps.fast.table import FAST
from minicaps.nn.layer import plain_of
from tests.corpus.planted_mistakes import MISTAKES, Mistake, cases, planted
from tests.helpers import close, dense_model, each, images, rows, same_arrays, tiny_capsnet, train, write_idx_folder

pytestmark = pytest.mark.usefixtures("untold")

MAKERS = {
    "capsnet": lambda **s: tiny_capsnet(classes=3, **s),
    "dl4j": lambda **s: mc.DL4JCapsNet((8, 8, 1), 3, maps=4, kernel=3, primary_types=2, primary_kernel=3, **s),
    "orthogonal": lambda **s: mc.OrthogonalCNN((8, 8, 1), 3, **s),
    "two-directional": lambda **s: mc.TwoDirectionalCNN("small", 3, width=64, **s),
    "own": lambda **s: mc.Model(mc.Sequential(
        mc.Residual(mc.Conv2D(1, 1, 3, padding=1, seed=0)), mc.Conv2D(1, 4, 3, seed=0), mc.Reshape((-1, 4)),
        mc.Conv1D(4, 6, 3, groups=2, seed=0), mc.GlobalAveragePool(), mc.Dense(6, 3, seed=0),
    ), mc.CrossEntropy(), **s),
}


def runs_a_fast_pass(run):
    seen = set()
    with profiling(lambda frame, *_: seen.add(frame.f_code.co_name)):
        run()
    return "fast_forward" in seen


def swapped(model):
    return [path for path, part in mc.accelerated(model).walk() if isinstance(part, Fast)]


@pytest.mark.parametrize("kind", MAKERS)
def test_fit_is_fast_unless_told_otherwise_and_says_which(kind, capsys):
    fast, plain, later = (MAKERS[kind](method=method).astype(np.float64) for method in ("fast", "plain", "auto"))
    later.method = "plain"
    for model, line in (fast, "accelerated (fast passes): "), (plain, "plain passes: "), (later, "plain passes: "):
        ran_fast = runs_a_fast_pass(lambda m=model: train(m, *images(), validation=images(), progress=True))
        assert (ran_fast, line in capsys.readouterr().err) == (model is fast, True)
    same_arrays(fast, plain, 1e-6)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_models_own_methods_and_the_checker_run_the_plain_code(kind):
    model, (x, labels) = MAKERS[kind](method="fast"), images(2)
    for run in model.loss_and_grads, lambda x, _: model.predict(x), lambda *data: mc.trace(model, *data):
        assert not runs_a_fast_pass(lambda run=run: run(x, labels))
    assert not runs_a_fast_pass(lambda: mc.gradcheck(mc.Conv2D(1, 1, 2, method="fast"), x[:, :3, :3]))


@pytest.mark.parametrize("method", ["capsnet", "two-directional", "orthogonal"])
def test_the_commands_are_fast_unless_told_otherwise(method, cli, tmp_path):
    data = "--data", write_idx_folder(tmp_path / "data", side=12)
    assert not runs_a_fast_pass(lambda: cli("train", method, *data, "--steps=1", "--plain", "--out=plain"))
    assert "accelerated" in cli("train", method, *data, "--steps=1")[2]
    assert "accelerated" in cli("evaluate", "run", *data)[2]
    assert not runs_a_fast_pass(lambda: cli("evaluate", "run", *data, "--plain"))


def test_the_plain_option_reaches_a_tables_model(cli):
    assert not runs_a_fast_pass(lambda: cli("train", "capsnet", "--data=wine", "--steps=1", "--plain"))


def test_only_exact_types_are_swapped_and_entered():
    own = type("Own", (mc.Sequential,), {})(mc.Dense(5, 5))
    assigned, told = mc.Dense(5, 5), mc.Conv1D(1, 1, 1, method="plain")
    assigned.backward = lambda dy, cache: mc.Dense.backward(assigned, -dy, cache)
    model = dense_model(own, assigned, type("Heir", (mc.ReLU,), {})(), told, mc.ReLU())
    assert swapped(model) == ["", "0", "5", "6"]
    assert mc.accelerated(own) is own
    assert isinstance(fast := mc.accelerated(model), mc.Model) and mc.accelerated(fast) is fast


def test_a_change_to_either_reaches_both(tmp_path):
    model, (x, labels) = tiny_capsnet(classes=3, method="fast"), images()
    fast = mc.accelerated(model)
    for change in (
        lambda: model.astype(np.float64), lambda: setattr(model, "iterations", 1), fast.eval, model.train,
        lambda: setattr(fast["routing"], "leaky", True), lambda: model.__setitem__("activation", mc.Tanh()),
        lambda: fast["decoder"].__setitem__(2, mc.GELU()), lambda: mc.SGD(1).step(fast.params, model.params),
        lambda: setattr(fast, "params", tiny_capsnet(classes=3, seed=1).params),
    ):
        before = fast.loss_and_grads(x, labels)[0]["total"]
        change()
        (losses, grads), (expected, plain) = (each.loss_and_grads(x, labels) for each in (fast, model))
        assert (losses["total"] != before, losses["total"]) == (True, pytest.approx(expected["total"], rel=1e-12))
        close(grads["conv.W"], plain["conv.W"], 1e-12)
    assert isinstance(fast["activation"], Fast) and type(model["decoder.2"]) is mc.GELU
    model.method = "plain"
    assert not runs_a_fast_pass(lambda: (fast.predict(x), fast.loss_and_grads(x, labels), fast.forward(x)))


def test_it_is_saved_as_the_plain_model_and_copied_as_itself(tmp_path):
    model = dense_model(mc.accelerated(mc.Sequential(mc.Dense(5, 5))))
    mc.save(fast := mc.accelerated(model), tmp_path / "model")
    same_arrays(loaded := mc.load(tmp_path / "model"), model)
    assert (type(loaded), type(loaded["1.0"])) == (mc.Model, mc.Dense)
    for twin in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert isinstance(twin, Fast) and twin.params["0.W"] is not model.params["0.W"]
        same_arrays(twin, model)


def test_a_subclass_may_be_given_fast_parts():
    plain, mixed = (type("Own", (mc.CapsNet,), {})(**tiny_capsnet(classes=3).settings()) for _ in range(2))
    for name, part in list(mixed.children.items()):
        mixed[name] = mc.accelerated(part)
    assert [runs_a_fast_pass(lambda m=m: train(m, *images())) for m in (plain, mixed)] == [False, True]
    same_arrays(plain, mixed, 1e-5)


def test_a_fast_pass_leaves_its_arguments_and_its_cache_alone(rng):
    fast, x = mc.accelerated(mc.Sequential(mc.Dense(3, 3), mc.ReLU(), mc.Dense(3, 3))), rng.normal(size=(4, 3))
    fast(np.tile(x, (10**5, 1)))
    assert (fast[1](before := x.copy()).min(), np.array_equal(before, x)) == (0, True)
    y, cache = fast.forward(x)
    close(fast.backward(y, cache)[0], fast.backward(y, cache)[0], 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", built_in_cases())
def test_no_unedited_layer_is_taken_for_an_edited_one(name):
    model = plain_of(built_in_cases()[name]()[0])
    assert swapped(model) == [path for path, part in model.walk() if type(part) in FAST]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layer", [
    mc.RoutedCapsules((2, 2), (2, 2), 40), mc.RoutedCapsules((2, 2), (2, 2), 9, leaky=True, bias=True),
    mc.Conv2D(3, 3, 11, 4), mc.Conv2D(64, 64, 3, padding=1, groups=64), mc.Conv2D(1, 1, (1, 15), (3, 1), "same", 3),
    mc.Conv2D(1, 1, 1, padding=4), mc.Conv1D(1, 1, 2, dilation=512), mc.MaxPool2D(2, 5, round_up=True),
    mc.PrimaryCapsules(1, activation="relu", padding="same"), mc.BatchNorm(1, momentum=1, epsilon=0), mc.Dropout(0),
    mc.LayerNorm(1, epsilon=1), mc.Attention(7, 7), mc.Sequential(),
], ids=repr)
def test_nor_is_one_with_unusual_settings(layer):
    assert isinstance(mc.accelerated(layer), Fast)


@pytest.mark.parametrize("name", ["capsnet", "transformer", "orthogonal-cnn", "stopped-routing", "residual"])
def test_the_checker_takes_the_fast_passes_when_given_them(name):
    layer, *data = built_in_cases()[name]()
    for _, part in layer.walk():
        vars(part).update({"method": "fast"} if isinstance(part, mc.RoutedCapsules) else {})
    assert runs_a_fast_pass(lambda: mc.trace(mc.accelerated(layer), *data))
    mc.assert_gradients(mc.accelerated(layer), *data)


def test_the_checker_sees_a_fast_pass_that_is_wrong_beyond_the_tiny_example(monkeypatch, rng):
    monkeypatch.setattr("minicaps.fast.dense.channel_sums", lambda dy: dy.reshape(-1, dy.shape[-1])[:9].sum(axis=0))
    report = mc.gradcheck(mc.accelerated(mc.Sequential(mc.Dense(3, 2))), rng.normal(size=(10, 3)))
    assert [(failure.layer, failure.name) for failure in report.failures] == [("0", "b")]


def edit(case, function, right, wrong):
    return Mistake(case, function, right, wrong, None)


EDITS = [  # these change little on usual values, or are in code that a fast container replaces
    edit("dense", mc.Dense.backward, "x.T @ dy", "(x.T @ dy).clip(-50, 50)"),
    edit("dense", mc.Dense.backward, "x.T @ dy", 'x.T @ dy + 1e-6 * self.params["W"]'),
    edit("relu", mc.ReLU.forward, "maximum(x, 0)", "clip(x, 0, 6)"),
    edit("relu", mc.ReLU.backward, "cache.y > 0", "cache.y >= 0"),
    edit("batch-norm", mc.BatchNorm._measure, " * (N / (N - 1))", ""),
    edit("batch-norm", mc.BatchNorm.backward, "if of_batch", "if True"),
    edit("sigmoid", mc.Sigmoid.backward, "dy *", "(dy - dy.mean(axis=0)) *"),
    edit("dense", mc.Dense.backward, "x.T @ dy", "x.T @ dy * (self.inputs != 5)"),
    edit("sequential", mc.Sequential.backward, "return dy,", "return 2 * dy,"),
    edit("parallel", mc.Parallel.backward, "_total(dxs)", "dxs[0] + dxs[1]"),
    edit("causal-attention", mc.Softmax.backward, "y * (dy", "(dy"),
    edit("layer-norm", mc.LayerNorm.backward, " - through_mu", ""),
    edit("gelu", mc.GELU.backward, "3 * ", ""),
    edit("primary-capsules", mc.Squash.backward, " + dn", " - dn"),
]
EDITS_OF_LOOPS = [  # a fast container runs these itself
    edit("sequential", mc.Sequential.backward, "prefixed(name, own)", "prefixed(name, {k: -own[k] for k in own})"),
    edit("model", mc.Sequential.backward, "layer.backward(dy", "layer.backward(2 * dy"),
    edit("model", mc.Sequential.backward, "(name, own)", "(name, {k: own[k].clip(-1, 0.1) for k in own})"),
    edit("model", mc.Sequential.backward, "layer.backward(dy", "layer.backward(dy * (name != '2')"),
]


def test_an_edited_loop_runs_in_predictions_too(each_way, rng):
    model, x = mc.Model(mc.Sequential(*(mc.Dense(4, 4) for _ in range(3))), mc.SquaredError()), rng.normal(size=(13, 4))
    with planted(edit("", mc.Sequential.forward, "layer.forward(x)", "layer.forward(x + (name == '2'))")):
        close(mc.accelerated(model).predict(x), edited := model.predict(x), 1e-5)
    assert not np.allclose(edited, model.predict(x))


@pytest.mark.filterwarnings("ignore")
def test_an_edit_that_shows_only_on_long_sequences_is_found():
    window = "(xp.tri(T) > xp.tri(T, k=-16))"
    with planted(edit("", mc.Attention.forward, "xp.tri(T, N, N - T, dtype=bool)", window)):
        assert not isinstance(mc.accelerated(mc.Attention(8, 2, causal=True)), Fast)


@pytest.mark.parametrize("mistake", EDITS, ids=str)
def test_an_edited_pass_is_not_swapped_and_one_line_says_so(mistake):
    layer = built_in_cases()[mistake.case]()[0]
    with planted(mistake), pytest.warns(UserWarning, match=f"^{type(layer).__name__} has been edited") as said:
        assert mc.accelerated(layer) is mc.accelerated(layer) is layer
    assert "\n" not in str(said[0].message)
    assert isinstance(mc.accelerated(layer), Fast)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mistake", [*MISTAKES, *EDITS, *EDITS_OF_LOOPS], ids=str)
def test_with_any_edit_the_accelerated_gradients_are_the_edited_ones(mistake, each_way):
    def gradients(prepared):
        model, x, target = in_a_model(*cases(0)[mistake.case]())
        for _, part in model.astype(np.float64).walk():
            vars(part).update({"method": "fast"} if hasattr(part, "method") else {})
        x = each(lambda a: a.astype(float) if a.dtype.kind == "f" else a, x)
        try:
            return prepared(model).loss_and_grads(x, target)[1]
        except (ValueError, KeyError, TypeError) as error:
            return {type(error).__name__: 0}

    with planted(mistake):
        plain, fast = gradients(lambda model: model), gradients(mc.accelerated)
    assert plain.keys() == fast.keys()
    for name in plain:
        np.testing.assert_allclose(fast[name], plain[name], rtol=1e-7, atol=1e-12)


def in_a_model(layer, x, target=None):
    layer, is_tuple = plain_of(layer), isinstance(x, tuple)
    if isinstance(layer, mc.Model):
        return layer, x, target
    first = mc.Identity() if is_tuple or layer.reads_indices else Scale()
    if isinstance(layer, mc.Loss):
        return mc.Model(first, layer), x, target
    return mc.Model(mc.Sequential(first, layer, Total()), mc.SquaredError()), x, np.ones(len(x[0] if is_tuple else x))


class Scale(mc.Layer):
    """Its gradient shows the dx of the layer after it."""

    per_sample = True

    def __init__(self):
        self.params = {"a": np.ones(1)}

    def forward(self, x):
        return self.params["a"] * x, x

    def backward(self, dy, x):
        return dy, {"a": (dy * np.cos(x)).sum()[None]}


class Total(mc.Layer):
    """Any output, as one number a sample."""

    per_sample = True

    def forward(self, y):
        ys = y if isinstance(y, tuple) else (y,)
        return sum(np.sin(part).reshape(len(part), -1).sum(axis=1) for part in ys), y

    def backward(self, dz, y):
        dys = [(np.cos(part).T * dz).T for part in (y if isinstance(y, tuple) else (y,))]
        return tuple(dys) if isinstance(y, tuple) else dys[0], {}


SABOTAGE = """
import numpy as np, minicaps as mc
x, labels = np.random.default_rng(0).random((32, 12, 12, 1)), np.arange(32) % 3
models = [mc.CapsNet.for_images((12, 12, 1), 3, decoder=None, method=m).astype(float) for m in ("auto", "plain")]
for model in models:
    mc.fit(model, x, labels, epochs=2, optimizer=mc.SGD(0.1), progress=False)
print(max(abs(w - models[1].params[name]).max() for name, w in models[0].params.items()) < 1e-12)
print(mc.gradcheck(models[0]["routing"], np.random.default_rng(0).random((4, 288, 8)) / 4).verdict)
"""


def test_an_edit_to_the_source_file_is_what_fit_learns_by_and_what_the_checker_sees(tmp_path):
    copied = Path(shutil.copytree(Path(mc.__file__).parent, tmp_path / "minicaps"), "capsules/routing.py")
    source = copied.read_text("utf-8")
    copied.write_text(source.replace("du_hat, u), dbias", "-du_hat, u), dbias"), "utf-8")
    result = subprocess.run([sys.executable, "-c", SABOTAGE], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["True", "fail"], result.stderr
    assert result.stderr.count("\n") == result.stderr.count("RoutedCapsules has been edited") == 1


@pytest.mark.parametrize("rule", [None, "w -= h / abs(h).max()"])
def test_an_update_in_blocks_equals_the_plain_one_even_if_that_is_edited(rule, rng):
    layers = [mc.Dense(1500, 1000, seed=0) for _ in range(2)]
    grads = {name: rng.standard_normal(p.shape, np.float32) for name, p in layers[0].params.items()}
    with planted(edit("", mc.SGD._update, "w -= h", rule or "w -= h")):
        mc.accelerated(optimizer := mc.SGD(0.1)).step(layers[0].params, grads)
        mc.SGD(0.1).step(layers[1].params, grads)
    same_arrays(*layers)
    assert optimizer.steps == copy.deepcopy(mc.accelerated(optimizer)).steps == 1


def test_no_forward_of_a_users_is_called_but_for_its_batches(in_small_pieces):
    class Counted(mc.Layer):
        per_sample, samples = True, []

        def forward(self, x):
            self.samples.append(len(x))
            return x, None

        def backward(self, dy, cache):
            return dy, {}

    model, (x, labels) = dense_model(Counted()), rows()
    train(model, (9 * x).astype(int), labels, epochs=2, validation=(x, labels))
    mc.evaluate(model, x, labels), model.predict(x), mc.accelerated(model).predict(x)
    assert sum(Counted.samples) == 7 * len(x)
