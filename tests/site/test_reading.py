"""What a reader does on the site: search, follow a mention, look at a figure, take an exercise or a notebook."""

import json
import re
import subprocess
import sys
import venv
import zipfile
from urllib.parse import quote

import pytest

from minicaps.exercises.catalogue import catalogue
from tests.tutorials.lesson_files import LESSONS, cells_of, source_of

LESSON = "lessons/05_softmax_cross_entropy.html"


def search(open_page, query):
    page = open_page(f"search.html?q={quote(query)}")
    page.get_by_text("Search finished").wait_for()
    return page


@pytest.mark.parametrize(("query", "anchor"), [
    ("Two-Directional backward", "twodirectional"),
    ("gradient of softmax", "softmax"),
    ("batch normalisation backward pass", "batchnorm"),
    ("layernorm backward", "layernorm"),
    ("dense layer gradient", "dense"),
    ("conv2d backward", "conv2d"),
    ("max pooling backward", "maxpool2d-maxpool1d"),
    ("LSTM backward", "lstm"),
])
def test_search_finds_a_formula_first(open_page, query, anchor):
    assert search(open_page, query).locator(".search a").first.get_attribute("href") == f"formulas.html#{anchor}"


@pytest.mark.parametrize(("query", "address"), [
    ("gradcheck", "gradcheck.html"), ("gradient checker", "gradcheck.html"),
    ("two-directional derivation", "lessons/09_two_directional.html"),
])
def test_search_finds_a_page_first_or_second(open_page, query, address):
    links = search(open_page, query).locator(".search a").all()[:2]
    assert address in [link.get_attribute("href").partition("#")[0] for link in links]


def test_snippets_show_no_tex(open_page):
    page = search(open_page, "Jacobian")
    page.wait_for_load_state("networkidle")
    snippets = page.locator(".search .context").all_inner_texts()
    assert snippets and not re.search(r"\\[A-Za-z(\[]", "".join(snippets))


def test_mentions_in_a_lesson_are_links(open_page):
    page = open_page(LESSON)
    links = page.locator("article p a").evaluate_all("all => all.map(a => [a.text, a.getAttribute('href')])")
    for link in (["lesson 3", "03_dense.html"], ["step 3", "#step-3"], ["equation (2)", "#equation-2"]):
        assert link in links
    assert ["softmax", "../exercises/softmax.html"] in links


def test_a_lesson_hides_its_printed_titles_and_captions_its_figures(open_page):
    page = open_page(LESSON)
    assert not re.search(r"== .* ==|# Figure", page.locator("article").inner_text())
    captions = re.findall(r"# Figure: (.+)", source_of(next(path for path in LESSONS if path.stem in LESSON)))
    alts = page.locator("figure img").evaluate_all("all => all.map(image => image.alt)")
    assert alts and set(alts) <= set(captions)  # a graph is an SVG, which has words of its own
    assert page.locator("figcaption .caption-text").all_inner_texts() == captions


def test_an_answer_is_folded_until_it_is_asked_for(open_page):
    answer = open_page(LESSON).locator("details.answer").first
    assert answer.inner_text().strip() == "Answer"
    answer.locator("summary").click()
    assert "Divide the top and the bottom" in answer.inner_text()


def test_a_tap_enlarges_a_figure(open_page):
    page = open_page(LESSON, width=390, touch=True)
    page.locator("figure img").last.tap()
    assert page.locator("dialog img").bounding_box()["width"] > 500
    page.get_by_role("button", name="Close").tap()
    assert not page.locator("dialog").is_visible()


def test_an_exercise_has_its_task_typeset_and_hides_its_hints(open_page):
    page, exercise = open_page("exercises.html"), catalogue()["squash"]
    listed = page.locator("article a[href^='exercises/']").all_inner_texts()
    assert set(listed) >= set(catalogue())
    page.locator("article a[href='exercises/squash.html']").first.click()
    with page.expect_download() as download:
        page.locator("a.download").click()
    assert download.value.path().read_text(encoding="utf-8") == exercise.starter
    text = page.locator("article").inner_text()
    assert page.locator("article mjx-container").count() and "def backward" in text
    assert exercise.hints[-1] not in text and exercise.backward.strip().splitlines()[0] not in text


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_notebook_says_how_to_install_and_has_all_of_its_lesson(site, lesson):
    first, *cells = json.loads(next(site.glob(f"_downloads/*/{lesson.stem}.ipynb")).read_bytes())["cells"]
    assert (site / "runtime" / "".join(first["source"]).rpartition("%pip install -q ")[2].rpartition("/")[2]).is_file()
    code = ["".join(cell["source"]).strip() for cell in cells if cell["cell_type"] == "code"]
    assert code == [cell.source.strip() for cell in cells_of(source_of(lesson)) if cell.is_code]


def test_the_wheel_installs_from_the_site_into_a_clean_python(site, site_address, tmp_path):
    venv.create(tmp_path)
    python, [wheel] = tmp_path / "bin" / "python", site.glob("runtime/minicaps-*.whl")
    address = f"{site_address}/runtime/{wheel.name}"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", address], check=True)
    subprocess.run([python, "-c", "from minicaps import exercises; exercises.start('relu')"], check=True, cwd=tmp_path)


def test_the_gpu_notebooks_sources_hold_the_gpu_tests_and_the_benchmark(site, tmp_path):
    [cell] = json.loads((site / "runtime/gpu.ipynb").read_bytes())["cells"]
    zipfile.ZipFile(site / "runtime" / re.search(r"zipfile -e (\S+)", cell["source"])[1]).extractall(tmp_path)
    subprocess.run([sys.executable, re.search(r"\S+speed.py", cell["source"])[0], "--help"], check=True, cwd=tmp_path)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--co", "-k", "cupy"], check=True, cwd=tmp_path / "sources")
