"""What each lesson printed and drew while the site was built."""

import re
import textwrap

import pytest

from tests.tutorials.lesson_files import LESSONS, ROOT, check_printed, source_of

OUTPUT = re.compile(r"sphx-glr-script-out\n\n \.\. code-block:: none\n((?:\n|    .*\n)+)")


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_ran_as_it_should(lesson, site):
    page = (ROOT / "docs" / "lessons" / f"{lesson.stem}.rst").read_text("utf-8")  # as Sphinx-Gallery wrote it
    printed = "".join(map(textwrap.dedent, OUTPUT.findall(page)))
    check_printed(printed, source := source_of(lesson))
    assert "Warning" not in printed
    assert page.count(".. image-sg::") == source.count("savefig(")
