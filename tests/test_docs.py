"""The examples in the README and the manual run, and print what the page says."""

import re
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [  # formulas.md has fragments with no import, and its own test
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search(r"```python\n(import|from) ", page.read_text(encoding="utf-8"))
]


def words(text):
    """Rounding errors differ from one machine to another."""
    return re.sub(r"\de-\d\d", "small", text).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, examples = {}, EXAMPLE.findall(page.read_text(encoding="utf-8"))
    assert examples
    for number, (code, shown) in enumerate(examples):
        if code.startswith("import torch") and not find_spec("torch"):
            continue
        (file := tmp_path / str(number) / "example.py").parent.mkdir()  # the checker quotes its lines
        file.write_text(code, encoding="utf-8")
        exec(compile(code, file, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or words(printed) == words(shown)
    plt.close("all")
