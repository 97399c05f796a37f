"""Never write the files in 2b59248/ again: they stand for the models and checkpoints that users have saved."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import minicaps as mc
from minicaps.checking.nested import flat
from minicaps.cli.built_in import built_in_cases
from tests.helpers import close
from tests.stored.programs_2b59248 import ESTIMATORS, ROWS, RUNS, TRAINED, Taught, dense, taught_run

FOLDER = Path(__file__).with_name("2b59248")
VALUES = json.loads((FOLDER / "values.json").read_text())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(path.stem for path in (FOLDER / "layers").iterdir()))
def test_every_class_opens_alone_and_into_its_program(name):
    layer, x, *target = built_in_cases()[name]()
    for into in (layer, None):
        loaded = mc.load(FOLDER / "layers" / f"{name}.safetensors", into)
        close(flat(loaded(x, *target if isinstance(layer, mc.Loss) else ()))[:12], VALUES[f"layers/{name}"], 1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_predicts_what_it_did_even_when_saved_again(name, tmp_path):
    make, x, targets = TRAINED[name]
    path = FOLDER / f"{name}.safetensors"
    for _ in range(2):
        for into in [make()] if name in ("own_loss", "own_block") else [make(), None]:
            model = mc.load(path, into)
            close(model.predict(x[:4]), VALUES[name], 1e-5)
            close(model.predict_scores(x[:2]), VALUES[f"{name} scores"], 1e-5)
            assert mc.evaluate(model, x, targets)["loss"] > 0
        mc.save(model, path := tmp_path / "again")


@pytest.mark.parametrize("name", ["tied", "own_branches"])
def test_a_pickled_model_opens_whole(name):
    make, x, _ = TRAINED[name]
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert list(model.params) == list(make().params)
    close(model.predict_scores(x[:2]), VALUES[f"{name} scores"], 1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_to_the_released_losses(name, tmp_path):
    checkpoint = shutil.copy(FOLDER / f"{name}.safetensors", tmp_path)
    RUNS[name](2, checkpoint)
    close(RUNS[name](3, checkpoint), VALUES[name], 1e-4)


def test_a_run_goes_on_once_its_teacher_is_frozen_and_still_classifies(tmp_path):
    checkpoint = shutil.copy(FOLDER / "taught_run.safetensors", tmp_path)
    with pytest.raises(ValueError, match="made with frozen"):
        taught_run(3, checkpoint, frozen=["1.teacher.*", "0.b"])
    model, losses = taught_run(3, checkpoint, frozen=["1.teacher.*"])
    close(losses, VALUES["taught_run"], 1e-4)
    again = mc.load(checkpoint, into=dense(mc.SquaredError(), Taught()))
    assert model.predict(ROWS).shape == again.predict(ROWS).shape == (len(ROWS),)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # scikit-learn's own version may be newer
def test_a_pickled_estimator_opens_whole_and_can_be_pickled_again(name):
    estimator, X = pickle.loads((FOLDER / f"{name}.pickle").read_bytes()), ESTIMATORS[name][1]
    for each in (estimator, pickle.loads(pickle.dumps(estimator))):
        close(each.predict_proba(X[:2]), VALUES[name])
        assert (list(each.classes_), len(each.features(X))) == (["a", "b", "c"], len(X))
