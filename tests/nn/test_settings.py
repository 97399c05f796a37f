"""A setting that is changed after construction takes effect, or is refused."""

import inspect
import warnings

import numpy as np
import pytest

import minicaps as mc
from minicaps.checking.nested import flat
from minicaps.cli.built_in import built_in_cases
from minicaps.nn.layer import plain_of
from tests.helpers import close, images, rows, tiny_capsnet

SMALL = {"maps": 4, "kernel": 3, "primary_types": 2, "primary_kernel": 3}
MAKERS = {
    "capsnet": lambda **s: tiny_capsnet(classes=3, hidden_capsules=((4, 3),), **s),
    "dl4j": lambda **s: mc.DL4JCapsNet((8, 8, 1), 3, **SMALL, **s),
    "orthogonal": lambda **s: mc.OrthogonalCNN((8, 8, 1), 3, **{"opposed": False} | s),
    "two-directional": lambda **s: mc.TwoDirectionalCNN("small", 3, width=64, **s),
}


@pytest.mark.parametrize(("kind", "name", "value"), [
    ("capsnet", "iterations", 1), ("capsnet", "leaky", True), ("capsnet", "gradient", "stopped"),
    ("capsnet", "reconstruction_weight", 0.3), ("dl4j", "iterations", 1), ("orthogonal", "psi", 2.0),
    ("orthogonal", "eta", 0.5), ("orthogonal", "form", "cosine"), ("two-directional", "dropout", 0.1),
])
def test_a_models_setting_acts_as_if_it_had_been_built_so(kind, name, value, tmp_path):
    def result(model):
        losses, grads = model.loss_and_grads(*images())
        return flat([losses["total"], *grads.values()])

    model, built = MAKERS[kind](), MAKERS[kind](**{name: value})
    setattr(model, name, value)
    mc.save(model, tmp_path / "model")
    loaded, expected = mc.load(tmp_path / "model"), result(built)
    assert repr(model) == repr(loaded) == repr(built)
    close(result(model), expected, 0)
    close(result(loaded), expected, 0)
    assert not np.array_equal(result(MAKERS[kind]()), expected)


# Too wide a padding is refused at the next pass; a backbone reads pictures of any size.
HEEDED_OTHERWISE = [("average-pool1d", "padding"), ("two-directional-cnn", "input_shape")]


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, tuple | list):
        return (another(value[0]), *value[1:]) if value else ((2, 2),)
    return value + 1 if isinstance(value, int) else value / 2 + 0.01 if isinstance(value, float) else "other"


@pytest.mark.parametrize("case", built_in_cases())
def test_every_argument_of_every_layer_is_heeded_or_refused(case):
    kind = type(plain_of(built_in_cases()[case]()[0]))
    for name in inspect.signature(kind).parameters:
        layer = built_in_cases()[case]()[0]
        old = layer.settings().get(name, mc.ReLU())
        if isinstance(old, mc.Layer) or name == "method" or (case, name) in HEEDED_OTHERWISE:
            continue
        try:
            setattr(layer, name, another(old))
        except (AttributeError, ValueError, TypeError):
            assert layer.settings()[name] == old
            continue
        with warnings.catch_warnings(action="ignore"):
            built = kind(**layer.settings())
        for (_, ours), (_, theirs) in zip(layer.walk(), built.walk(), strict=True):
            assert repr(plain_of(ours)) == repr(theirs)


@pytest.mark.parametrize(("layer", "name", "value", "error", "message"), [
    (mc.Dense(2, 3), "outputs", 4, AttributeError, "fixed once it is built.*outputs=4"),
    (mc.Dense(2, 3), "W", np.ones((2, 3)), AttributeError, r"set params\['W'\]"),
    (mc.Dense(2, 3), "after", mc.ReLU(), AttributeError, "would not run"),
    (mc.Dropout(), "p", 1.5, ValueError, "below 1"),
    (tiny_capsnet(), "maps", 2, AttributeError, "replace a part"),
    (tiny_capsnet(), "iterations", 0, ValueError, "at least 1"),
    (tiny_capsnet(), "method", "quick", ValueError, "must be one of"),
    (tiny_capsnet(decoder=None), "reconstruction_weight", 1, AttributeError, "built without the part"),
    (tiny_capsnet(), "teacher", tiny_capsnet(), AttributeError, "would not run"),
    (tiny_capsnet(), "decoder", (1, 2, 3), AttributeError, "fixed once it is built"),
    (mc.Conv2D(1, 1, 3), "kernel", (3, 3, 3), AttributeError, "fixed once it is built"),
    (mc.TwoDirectionalCNN("small", width=1), "input_shape", (8, 8), ValueError, "must hold 3 sizes"),
    (type("Own", (mc.Conv2D,), {"__init__": lambda self: None})(), "method", "quick", ValueError, "must be one of"),
    (mc.Adam(), "lr", 0.1, AttributeError, r"set \.rate"),
    (mc.SGD(), "momentum", 1, ValueError, "below 1"),
])
def test_what_could_not_take_effect_is_refused(layer, name, value, error, message):
    with pytest.raises(error, match=message):
        setattr(layer, name, value)


@pytest.mark.parametrize(("action", "message"), [
    (lambda: setattr(mc.Dense(2, 3), "seed", 4), r"does not read \.seed"),
    (lambda: setattr(mc.Sequential(mc.Dropout()), "p", 0.1), r"Sequential does not read \.p"),
    (lambda: tiny_capsnet(decoder=None, reconstruction_weight=1), "reconstruction_weight=1.0 has no effect"),
    (lambda: mc.TwoDirectionalCNN("small", head="average", start="identity"), "no effect with head='average'"),
    (lambda: mc.OrthogonalCNN((4, 1), 2, branches=[mc.Flatten(), mc.Flatten()], pool=2), "pool=2 has no effect"),
    (lambda: setattr(mc.Dense(2, 3), "trainable", False), r"Dense does not read \.trainable"),
    (lambda: setattr(mc.Dropout(), "rate", 0.1), "Its settings are: p$"),
    (lambda: setattr(mc.Adam(), "momentum", 0.1), "Its settings are: rate, betas"),
    (lambda: mc.Adam(decoupled=True), "while weight_decay is 0"),
])
def test_a_pointless_setting_gets_a_warning(action, message):
    with pytest.warns(UserWarning, match=message):
        action()


@pytest.mark.filterwarnings("error")
def test_a_note_of_ones_own_and_an_unchanged_value_are_accepted():
    type("Own", (mc.ReLU,), {})().count = 3
    layer = mc.Conv2D(1, 2, 3)
    layer.note, layer.kernel, layer.stride = "first", 3, 2
    assert (layer.note, layer.stride, layer(np.ones((1, 7, 7, 1))).shape) == ("first", (2, 2), (1, 3, 3, 2))


def test_a_setting_that_a_new_part_lacks_is_refused():
    model = tiny_capsnet()
    model["routing"] = mc.Identity()
    with pytest.raises(AttributeError, match=r"'routing' \(Identity\) has no iterations"):
        model.iterations = 1


def test_a_table_model_hands_a_setting_to_its_model():
    model = mc.TableModel(4, mc.OrthogonalCNN((4, 1), 3, opposed=False))
    model.psi = 0
    losses = model.loss_and_grads(*rows())[0]
    assert losses["total"] == losses["J1"]
    assert losses["J2"] > 0
