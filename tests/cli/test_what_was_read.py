"""`train` says what it read, and `predict` and `evaluate` hold new data to that."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import minicaps as mc
from experiments.ink import SCENES, photograph
from minicaps.cli import main
from minicaps.data.ink import Marks, read_mark

RNG, Y = np.random.default_rng(0), np.repeat([0, 1, 2], 20)
TABLE = pd.DataFrame({
    "id": range(1, 61), "grams": (100 + 50 * Y + RNG.normal(0, 5, 60)).round(1), "acid": RNG.random(60).round(2),
    "finder": "north team", "kind": np.array([*"abc"])[Y],
})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    TABLE.to_csv(folder / "t.csv", index=False)
    main(["train", "orthogonal", f"--data={folder}/t.csv", "--ignore=finder", "--epochs=20", f"--out={folder}"])
    return folder / "model.safetensors"


def saved(frame):
    frame.to_csv("new.csv", index=False)
    return "new.csv"


def test_the_account_is_printed_before_training_and_kept(cli):
    TABLE.to_csv("t.csv", index=False, sep=";", decimal=",")
    error = cli("train", "orthogonal", "--data", "t.csv", "--ignore", "finder", "--steps", 1)[2]
    read = json.loads(Path("run/metrics.json").read_text())["read"]
    assert (read["label"], read["columns"]) == ("column 'kind'", ["grams", "acid"])
    assert read["classes"] == dict.fromkeys("abc", 20)
    assert read["left_out"] == ["column 'id' (an index or ID)", "column 'finder' (--ignore)"]
    for words in ("a (20), b (20), c (20)", "grams, acid", *read["left_out"], "decimal comma", "42 training"):
        assert words in error.partition("batch")[0]


def test_train_warns_of_a_test_part_on_another_scale_and_of_a_limit_too_high(cli):
    x = TABLE[["grams", "acid"]].to_numpy()
    np.savez("set.npz", x_train=x / 255, y_train=Y, x_test=x, y_test=Y)
    remarks = cli("train", "orthogonal", "--data", "set.npz", "--steps", 1, "--limit", 61)[2]
    assert "the test part of set.npz, row" in remarks
    assert "--limit 61 has no effect" in remarks


def test_a_runs_folder_stands_for_its_model(model, cli):
    assert cli("predict", model.parent, saved(TABLE))[:2] == (0, cli("predict", model, "new.csv")[1])


def test_evaluate_knows_the_training_rows_in_any_order_and_form(model, cli):
    metrics = json.loads(model.with_name("metrics.json").read_text())
    test_rows = np.sort(mc.split_indices(Y, 18)[1])
    _, out, remark = cli("evaluate", model, "--data", saved(TABLE))
    assert f"test_loss {metrics['test_loss']:.4f}" in out
    assert remark.endswith(f"scoring 18 of its 60 rows, rows {', '.join(map(str, test_rows + 2))}\n")
    TABLE[::-1][["kind", "acid", "grams"]].to_excel("reversed.xlsx", index=False)
    assert cli("evaluate", model, "--data", "reversed.xlsx")[1] == out


@pytest.mark.parametrize(("frame", "remark"), [
    (TABLE.assign(grams=TABLE.grams + 0.01), "is not the training data: scoring all 60"),  # with the same labels
    (pd.concat([TABLE, TABLE[:5].assign(acid=0.505)]), "42 of the training samples, which are left out: scoring 23 of"),
    (TABLE.iloc[mc.split_indices(Y, 18)[0]], "42 of the 42 samples to score equal training samples"),
])
def test_evaluate_on_other_rows(frame, remark, model, cli):
    status, _, said = cli("evaluate", model, "--data", saved(frame))
    assert (status, remark in said) == (0, True)


@pytest.mark.parametrize(("grams", "is_far"), [
    (TABLE.grams + 10, False), (TABLE.grams / 1000, True), (TABLE.grams * 1000, True), ([9999] + [150] * 59, True),
])
def test_another_range_of_values_gets_a_warning(grams, is_far, model, cli):
    for command in ("predict", model), ("evaluate", model, "--data"):
        assert ("column 'grams'" in cli(*command, saved(TABLE.assign(grams=grams)))[2]) == is_far


def test_a_score_that_is_not_finite_is_an_error(model, cli):
    broken = mc.load(model)
    list(broken.params.values())[-1][0] = np.nan
    mc.save(broken, "broken")
    for command in ("predict", "broken"), ("evaluate", "broken", "--data"):
        status, out, error = cli(*command, saved(TABLE))
        assert (status, out, "NaN or infinite" in error) == (1, "", True)
    with pytest.raises(ValueError, match="sample 0: the model's scores are NaN"):
        broken.predict([[150, 0.5]])


def test_predict_reads_arrays_as_the_training_arrays_were(cli):
    x = np.zeros((30, 3, 6, 6), np.uint8)
    x[np.arange(30), np.arange(30) % 3] = RNG.integers(200, 256, (30, 1, 1))
    np.savez("set.npz", x=x, y=np.arange(30) % 3)
    cli("train", "orthogonal", "--data", "set.npz", "--epochs", 20)
    np.save("one.npy", x[1]), np.save("scaled.npy", x / 255)
    _, out, error = cli("predict", "run/model.safetensors", "set.npz", "one.npy")
    assert ([line.split("\t")[1] for line in out.splitlines()], error) == ([*"012"] * 10 + ["1"], "")
    assert "--white 1" in cli("predict", "run/model.safetensors", "scaled.npy")[2]
    assert cli("predict", "run/model.safetensors", "scaled.npy", "--white", 1)[1].count("\t1\t") == 10


def test_a_model_of_the_first_release_still_predicts_and_evaluates(model, cli):
    old = mc.load(model)
    layout = {key: old.metadata["layout"][key] for key in ("width", "features", "label", "names")}
    kept = {"classes": old.metadata["classes"], "split": old.metadata["split"], "layout": layout}
    old.metadata.clear(), old.metadata.update(kept), mc.save(old, "old")
    for command, *rest in ("predict", saved(TABLE)), ("evaluate", "--data", "new.csv"):
        assert cli(command, "old", *rest)[:2] == cli(command, model, *rest)[:2]


def test_a_mark_is_scaled_and_centred_as_mnists_are(tmp_path):
    paper = np.tile(np.linspace(120, 220, 400), (300, 1))
    paper[40:200, 300:320] *= 0.3  # a bar of 160×20
    paper[280:283, 20:23] = 0
    Image.fromarray(paper.astype(np.uint8)).save(tmp_path / "bar.png")
    rows, columns = np.nonzero(read_mark(tmp_path / "bar.png", (28, 28, 1), Marks())[..., 0] > 0.3)
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1) in ((20, 2), (20, 3))
    assert np.allclose([rows.mean(), columns.mean()], 14, atol=0.5)
    Image.fromarray(paper[:, 40:280].astype(np.uint8)).save(tmp_path / "blank.png")
    with pytest.raises(ValueError, match="finds no mark"):
        read_mark(tmp_path / "blank.png", (28, 28, 1), Marks())


def test_photographs_of_digits(mnist_folder, cli):
    data = mc.load_dataset(mnist_folder)
    np.savez("some.npz", x=data.x_train[:2000], y=data.labels_train[:2000])
    cli("train", "two-directional", "--data", "some.npz", "--epochs", 2)
    Path("photos").mkdir()
    for n in range(10):
        photograph(data.x_test[n, ..., 0], SCENES[n % 5], np.random.default_rng(n)).save(f"photos/{n}.jpg")
    assert cli("predict", "run/model.safetensors", "photos")[2].count("with --ink") == 10
    status, out, error = cli("predict", "run/model.safetensors", "photos", "--ink", "--save-inputs", "seen")
    assert (status, error, Image.open("seen/0-input.png").size) == (0, "", (28, 28))
    assert sum(int(line.split("\t")[1]) == y for line, y in zip(out.splitlines(), data.labels_test, strict=False)) >= 9
    assert cli("predict", "run/model.safetensors", "seen")[2] == ""
