"""What an answer earned, as objects, text, HTML and JSON."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import Any

from minicaps.checking.sheets.graph import Graph

UNFINISHED, BLANK = "backward stops here", "backward is still blank"


@dataclass(frozen=True)
class Mark:
    """For one gradient."""

    name: str
    right: bool
    cause: str | None = None
    message: str = ""
    backward_line: int | None = None  # in the student's file, or in the cell
    forward_line: int | None = None
    suspects: list[int] = field(default_factory=list)  # `backward_line`, or the few lines that it may be
    cell: int | None = None           # of a notebook, counting all its cells from 1
    code: str | None = None           # the text of `backward_line`
    lesson: str | None = None         # where it is derived
    link: str | None = None


@dataclass(repr=False)
class Grade:
    """Prints as feedback. Each right gradient earns an equal share of the points."""

    file: str
    exercise: str | None
    gradients: list[Mark] = field(default_factory=list)
    problem: str | None = None  # why backward did not run to its end
    problem_line: int | None = None  # of a slip of syntax
    out_of: float = 0
    remarks: list[str] = field(default_factory=list)      # they cost no point
    for_teacher: list[str] = field(default_factory=list)  # nor do these
    steps_right: list[str] = field(default_factory=list)  # unless it passes: backward's named values that are right
    next_step: str | None = None  # and the value of forward whose gradient to find next
    progress: str = ""          # those two in words
    next_hint: int = 1          # the first that is not about finished work
    hint: str | None = None     # how to ask for that
    graph: Graph | None = field(default=None, compare=False)  # of forward, marked as far as backward has come

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Grade":
        own = {name: value for name, value in fields.items() if name not in ("passed", "score")}
        own["gradients"] = [Mark(**mark) for mark in fields["gradients"]]
        return cls(**own)

    @property
    def score(self) -> float:
        """The points, of `out_of`. Unless a teacher has set those, it is how many gradients are right."""
        return tidy(self.out_of * sum(mark.right for mark in self.gradients) / (len(self.gradients) or 1))

    @property
    def passed(self) -> bool:
        """Whether all gradients are right."""
        return self.problem is None and all(mark.right for mark in self.gradients)

    def to_dict(self) -> dict[str, Any]:
        """Everything in the grade but its graph, in plain lists and dicts."""
        fields = {name: value for name, value in asdict(replace(self, graph=None)).items() if name != "graph"}
        return {"passed": self.passed, "score": self.score, **fields}

    @property
    def _summary(self) -> str:
        """For one cell of a teacher's table."""
        wrong = "; ".join(
            f"{mark.name}: {'wrong' if mark.cause in ('unknown', None) else mark.cause}"
            + f", line {mark.backward_line}" * bool(mark.backward_line) for mark in self.gradients if not mark.right
        )
        parts = [(self.problem or wrong).removeprefix(f"{self.file}, "), *self.for_teacher, *self.remarks]
        return " ".join(f"{part}." if part is wrong and any(parts[1:]) else part for part in parts if part)

    def __repr__(self) -> str:
        lines = [self._title] if self.exercise else []
        lines += [f"{self._kind}: {self.problem}"] if self.problem else []
        for mark, message in self._messages():
            lines += textwrap.wrap(
                f"{mark.name}: {'right' if mark.right else 'WRONG. ' + message}", 100, initial_indent="  ",
                subsequent_indent="    ", break_long_words=False, break_on_hyphens=False,
            )
            lines += [f"      {mark.code}"] if mark.code and message == mark.message else []
        lines += textwrap.wrap(self.progress, 100, break_long_words=False, break_on_hyphens=False)
        lines += [f"Remark: {remark}" for remark in self.remarks + self.for_teacher]
        lines += [f"See {lesson}: {link}" for lesson, link in self._links().items()]
        return "\n".join(lines + [f"For a hint: {self.hint}"] * bool(self.hint and not self.passed))

    def _repr_html_(self) -> str:
        def words(text: str) -> str:
            return re.sub("`(.+?)`", r"<code>\1</code>", escape(text, quote=False))

        cell, rows = '<td style="text-align:left;vertical-align:top">', ""
        for mark, message in self._messages():
            verdict = '<b style="color:#1a8a3c">right</b>' if mark.right else '<b style="color:#d93025">wrong</b>'
            code = f"<pre>{escape(mark.code)}</pre>" if mark.code and message == mark.message else ""
            cells = words(f"`{mark.name}`"), verdict, words(message) + code
            rows += f"<tr>{''.join(f'{cell}{html}</td>' for html in cells)}</tr>"
        below = [f"<b>{self._kind}:</b> {words(self.problem)}"] if self.problem else []
        below += [words(self.progress)] * bool(self.progress)
        below += [f"<b>Remark:</b> {words(remark)}" for remark in self.remarks + self.for_teacher]
        for lesson, link in self._links().items():
            is_page = ".html" in link
            below += [f'See <a href="{escape(link)}">{lesson}</a>.' if is_page else words(f"See {lesson}: `{link}`")]
        below += [words(f"For a hint: `{self.hint}`")] * bool(self.hint and not self.passed)
        paragraphs = "".join(f"<p>{paragraph}</p>" for paragraph in below)
        graph = self.graph._repr_html_() if self.graph else ""
        return f"<div><p><b>{escape(self._title)}</b></p><table>{rows}</table>{paragraphs}{graph}</div>"

    @property
    def _title(self) -> str:
        unit = "gradients right" if self.out_of == len(self.gradients) else "points"
        return f"{self.exercise}: {self.score:g} of {self.out_of:g} {unit}"

    @property
    def _kind(self) -> str:
        return "unfinished" if self.gradients and (self.problem or "").endswith((UNFINISHED, BLANK)) else "error"

    def _messages(self) -> list[tuple[Mark, str]]:
        """A slip that spoils several gradients is told once."""
        first = {mark.message: mark for mark in reversed(self.gradients)}
        return [
            (mark, mark.message if mark.right or first[mark.message] is mark else f"As for {first[mark.message].name}.")
            for mark in self.gradients if not (self.problem and mark.cause in ("raises", "missing") and not mark.right)
        ]

    def _links(self) -> dict[str, str]:
        return {mark.lesson: mark.link for mark in self.gradients if mark.lesson and mark.link}


def tidy(points: float) -> float:
    """To two decimals, and an int if it is whole."""
    return int(rounded) if (rounded := round(points, 2)) % 1 == 0 else rounded


def total(grades: Sequence[Grade]) -> tuple[float, float]:
    return tidy(sum(grade.score for grade in grades)), tidy(sum(grade.out_of for grade in grades))


def shown(grades: Sequence[Grade]) -> str:
    """One student's."""
    return "\n\n".join([*map(repr, grades), *["Total: {:g} of {:g}".format(*total(grades))] * (len(grades) > 1)])
