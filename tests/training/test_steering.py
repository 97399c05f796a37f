"""Freezing, watching and stopping a run."""

import warnings

import numpy as np
import pandas as pd
import pytest

import minicaps as mc
from tests.helpers import close, dense_model, images, rows, same_arrays, tiny_capsnet, train, write_pictures


def with_backbone():
    backbone = mc.Sequential(mc.Dense(4, 5, seed=0), mc.BatchNorm(5))
    head = mc.Sequential(mc.BatchNorm(5), mc.Dense(5, 3, seed=1))
    return mc.Model(mc.Sequential(backbone=backbone, head=head), mc.CrossEntropy())


@pytest.mark.filterwarnings("error")
def test_a_frozen_backbone_does_not_change_and_the_head_does():
    model = with_backbone()
    train(model, *rows(), epochs=2, optimizer=mc.Adam(frozen=["backbone.*"], weight_decay=0.1), validation=rows())
    same_arrays(model["backbone"], with_backbone()["backbone"])
    assert model.state["head.0.mean"].any()
    assert all(part.training for _, part in model.walk())


@pytest.mark.parametrize("options", [{"frozen": ["backbone.1.gamma"]}, {"multipliers": {"backbone.*": 0}}])
def test_statistics_move_unless_the_whole_layer_is_frozen(options):
    model = with_backbone()
    train(model, *rows(), optimizer=mc.Adam(**options))
    assert model.state["backbone.1.mean"].any()


@pytest.mark.filterwarnings("error")
def test_eval_holds_a_frozen_part_wholly_and_is_no_matter_on_the_whole():
    model = mc.Model(mc.Sequential(dense_model(mc.Dropout(seed=0)), mc.Dense(3, 3)), mc.CrossEntropy())
    model[0].eval()
    train(model, *rows(), optimizer=mc.SGD(frozen="0.*"))
    assert model["0.1"].rng.random() == mc.Dropout(seed=0).rng.random()
    train(whole := with_backbone().eval(), *rows())
    assert whole.state["backbone.1.mean"].any()


def test_a_part_that_learns_is_trained_in_training_mode_with_a_warning():
    model = with_backbone()
    model["backbone"].eval()
    with pytest.warns(UserWarning, match="'backbone' is in evaluation mode, but fit runs it in training mode"):
        train(model, *rows())
    assert model.state["backbone.1.mean"].any()
    assert not model["backbone.1"].training


def test_a_layer_may_replace_its_state_in_each_pass():
    class Smoothed(mc.Identity):
        def __init__(self):
            self.state = dict.fromkeys("mv", np.zeros(5, np.float32))

        def forward(self, x):
            if self.training:
                self.state = {"m": x.mean(axis=0), "v": x.var(axis=0)}
            return x, None

    train(model := dense_model(Smoothed()), *rows())
    assert (model.state["1.v"] > 0).all()


def test_on_epoch_sees_each_epoch_and_changes_nothing():
    seen, watched, alone = [], dense_model(mc.Dropout(seed=0)), dense_model(mc.Dropout(seed=0))

    def watch(history):
        seen.append(history["validation_accuracy"][-1] == np.mean(watched.predict(rows()[0]) == rows()[1]))
        return "anything but True"

    train(watched, *rows(), steps=7, validation=rows(), on_epoch=watch)
    train(alone, *rows(), steps=7)
    assert seen == [True] * 3
    same_arrays(watched, alone)


def test_a_stopped_run_leaves_a_checkpoint_that_goes_on(tmp_path):
    stopped, unbroken, options = dense_model(), dense_model(), {"checkpoint": tmp_path / "run", "resume": True}
    history = train(stopped, *rows(), epochs=9, on_epoch=lambda h: np.int64(len(h["total"])) == 2, **options)
    assert len(history["total"]) == 2
    same_arrays(mc.load(tmp_path / "run"), stopped)
    resumed = train(dense_model(), *rows(), epochs=4, **options)
    close(resumed["total"], train(unbroken, *rows(), epochs=4)["total"], 0)
    assert resumed["seconds"] == sorted(resumed["seconds"])


def test_settings_that_on_epoch_changed_are_resumed_too(tmp_path):
    def run(epochs, **options):
        model, optimizer = dense_model(mc.Dropout(0.4, seed=0)), mc.Adam(0.1, frozen=["0.*"])

        def anneal(history):
            optimizer.rate, optimizer.frozen, model[1].p = optimizer.rate / 2, [], model[1].p / 2

        train(model, *rows(), epochs=epochs, optimizer=optimizer, on_epoch=anneal, **options)
        return model

    for epochs in (1, 2, 3, 4):
        resumed = run(epochs, checkpoint=tmp_path / "run", resume=True)
    same_arrays(resumed, run(4))


def test_resume_repeats_a_changed_word_but_not_a_changed_schedule(tmp_path):
    def run(epochs, rate):
        model, optimizer = tiny_capsnet(classes=3), mc.SGD(mc.StepDecay(0.1, 0.5, 1))

        def change(history):
            model.gradient, optimizer.rate = "stopped", rate

        train(model, *images(), epochs=epochs, optimizer=optimizer, on_epoch=change, checkpoint=path, resume=True)
        return model.gradient, optimizer.rate

    path = tmp_path / "run"
    assert run(1, 0.3) == run(1, None) == ("stopped", 0.3)
    run(2, mc.StepDecay(0.2, 0.5, 1))
    with pytest.raises(ValueError, match=r"rate = StepDecay\(rate=0\.2.*make the same change before you resume"):
        run(3, None)


def test_resume_refuses_other_data_and_a_mere_model(tmp_path):
    (x, labels), options = rows(), {"checkpoint": tmp_path / "run", "resume": True}
    train(dense_model(), x, labels, **options)
    for other in (np.vstack([x[:1], x[2:0:-1], x[3:]]), labels), (x, labels[::-1]):
        with pytest.raises(ValueError, match="checksum"):
            train(dense_model(), *other, **options)
    with pytest.raises(ValueError, match="made with dtype = float32, and this run has float64"):
        train(dense_model().astype(np.float64), x, labels, **options)
    mc.save(dense_model(), tmp_path / "run")
    with pytest.raises(ValueError, match="a model, not a checkpoint"):
        train(dense_model(), x, labels, **options)
    with pytest.raises(ValueError, match="needs the checkpoint file"):
        train(dense_model(), x, labels, resume=True)


def test_resume_refuses_arrays_of_other_shapes(tmp_path):
    train(dense_model(), *rows(), checkpoint=tmp_path / "run")
    (model := dense_model())[1].params["b"] = np.zeros(1, np.float32)
    with pytest.raises(ValueError, match=r"1\.b' the model has \(1,\) and the file \(3,\)"):
        train(model, *rows(), checkpoint=tmp_path / "run", resume=True)


def test_a_checkpoint_opens_as_a_model_in_training_mode(tmp_path):
    train(with_backbone(), *rows(), steps=1, optimizer=mc.SGD(frozen="backbone.*"), checkpoint=tmp_path / "run")
    assert all(part.training for _, part in mc.load(tmp_path / "run").walk())


def test_on_epoch_may_replace_a_part():
    model = dense_model()
    train(model, *rows(), epochs=2, on_epoch=lambda _: model.__setitem__(1, mc.Sequential(mc.Dense(5, 4))))
    assert model.predict_scores(rows()[0]).shape == (12, 4)


@pytest.mark.parametrize(("model", "options", "message"), [
    (dense_model(mc.Sigmoid()), {}, "for '1' the model has Sigmoid and the file ReLU"),
    (dense_model(mc.ReLU()), {"optimizer": mc.Adam(clip_norm=1)}, "clip_norm = None, and this run has 1"),
    (dense_model(mc.ReLU()), {"batch_size": 3}, "batch_size = 4, and this run has 3"),
    (dense_model(mc.ReLU()), {"seed": 1}, "seed = 0, and this run has 1"),
    (dense_model(mc.ReLU()), {"steps": 2}, "at step 3, past this run's 2"),
])
def test_resume_names_what_differs(model, options, message, tmp_path):
    train(dense_model(mc.ReLU()), *rows(), checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match=message):
        train(model, *rows(), checkpoint=tmp_path / "run", resume=True, **options)


@pytest.mark.parametrize("form", [
    np.asarray, np.ndarray.tolist, pd.DataFrame, lambda x: (x[:, :1], x[:, 1:]),
], ids=["array", "list", "data frame", "tuple"])
def test_resume_refuses_a_change_of_any_one_value(form, tmp_path):
    def run(x):
        model = dense_model()
        model[0] = mc.Sequential(mc.Concatenate(), model[0]) if isinstance(form(x), tuple) else model[0]
        return train(model, form(x), labels, steps=1, checkpoint=tmp_path / "run", resume=True)

    x, labels = rows(3000)
    assert run(x) == run(x.copy())
    x[1, 3] += 1e-3
    with pytest.raises(ValueError, match="checksum"):
        run(x)


def test_resume_refuses_a_changed_picture(tmp_path):
    x, labels, *_ = mc.load_dataset(write_pictures(tmp_path / "pictures"))
    model = mc.Model(mc.Sequential(mc.Flatten(), mc.Dense(81, 2)), mc.CrossEntropy())
    train(model, x, labels, checkpoint=tmp_path / "run")
    x.paths[0].write_bytes(x.paths[-1].read_bytes())
    with pytest.raises(ValueError, match="checksum"):
        train(model, x, labels, checkpoint=tmp_path / "run", resume=True)


def test_a_run_that_does_not_resume_keeps_each_earlier_checkpoint(tmp_path):
    path, written = tmp_path / "run.safetensors", []
    with warnings.catch_warnings(record=True, action="always") as said:
        for epochs in 3, 1, 2:
            train(dense_model(), *rows(), epochs=epochs, checkpoint=path)
            written.append(path.read_bytes())
    kept = [tmp_path / f"run.earlier-{number}.safetensors" for number in (1, 2)]
    assert (sorted(tmp_path.iterdir()), [file.read_bytes() for file in kept]) == ([*kept, path], written[:2])
    assert [str(file) in str(warning.message) for file, warning in zip(kept, said, strict=True)] == [True, True]
    assert len(train(dense_model(), *rows(), epochs=4, checkpoint=kept[0], resume=True)["total"]) == 4
