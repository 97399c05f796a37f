"""Never write the files in version_1 again: they stand for the models and checkpoints that users have saved."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close

FOLDER = Path(__file__).with_name("version_1")
PICTURE = np.eye(8)[None, :, :, None]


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
