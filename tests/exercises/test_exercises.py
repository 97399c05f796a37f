import json
import re
from pathlib import Path

import pytest

from minicaps.exercises.catalogue import catalogue
from minicaps.exercises.worker import examine

DENSE = catalogue()["dense"]


def outcome(exercise, text, folder, seed=0):
    (path := folder / "answer.py").write_text(text)
    return examine(exercise, path, seed)


def test_there_are_enough_and_all_are_ascii_with_hints():
    hunts = [exercise for exercise in catalogue().values() if exercise.bug]
    assert len(hunts) >= 6
    assert len(catalogue()) - len(hunts) >= 15
    assert all(e.solution.isascii() and "".join(e.hints).isascii() and len(e.hints) > 1 for e in catalogue().values())


@pytest.mark.parametrize("name", catalogue())
def test_the_solution_passes_and_the_starter_does_not(name, tmp_path):
    exercise = catalogue()[name]
    marks = outcome(exercise, exercise.solution, tmp_path)["marks"]
    assert [mark["right"] for mark in marks] == [True] * len(exercise.gradients)
    started = outcome(exercise, exercise.starter, tmp_path)
    if exercise.bug:
        assert [mark["right"] for mark in started["marks"]].count(False) == 1
    else:
        assert started["problem"].endswith(f"line {len(exercise.starter.splitlines())}: backward is still blank")


def test_the_grader_uses_its_own_forward(tmp_path):
    text = DENSE.solution.replace("x @ W + b", "2 * x @ W + b").replace("dy @ W.T", "2 * dy @ W.T")
    marks = outcome(DENSE, text, tmp_path)["marks"]
    assert [(mark["name"], mark["cause"]) for mark in marks] == [("dx", "scale"), ("dW", None), ("db", None)]


def test_a_mark_has_the_lines_of_the_students_file_and_no_repair(tmp_path):
    text = "# my notes\n" + catalogue()["bug_dense"].starter
    mark = outcome(DENSE, text, tmp_path)["marks"][2]
    lines = [text.splitlines()[mark[key] - 1].strip() for key in ("backward_line", "forward_line")]
    assert lines == ["db = dy.mean(axis=0)", "y = x @ W + b  # (B, M)"]
    assert mark["message"].startswith(f"Line {mark['backward_line']}: ") and "dy.sum" not in mark["message"]


@pytest.mark.parametrize("blank", ["None", "..."])
def test_unfinished_gradients_do_not_cost_the_others(blank, tmp_path):
    partly = DENSE.solution.replace("return dx, dW, db", f"return {blank}, dW, {blank}")
    marks = outcome(DENSE, partly, tmp_path)["marks"]
    assert [mark["cause"] for mark in marks] == ["missing", None, "missing"]


@pytest.mark.parametrize(("old", "new", "message"), [
    ("dy @ W.T", "dy @ W", r"line LINE: ValueError.*in: dx = dy @ W\)"),
    ("dy @ W.T", "dy @@ W", "line LINE: SyntaxError"),
    ("dy @ W.T", "exit()", "line LINE: SystemExit"), ("    return dx, dW, db", "", "returns nothing"),
    ("return dx, dW, db", "return dx", "returns 1 values.*return dx, dW, db"),
    ("def backward", "def back", "no function backward"),
])
def test_a_broken_file_gets_a_message_with_the_students_line(old, new, message, tmp_path):
    line = DENSE.solution[:DENSE.solution.index(old)].count("\n") + 1
    assert re.search(
        message.replace("LINE", str(line)), outcome(DENSE, DENSE.solution.replace(old, new), tmp_path)["problem"]
    )


def test_a_students_way_through(cli):
    assert "two_directional" in cli("exercise", "list")[1]
    assert cli("exercise", "start", "dense")[0] == 0
    status, out, _ = cli("exercise", "check", "dense.py")
    assert (status, "still blank" in out, "exercise hint dense" in out) == (1, True, True)
    second = cli("exercise", "hint", "dense", 2)[1]
    assert [hint in second for hint in DENSE.hints] == [False, True, False]
    solved = cli("exercise", "solution", "dense")[1] + "print('my own output')\n"
    Path("dense.py").write_bytes(solved.replace("\n", "\r\n").encode("utf-8-sig"))  # as Notepad saves it
    assert cli("exercise", "start", "dense")[0] == 1
    status, out, _ = cli("exercise", "check", "dense.py", "--json")
    assert (status, json.loads(out)["score"]) == (0, 3)


def test_a_class_is_graded_into_one_table(cli, tmp_path):
    endless = DENSE.solution.replace("    dx =", "    while True: dx = 0\n    dx =")
    files = {
        "a/dense.py": DENSE.solution,
        "b/random.py": catalogue()["bug_dense"].starter,
        "notes.py": "",
        "c/._dense.py": "",
    }
    for name, text in files.items():
        (tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class" / name).write_text(text)
    status, out, _ = cli("exercise", "check", "class")
    assert (status, re.findall(r" (\d/\d)", out)) == (1, ["3/3", "2/3", "0/0"])
    assert "db: scale" in out
    Path("loop.py").write_text(endless)
    line = endless[:endless.index("while")].count("\n") + 1
    assert f"loop.py, line {line}: still running after 2 s" in cli("exercise", "check", "loop.py", "--timeout", 2)[1]
