import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close


def network(width=8):
    layers = (
        mc.Dense(4, width, seed=0),
        mc.BatchNorm(width),
        mc.ReLU(),
        mc.Dropout(0.1, seed=1),
        mc.Dense(width, 3, seed=2),
    )
    return mc.Model(mc.Sequential(*layers), mc.CrossEntropy())


@pytest.fixture
def data(rng):
    labels = np.arange(90) % 3
    return (3 * np.eye(4)[labels] + rng.standard_normal((90, 4)) / 2).astype(np.float32), labels


def test_it_learns_reports_and_shows_progress(data, capsys):
    model = network()
    history = mc.fit(model, *data, epochs=10, batch_size=16, optimizer=mc.Adam(0.02), validation=data)
    assert {len(values) for values in history.values()} == {10}
    assert history["validation_accuracy"][-1] == history["validation_f1"][-1] == 1
    assert {array.dtype for array in model.params.values()} == {np.dtype(np.float32)}
    out, err = capsys.readouterr()
    assert out == ""
    assert "60/60" in err


def test_the_mean_loss_weighs_an_uneven_last_batch(data):
    model = mc.Model(mc.Dense(4, 3), mc.CrossEntropy())
    history = mc.fit(model, *data, batch_size=64, optimizer=mc.SGD(0), progress=False)
    close(history["total"][0], model.loss_and_grads(*data)[0]["total"], 1e-5)
    close(mc.evaluate(model, *data, batch_size=64)["loss"], history["total"][0], 1e-5)


def test_macro_metrics():
    scores = mc.classification_metrics([0, 0, 0, 1, 2], [0, 0, 1, 1, 1])
    assert scores == pytest.approx({"accuracy": 0.6, "precision": 4 / 9, "recall": 5 / 9, "f1": (0.8 + 0.5) / 3})


def test_several_inputs(data):
    x, labels = data
    model = mc.Model(mc.Sequential(mc.Concatenate(), mc.Dense(4, 3, seed=0)), mc.CrossEntropy())
    mc.fit(model, (x[:, :1], x[:, 1:]), labels, epochs=40, optimizer=mc.Adam(0.1), progress=False)
    assert (model.predict((x[:, :1], x[:, 1:])) == labels).all()


@pytest.mark.parametrize(("spoil", "message"), [
    (lambda x, labels: x.__setitem__((77, 2), np.inf), r"sample 77: expected finite input, got inf at \(2,\)"),
    (lambda x, labels: labels.__setitem__(81, 3), "sample 81: expected a label from 0 to 2, got 3"),
])
def test_a_bad_sample_is_named_before_any_update(spoil, message, data):
    model = network()
    spoil(*data)
    with pytest.raises(ValueError, match=message):
        mc.fit(model, *data, batch_size=4, progress=False)
    close(model.params["0.W"], network().params["0.W"], 0)


@pytest.mark.parametrize("bad_step", [0, 25, 44])
def test_a_nan_stops_the_run_and_keeps_the_last_good_model(bad_step, data, device):
    model, rates = network().to(device), lambda step: np.inf if step == bad_step else 0.01
    with pytest.raises(mc.DivergedError, match="last good"):
        mc.fit(model, *data, batch_size=2, optimizer=mc.SGD(rates), progress=False)
    assert np.isfinite(mc.evaluate(model, *data)["loss"])
    assert np.array_equal(mc.to_host(model.params["0.W"]), network().params["0.W"]) == (bad_step == 0)


@pytest.mark.parametrize("stop_at", [1, 6, 8])
def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(stop_at, data, tmp_path):
    def run(stop_at, **options):
        def rate(step):
            if step == stop_at:
                raise KeyboardInterrupt
            return 0.1 / (1 + step)

        model = network()
        history = mc.fit(model, *data, epochs=2, batch_size=16, optimizer=mc.Adam(rate), progress=False, **options)
        return [*model.params.values(), *model.state.values(), history["total"]]

    options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        run(stop_at, **options)
    for resumed, unbroken in zip(run(None, **options), run(None), strict=True):
        close(resumed, unbroken, 0)


def test_resume_refuses_the_checkpoint_of_another_run(data, tmp_path):
    options = {"checkpoint": tmp_path / "checkpoint", "resume": True, "progress": False}
    mc.fit(network(), *data, batch_size=16, **options)
    with pytest.raises(ValueError, match="batch_size = 16, and this run has 32"):
        mc.fit(network(), *data, batch_size=32, **options)
