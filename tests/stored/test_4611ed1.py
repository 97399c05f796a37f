"""Never write the files in 4611ed1/ again: they stand for the models and checkpoints that users have saved."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close
from tests.stored.programs_4611ed1 import IMAGES, MODELS, ROWS, RUNS

FOLDER = Path(__file__).with_name("4611ed1")
PICTURE = np.eye(8)[None, :, :, None]
VALUES = json.loads((FOLDER / "values.json").read_text())


def train(epochs, checkpoint):
    layers = mc.Dense(3, 4, seed=0), mc.BatchNorm(4), mc.ReLU(), mc.Dropout(0.2, seed=1), mc.Dense(4, 2, seed=2)
    model = mc.Model(mc.Sequential(*layers), mc.CrossEntropy())
    x, labels = np.arange(36, dtype=np.float32).reshape(12, 3) % 7, np.arange(12) % 2
    optimizer = mc.Adam(mc.StepDecay(0.01, 0.5, 4))
    history = mc.fit(model, x, labels, epochs=epochs, batch_size=4, optimizer=optimizer, checkpoint=checkpoint,
                     resume=True, progress=False)
    return history["total"]


@pytest.mark.parametrize("name", ["capsnet", "dl4j", "two_directional", "orthogonal"])
def test_a_model_opens_and_gives_the_same_scores(name):
    model = mc.load(FOLDER / f"{name}.safetensors")
    close(model.predict_scores(PICTURE), model.metadata["scores of the identity picture"])


def test_a_run_on_a_table_keeps_its_columns_and_classes(cli, tmp_path):
    (tmp_path / "new.csv").write_text("big,small\n4880,2.5\n5120,1\n")
    lines = cli("predict", FOLDER / "table.safetensors", "new.csv")[1].splitlines()
    assert [line.split("\t")[1] for line in lines] == ["low", "высокий"]


def test_a_checkpoint_resumes(tmp_path):
    shutil.copy(FOLDER / "checkpoint.safetensors", tmp_path / "old")
    close(train(3, tmp_path / "old"), train(3, tmp_path / "new"), 1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "own_layer"])
def test_every_kind_of_layer_opens_alone_and_into_its_program(name):
    make, x = MODELS[name]
    for into in (make(), None):
        close(mc.load(FOLDER / f"{name}.safetensors", into)(x), VALUES[name])


def test_a_layer_that_was_kept_as_an_attribute_and_so_not_saved_is_named():
    make, x = MODELS["own_layer"]
    with pytest.warns(UserWarning, match=r"lacks params/1\.fixed\.W, params/1\.fixed\.b"):
        close(mc.load(FOLDER / "own_layer.safetensors", make())(x), VALUES["own_layer"])


@pytest.mark.parametrize("name", RUNS)
def test_a_methods_checkpoint_resumes_to_the_released_losses(name, tmp_path):
    close(RUNS[name](3, shutil.copy(FOLDER / f"{name}.safetensors", tmp_path)), VALUES[name], 1e-5)


@pytest.mark.parametrize("method", ["capsnet", "two_directional", "orthogonal"])
@pytest.mark.parametrize(("kind", "X"), [("rows", ROWS), ("images", IMAGES)], ids=["rows", "images"])
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # scikit-learn's own version may be newer
def test_a_pickled_estimator_opens_whole(method, kind, X, tmp_path):
    estimator = pickle.loads((FOLDER / f"{method}_{kind}.pickle").read_bytes())
    close(estimator.predict_proba(X[:2]), VALUES[f"{method}_{kind}"])
    assert len(estimator.features(X)) == len(X)
    mc.save(estimator.model_, tmp_path / "model")
    again = mc.load(tmp_path / "model")
    x = estimator._checked(X)
    close(again.predict_scores(x), estimator.model_.predict_scores(x), 0)
    runs = [mc.fit(model, x, np.arange(12) % 3, progress=False)["total"] for model in (again, estimator.model_)]
    close(*runs, 0)
