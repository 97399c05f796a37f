"""What a gradient check found, as objects, text, HTML and JSON."""

import json
import textwrap
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from minicaps.checking.tables import html_table, text_table

_WORST_FIRST = ("fail", "inconclusive", "pass")


@dataclass(frozen=True)
class Failure:
    """One wrong gradient, in the layer whose own backward pass is at fault."""

    layer: str  # its dotted path; "" for the layer that was passed in
    name: str   # a parameter's, or "input"
    cause: str
    message: str
    index: tuple[int, ...] | None = None  # the worst entry, with both of its values
    by_hand: float | None = None
    numerical: float | None = None


@dataclass(frozen=True)
class Result:
    """The verdict on one gradient of one layer."""

    layer: str
    kind: str  # the layer's class
    name: str
    verdict: str
    entries: int = 0            # checked one by one, at each point
    directions: int = 0         # or along this many random directions
    kinks: int = 0              # entries or directions left out because the function has no derivative there
    error: float | None = None  # the largest difference, relative to the gradient's size


@dataclass(frozen=True)
class Note:
    """Something to know that is not a wrong gradient."""

    layer: str
    topic: str
    message: str


@dataclass(repr=False)
class Report:
    """Prints as a table. It is true if the verdict is `"pass"`."""

    results: list[Result] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        """`"pass"`, `"fail"` or `"inconclusive"`: the worst of all results."""
        return worst([result.verdict for result in self.results])

    @property
    def ok(self) -> bool:
        """Whether the verdict is `"pass"`."""
        return self.verdict == "pass"

    @property
    def kinks(self) -> int:
        """How many entries or directions had no derivative."""
        return sum(result.kinks for result in self.results)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, in plain lists and dicts."""
        return {"verdict": self.verdict, "ok": self.ok, **asdict(self)}

    def to_json(self) -> str:
        """`to_dict` as JSON."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __repr__(self) -> str:
        remarks = [textwrap.fill(remark, 100, subsequent_indent="    ") for remark in self._remarks()]
        return "\n".join([f"gradcheck: {self.verdict}", text_table(self._rows()), *remarks])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), f"gradcheck: {self.verdict}", self._remarks())

    def _rows(self) -> list[list[str]]:
        rows = [["layer", "gradient", "verdict", "relative error", "checked"]]
        for (layer, kind), group in groupby(self.results, lambda result: (result.layer, result.kind)):
            label, results = f"{layer} ({kind})" if layer else kind, list(group)
            inherited = [r for r in results if "." in r.name and r.verdict == "pass"]  # their owners have rows
            for r in results:
                if r not in inherited:
                    rows.append([label, r.name, r.verdict, _error([r]), _extent(r)])
            if inherited:
                rows.append([label, "parameters", "pass", _error(inherited), f"{len(inherited)} arrays, end to end"])
        return rows

    def _remarks(self) -> list[str]:
        remarks = []
        for f in self.failures:
            entry = "" if f.index is None else (
                f" Worst entry {list(f.index)}: {f.by_hand:.6g} by hand, {f.numerical:.6g} numerically."
            )
            remarks.append(f"FAIL {f.layer + ' ' if f.layer else ''}{f.name} [{f.cause}]: {f.message}{entry}")
        return remarks + [f"note{' on ' + n.layer if n.layer else ''} [{n.topic}]: {n.message}" for n in self.notes]


def worst(verdicts: list[str]) -> str:
    return min(verdicts, key=_WORST_FIRST.index, default="inconclusive")


def _error(results: list[Result]) -> str:
    errors = [result.error for result in results if result.error is not None]
    return f"{max(errors):.0e}" if errors else ""


def _extent(result: Result) -> str:
    counts = [
        (result.entries, "entry", "entries"),
        (result.directions, "direction", "directions"),
        (result.kinks, "kink", "kinks"),
    ]
    return ", ".join(f"{count} {one if count == 1 else many}" for count, one, many in counts if count)
