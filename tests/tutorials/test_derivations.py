"""Every backward pass in the package points at a derivation that exists and names it."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import minicaps as mc

ROOT = Path(__file__).parents[2]
POINTER = re.compile(r"tutorials/\w+\.py|docs/formulas\.md")
PASSES = {"backward", "_backward", "loss_backward"}
LEFT_OUT = ("minicaps.checking", "minicaps.exercises", "minicaps.fast", "minicaps.__main__")


def has_its_own_backward(cls: type) -> bool:
    """A private base class's backward pass counts for the public classes made from it."""
    owners = [cls, *(base for base in cls.__bases__ if base.__name__.startswith("_"))]
    return any(PASSES & vars(owner).keys() for owner in owners)


def classes_with_a_backward() -> list[type]:
    names = [found.name for found in pkgutil.walk_packages(mc.__path__, "minicaps.")]
    modules = [importlib.import_module(name) for name in names if not name.startswith(LEFT_OUT)]
    return [
        cls for module in modules for name, cls in inspect.getmembers(module, inspect.isclass)
        if cls.__module__ == module.__name__ and not name.startswith("_") and cls is not mc.Layer
        and has_its_own_backward(cls)
    ]


def test_the_search_finds_each_kind():
    assert {mc.Dense, mc.MaxPool1D, mc.PrimaryCapsules, mc.CapsNet, mc.MarginLoss} <= set(classes_with_a_backward())


@pytest.mark.parametrize("cls", classes_with_a_backward(), ids=lambda cls: cls.__name__)
def test_a_backward_points_at_its_derivation(cls):
    paths = POINTER.findall(cls.__doc__ or "")
    assert paths, f"the docstring of {cls.__name__} should name a lesson or docs/formulas.md"
    for path in paths:
        assert re.search(rf"\b{cls.__name__}\b", (ROOT / path).read_text(encoding="utf-8")), f"{path} never names it"


def test_every_pointer_in_the_package_leads_somewhere():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "minicaps").rglob("*.py"))
    pointers = {pointer for source in sources for pointer in POINTER.findall(source)}
    assert "tutorials/03_dense.py" in pointers
    assert [pointer for pointer in pointers if not (ROOT / pointer).is_file()] == []
