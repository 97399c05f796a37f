"""Gives the site its runtime: Pyodide, NumPy and this commit's wheel, and the pages' script with its editor.

All are fetched or built here, at pinned versions, so that no page calls another host. web/package.json has npm's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from sphinx.errors import ExtensionError

import minicaps

WEB = Path(__file__).parents[1] / "web"
ROOT = WEB.parents[1]
PYODIDE = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip", "pyodide-lock.json")
NUMPY, PYTHON, PLATFORM = "2.6.0", "3.14", "pyemscripten_2026_0_wasm32"  # the last two belong to Pyodide's version
WHEEL = f"minicaps-{minicaps.__version__}-py3-none-any.whl"
SOURCE_FILES = (  # pytest imports every test, whichever it then runs
    "minicaps/**/*", "tests/**/*", "benchmarks/*", "experiments/*.py", "tutorials/*.py", "docs/_extensions/*",
    "docs/*.md", "*.md", "*.toml",
)
SOURCES = "minicaps-sources.zip"
GPU = f"""\
# In Colab, choose a GPU under Runtime, and run this cell. Then send us all that it prints.
{{}}
!python -m zipfile -e {SOURCES} .
%pip install -q "./sources[test]" "cupy-cuda12x>=14"
!python sources/benchmarks/speed.py --device cuda --no-compile"""


def first_cell() -> str:
    """Of each notebook."""
    if site := os.environ.get("MINICAPS_SITE"):
        return f"# This installs minicaps, in Colab too.\n%pip install -q {site.rstrip('/')}/runtime/{WHEEL}"
    return (
        f"# This installs minicaps. First download {WHEEL} from the site's front page.\n"
        "# In Colab, upload it with the folder icon at the left. Elsewhere, put it beside this notebook.\n"
        f"%pip install -q {WHEEL}"
    )


def run(*command: object) -> None:
    done = subprocess.run([*map(str, command)], cwd=WEB, capture_output=True, text=True)
    if done.returncode:
        raise ExtensionError(f"the site's runtime needs `{' '.join(map(str, command))}`, which failed:\n{done.stderr}")


def fetch(app) -> None:
    """Before the lessons run, so that a missing tool shows at once."""
    if not (npm := shutil.which("npm")):
        raise ExtensionError("the site fetches Pyodide and its editor with npm. Install Node.js 20 or later.")
    out, pip = Path(app.outdir, "runtime"), (sys.executable, "-m", "pip")
    out.mkdir(parents=True, exist_ok=True)
    run(npm, "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund")
    run(npm, "exec", "--", "esbuild", "pages.js", "--bundle", "--minify", f"--outfile={app.outdir}/_static/pages.js")
    for file in (WEB / "worker.js", *(WEB / "node_modules" / "pyodide" / name for name in PYODIDE)):
        shutil.copy(file, out)
    if not any(out.glob(numpy := f"numpy-{NUMPY}-*{PLATFORM}.whl")):
        run(*pip, "download", "--no-deps", "--only-binary=:all:", "--python-version", PYTHON, "--platform", PLATFORM,
            "-d", out, f"numpy=={NUMPY}")
    with tempfile.TemporaryDirectory() as copy:  # a build in place would pack what an earlier one left in build/
        shutil.copytree(ROOT / "minicaps", Path(copy, "minicaps"))
        for name in "pyproject.toml", "README.md":
            shutil.copy(ROOT / name, copy)
        run(*pip, "wheel", "--no-deps", "-w", out, copy)
    (out / "wheels.json").write_text(json.dumps({"numpy": next(out.glob(numpy)).name, "minicaps": WHEEL}))
    Path(app.outdir, ".nojekyll").touch()  # or GitHub Pages would leave out _static


def offer_the_gpu_notebook(app) -> None:
    """With the sources that it tests and times."""
    out, site = Path(app.outdir, "runtime"), os.environ.get("MINICAPS_SITE", "").rstrip("/")
    with zipfile.ZipFile(out / SOURCES, "w", zipfile.ZIP_DEFLATED) as archive:
        for pattern in SOURCE_FILES:
            for file in (f for f in sorted(ROOT.glob(pattern)) if f.is_file() and f.suffix != ".pyc"):
                archive.write(file, Path("sources", file.relative_to(ROOT)))
    fetch = f"!wget -q -N {site}/runtime/{SOURCES}" if site else f"# Upload {SOURCES}, from the site's GPU page, first."
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None, "source": GPU.format(fetch)}
    notebook = {"cells": [cell], "metadata": {"accelerator": "GPU"}, "nbformat": 4, "nbformat_minor": 4}
    (out / "gpu.ipynb").write_text(json.dumps(notebook))


def renew_notebooks(app, config) -> None:
    """Sphinx-Gallery writes a notebook again only if its lesson seems to have changed."""
    for notebook in Path(app.srcdir, "lessons").glob("*.ipynb"):
        if "".join(json.loads(notebook.read_bytes())["cells"][0]["source"]) != first_cell():
            notebook.with_suffix(".py.md5").unlink(missing_ok=True)


def link_the_downloads(app, name: str, source: list[str]) -> None:
    link = f'<a href="runtime/{WHEEL}">{WHEEL}</a>'
    source[0] = source[0].replace("<!-- wheel -->", f"Or download {link}, and give that to pip.")
    notebook, sources = (f'<a href="runtime/{file}" download>{file}</a>' for file in ("gpu.ipynb", SOURCES))
    source[0] = source[0].replace("<!-- notebook -->", f"In Colab, open {notebook}, which runs it from {sources}.")


def setup(app) -> dict[str, bool]:
    app.connect("config-inited", renew_notebooks)
    app.connect("builder-inited", fetch, priority=100)
    app.connect("builder-inited", offer_the_gpu_notebook, priority=101)
    app.connect("source-read", link_the_downloads)
    return {"parallel_read_safe": True}
