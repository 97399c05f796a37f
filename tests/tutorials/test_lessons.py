"""Every lesson runs as a user would run it, checks each of its steps, and stops at a wrong one."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from minicaps.exercises.catalogue import catalogue

ROOT = Path(__file__).parents[2]
LESSONS = sorted((ROOT / "tutorials").glob("*.py"))
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)

WRONG_STEPS = {  # a right piece of one step in each lesson, and a slip in its place
    "01": ("db = dy.sum(axis=0)", "db = dy.mean(axis=0)"),
    "02": ("f(x - h)) / (2 * h)", "f(x - h)) / h"),
    "03": ("-np.outer(p[0], p[0])", "np.outer(p[0], p[0])"),
    "04": ("+= dy[t] * w", "+= dy[t] * w[::-1]"),
    "05": ("dx_branches = df @ W.T + ", "dx_branches = "),
    "06": ("dL = (dY @ R.T @ X.mT).sum", "dL = (dY @ R.T @ X.mT).mean"),
    "07": ('{"inner": 2 * dZ @ F}', '{"inner": dZ @ F}'),
    "08": ("dn = (1 - n**2)", "dn = (1 + n**2)"),
    "09": ("c = softmax(b)", "c = mc.Softmax(axis=1)(b)"),
    "10": ("couple_backward(dc1, c[1]) + db2", "couple_backward(dc1, c[1])"),
    "11": ("* v + T[..., None] * dm", "* v + dm"),
    "12": ("np.linalg.inv(V).T, rng", "np.linalg.inv(V), rng"),
}


def source_of(lesson: Path) -> str:
    return lesson.read_text(encoding="utf-8")


def test_the_lessons_are_numbered_without_a_gap():
    assert [int(lesson.name[:2]) for lesson in LESSONS] == list(range(1, len(WRONG_STEPS) + 1))


@each_lesson
def test_it_runs_from_another_folder_and_saves_its_figures(lesson, tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    result = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-W", "error::UserWarning", lesson],
        cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=300,
    )
    assert result.returncode == 0, result.stderr

    promised = set(re.findall(r'savefig\("(figures/\w+\.png)"\)', source_of(lesson)))
    assert promised
    assert {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()} == promised
    for name in promised:
        with Image.open(tmp_path / name) as image:
            darkest, lightest = image.convert("L").getextrema()
            assert image.format == "PNG" and darkest < lightest


@each_lesson
def test_a_wrong_step_stops_it(lesson, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    right, wrong = WRONG_STEPS[lesson.name[:2]]
    assert source_of(lesson).count(right) == 1
    broken = tmp_path / lesson.name
    broken.write_text(source_of(lesson).replace(right, wrong), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        runpy.run_path(str(broken))
    plt.close("all")


@each_lesson
def test_each_numbered_step_is_checked(lesson):
    sections = re.split(r"^# (.+)\n# -{3,}\n", source_of(lesson), flags=re.MULTILINE)
    steps = {title: body for title, body in zip(sections[1::2], sections[2::2], strict=True) if title[:5] == "Step "}
    assert [int(title[5:].partition(":")[0]) for title in steps] == list(range(1, max(len(steps), 5) + 1))
    for title, body in steps.items():
        assert re.search(r"^ *(assert|check)", body, re.MULTILINE), title


@each_lesson
def test_it_stands_alone_as_a_notebook(lesson):
    source = source_of(lesson)
    imported = set(re.findall(r"^\s*(?:import|from) (\w+)", source, re.MULTILINE))
    assert imported <= {"numpy", "matplotlib", "minicaps", *sys.stdlib_module_names}
    assert ".show(" not in source and "__file__" not in source
    for cell in source.split("# %% [markdown]\n")[1:]:
        text = cell.partition("# %%")[0]
        assert all(line.startswith("#") for line in text.strip().split("\n")), "code in a cell of text"
        for line in re.sub(r"\$\$.+?\$\$", "", text, flags=re.DOTALL).split("\n"):
            assert line.count("$") % 2 == 0, f"inline mathematics must stay on one line: {line}"


@each_lesson
def test_the_exercises_that_it_names_exist(lesson):
    listing = (ROOT / "docs" / "teachers.md").read_text(encoding="utf-8")
    row = next(line for line in listing.split("\n") if lesson.stem in line)
    named = set(re.findall(r"`(\w+)`", row)) | set(re.findall(r"exercise start (\w+)", source_of(lesson)))
    assert named <= set(catalogue())
