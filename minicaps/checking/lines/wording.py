"""What the search found, in a student's words."""

import ast
import re

import numpy as np

from minicaps.checking.diagnosis import factor_in_words
from minicaps.checking.lines.paths import Story
from minicaps.checking.lines.recording import Value, ancestors
from minicaps.checking.lines.repairs import Repair
from minicaps.checking.lines.review import Review
from minicaps.checking.lines.source import Place
from minicaps.checking.names import listed
from minicaps.checking.subject import Subject

_LONGEST = 60
_OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "plus"), ast.Sub: ("-", "minus"), ast.Mult: ("*", "multiplied by"), ast.Div: ("/", "divided by"),
    ast.MatMult: ("@", "@"),
}
_OF_CAUSE = {
    "sign": "a sign in this line is wrong.",
    "scale": "a constant factor in this line is wrong.",
    "transposed": "this line lacks a transpose, or has one too many.",
    "axis": "an axis or an index in this line is wrong.",
    "operand": "this line uses one value where it needs another.",
    "missing-factor": "a factor is missing from this line.",
    "missing-path": "a term is missing from this line.",
    "overwritten": "this line overwrites a gradient that it should add to.",
    "mask": "the condition in this line picks the wrong entries.",
    "reordered": "this line takes things in the wrong order.",
}


def quoted(value: Value) -> str:
    return _code(value.site.node)


def of_cause(cause: str) -> str:
    return _OF_CAUSE.get(cause, "this line computes a wrong value, though all that it starts from is right.")


def of_shapes(raised: Value) -> str:
    """The arrays that a statement had read when it raised."""
    shapes = {quoted(v): v.array.shape for v in raised.parents if v.array is not None and not v.is_new and v.array.ndim}
    return f"There, {listed([f'{name} is {shape}' for name, shape in shapes.items()])}." if shapes else ""


def of_first_wrong(wrong: Value, at: Value | None, finding: str | None) -> str:
    """`finding` is what a rule said about that value."""
    start = f"{quoted(wrong)} is the first wrong value"
    if at is None:
        return f"{start}."
    if np.size(at.array) != np.size(wrong.array):
        return f"{start}: it has shape {np.shape(wrong.array)}, and {quoted(at)} has {np.shape(at.array)}."
    is_misused = not (wrong.is_new or wrong.site.assigns)
    start = f"{quoted(wrong)} is used here as" if is_misused else f"{start}: it should be"
    end = f"but {re.sub('^the gradient ', 'it ', finding)}" if finding else "and is not that."
    return f"{start} the gradient at {quoted(at)}, {end}"


def of_story(story: Story, subject: Subject) -> str:
    value, line = quoted(story.value), story.value.site.line
    if story.operand:
        return f"The step from {quoted(story.operand)} to {value} in line {line} has a derivative, and backward leaves it out."
    if story.k == 0:
        return (f"Your gradient is what you would get if {value} were a constant in line {line}. That use of it adds a "
                "term, and backward lacks it.")
    if story.k == -1:
        return f"The term that comes back through {value} in line {line} has the wrong sign; the others are right."
    factor, why = factor_in_words(story.k, subject, 1e-4)
    return f"The term that comes back through {value} in line {line} is {factor} times what it should be.{why}"


def of_repair(repair: Repair) -> str:
    if isinstance(repair.edit.new, ast.Expr):
        return ("An index that occurs twice is written only once by = or +=. With np.add.at(array, index, terms), or "
                "index_add_ in PyTorch, the gradient is right.")
    if repair.edit.cause == "overwritten":
        return "With += in place of =, the gradient is right."
    return f"{_change(repair)}, the gradient is right."


def _change(repair: Repair) -> str:
    old, new = repair.edit.old, repair.edit.new
    if isinstance(new, ast.BinOp) and new.left is old and isinstance(new.right, ast.Name | ast.Attribute | ast.Subscript):
        return f"With {_code(old)} {_OPERATORS[type(new.op)][1]} {_code(new.right)}"
    if isinstance(old, ast.BinOp) and (new is old.left or new is old.right):
        return f"Without {_code(old.right if new is old.left else old.left)} in {_code(old)}"
    if isinstance(old, ast.BinOp) and isinstance(new, ast.BinOp) and new.left is old.left:
        return f"With {_OPERATORS[type(new.op)][0]} in place of the {_OPERATORS[type(old.op)][0]} before {_code(old.right)}"
    return "With `{1}` in place of `{0}`".format(*repair.texts)


def _code(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text if len(text) <= _LONGEST else text[:_LONGEST - 1] + '…'}`"


def of_right_values(review: Review, wrong: Value, line: Place) -> str:
    """The gradients that are computed before the wrong line, and the terms within it."""
    right = [v for v in review.run.values[:wrong.time] if v not in review.upstream and review.is_judged(v)
             and v in review.carriers and review.is_right(v)]
    last = {v.site.text: v for v in review.run.values[:wrong.time] if v.site.assigns}
    names = [quoted(v) for v in last.values() if v in right and v.site.place != line and v.site.text != wrong.site.text
             and isinstance(v.site.node, ast.Name)]
    own = set(ancestors([wrong], lambda v: v.site.statement is wrong.site.statement))
    terms = [v for v in right if v in own and v.is_new and v.site.place == line and not v.in_place]
    terms = [v for v in terms if not any(user in terms or user.array is v.array for user in review.users[v])]
    sentences = []
    for found, words in (names[-6:], "Before it"), (list(dict.fromkeys(map(quoted, terms))), "Within the line"):
        sentences += [f"{words}, {listed(found)} {'is' if len(found) == 1 else 'are'} right."] if found else []
    return " ".join(sentences)


def of_places(places: list[Place]) -> str:
    lines = sorted({place.line for place in places})
    return f"The numbers point to lines {listed(list(map(str, lines)))}, and cannot tell them apart." * (1 < len(lines) < 5)
