"""The small changes that undo the usual slips. One that makes every gradient right confirms its line."""

import ast
import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from minicaps.checking.lines.source import HOOK, hook_call

_OPPOSITE: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,), ast.Sub: (ast.Add,), ast.Mult: (ast.Div, ast.MatMult), ast.Div: (ast.Mult,),
    ast.MatMult: (ast.Mult,),
}
_COMPARISONS = (ast.Gt, ast.Lt, ast.GtE, ast.LtE), (ast.Eq, ast.NotEq)
_TWINS = {"sum": "mean", "mean": "sum", "max": "min", "min": "max", "argmax": "argmin", "argmin": "argmax",
          "maximum": "minimum", "minimum": "maximum", "sin": "cos", "cos": "sin", "ones_like": "zeros_like"}
_EXTENSIONS = {
    "floats": [
        ("-_", "sign", 1), ("_.T", "transposed", 1), ("_.swapaxes(-1, -2)", "transposed", 1),
        ("~_", "mask", 1), ("_[::-1]", "reordered", 2), ("1 - _", "formula", 2), ("1 + _", "formula", 2),
        ("_ - 1", "formula", 2), ("_ ** 2", "formula", 2), ("2 * _", "scale", 4), ("_ / 2", "scale", 4),
    ],
    "whole": [("_ + 1", "operand", 1), ("_ - 1", "operand", 1), ("-_", "operand", 1)],
    "container": [("_[::-1]", "reordered", 2)],
}


class Edit(NamedTuple):
    old: Any
    new: Any
    cause: str
    cost: int = 0  # 0 changes what is there; more adds something, which can also make up for a slip elsewhere


def reworded(node: Any) -> Iterator[Edit]:
    """Changes that bring in no other value."""
    target: Any = getattr(node, "target", None) or getattr(node, "targets", [None])[0]
    if isinstance(node, ast.Assign) and len(node.targets) == 1 and not isinstance(target, ast.Tuple):
        yield Edit(node, ast.AugAssign(target, ast.Add(), node.value), "overwritten")
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):
        yield Edit(node.value, _expression("_.copy()", node.value), "mutates")
    if isinstance(target, ast.Subscript) and isinstance(getattr(node, "op", ast.Add()), ast.Add):
        index = ast.Subscript(ast.Constant(HOOK), target.slice, ast.Load())
        yield Edit(node, ast.Expr(hook_call("add_at", target.value, index, node.value)), "overwritten", 1)
    if isinstance(node, ast.AugAssign):
        yield Edit(node, ast.Assign([node.target], node.value), "formula")
        for op in _OPPOSITE.get(type(node.op), ()):
            yield Edit(node, ast.AugAssign(node.target, op(), node.value), _cause_of(op))
    if isinstance(node, ast.BinOp):
        for op in _OPPOSITE.get(type(node.op), ()):
            yield Edit(node, ast.BinOp(node.left, op(), node.right), _cause_of(op))
        if not isinstance(node.op, ast.Add | ast.Mult):
            cause = "sign" if isinstance(node.op, ast.Sub) else "operand"
            yield Edit(node, ast.BinOp(node.right, node.op, node.left), cause)
        for kept, dropped in (node.left, node.right), (node.right, node.left):
            yield Edit(node, kept, "formula", not isinstance(dropped, ast.Constant))
    if isinstance(node, ast.UnaryOp):
        yield Edit(node, node.operand, "sign" if isinstance(node.op, ast.USub) else "mask")
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        others = [op for kin in _COMPARISONS if type(node.ops[0]) in kin for op in kin]
        yield from (Edit(node, ast.Compare(node.left, [op()], node.comparators), "mask") for op in others)
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield Edit(node, node.value, "transposed")
    if isinstance(node, ast.Tuple | ast.List):  # of results, of axes, or of names to unpack into
        yield from (Edit(node, type(node)(parts, node.ctx), "operand") for parts in _exchanged(node.elts))
    if isinstance(node, ast.Constant):
        yield from _other_constants(node)
    if isinstance(node, ast.Call):
        yield from _other_calls(node)


def extended(node: Any, kind: str) -> Iterator[Edit]:
    """A value with a sign, a transpose or a constant that it lacks."""
    for form, cause, cost in _EXTENSIONS[kind]:
        yield Edit(node, _expression(form, node), cause, cost)


def replaced_throughout(statement: Any, node: Any, other: str) -> Iterator[Edit]:
    """A value that a formula has twice is mistaken twice, as in x * (1 - x) for y * (1 - y)."""
    formula, text = getattr(statement, "value", None) or getattr(statement, "body", None), ast.unparse(node)
    if not isinstance(formula, ast.expr) or any(isinstance(part, ast.comprehension) for part in ast.walk(formula)):
        return
    same = [part for part in ast.walk(formula) if ast.unparse(part) == text]
    if len(same) > 1 and same[0] is node:
        pattern = rf"(?<![\w.'\"]){re.escape(text)}(?!\w)"
        yield Edit(formula, parsed(re.sub(pattern, other, ast.unparse(formula))), "operand", 1)


def scaled(node: Any, k: float) -> Edit:
    """By a whole number or its root, if `k` is near one."""
    size, operator = (abs(k), "*") if abs(k) > 1 else (1 / abs(k), "/")
    forms = [(round(size), f"{round(size)}"), (round(size**2) ** 0.5, f"{round(size**2)} ** 0.5")]
    factor = next((text for n, text in forms if abs(n / size - 1) < 1e-3 and size < 30), None)
    form = f"{'-' * (k < 0)}_ {operator} {factor}" if factor else f"{k:g} * _"
    return Edit(node, _expression(form, node), "scale", 4)


def joined(node: Any, other: Any) -> Iterator[Edit]:
    """A value with a factor or a term that it lacks."""
    yield from (Edit(node, ast.BinOp(node, op(), other), "missing-factor", 3) for op in (ast.Mult, ast.Div))
    yield from (Edit(node, ast.BinOp(node, op(), other), "missing-path", 3) for op in (ast.Add, ast.Sub))
    yield Edit(node, ast.BinOp(other, ast.Sub(), node), "missing-path", 3)


def divided(node: Any, other: Any) -> Edit:
    return Edit(node, ast.BinOp(node, ast.Div(), other), "missing-factor", 3)


def parsed(expression: str) -> Any:
    return ast.parse(expression, mode="eval").body


def _other_constants(node: ast.Constant) -> Iterator[Edit]:
    value = node.value
    if isinstance(value, bool):
        yield Edit(node, ast.Constant(not value), "axis")
    elif isinstance(value, int):
        others = {value - 1, value + 1, -value, -2, -1, 0, 1, 2, 3} - {value}
        yield from (Edit(node, ast.Constant(n), "formula") for n in others)
    elif isinstance(value, float):
        yield from (Edit(node, ast.Constant(n), "formula", 1) for n in (value - 1, value + 1, 2 * value, value / 2))
    elif isinstance(value, str) and "->" in value:  # einsum's letters
        for i, j in combinations(range(len(value)), 2):
            if value[i:j + 1].isalpha():
                yield Edit(node, ast.Constant(value[:i] + value[j] + value[i + 1:j] + value[i] + value[j + 1:]), "axis")


def _other_calls(node: ast.Call) -> Iterator[Edit]:
    function, arguments, keywords = node.func, node.args, node.keywords
    yield from (Edit(node, ast.Call(function, others, keywords), "operand") for others in _exchanged(arguments))
    if isinstance(function, ast.Name) and function.id in ("range", "reversed"):
        yield Edit(node, _expression("reversed(list(_))", node), "reordered", 1)
    if not isinstance(function, ast.Attribute):
        return
    if twin := _TWINS.get(function.attr):
        cause = "scale" if twin in ("sum", "mean") else "formula"
        yield Edit(node, ast.Call(ast.Attribute(function.value, twin, ast.Load()), arguments, keywords), cause)
    if function.attr in ("transpose", "swapaxes", "t"):
        yield Edit(node, function.value, "transposed")
    if function.attr in ("sum", "mean"):
        keep = ast.keyword("keepdims", ast.Constant(True))
        given = {keyword.arg for keyword in keywords}
        more = [[keep]] * ("keepdims" not in given)
        if not given & {"axis", "dim"} and len(arguments) < 2:
            axes = [ast.keyword("axis", ast.Constant(axis)) for axis in (0, 1, -1)]
            more += [[axis, *kept] for axis in axes for kept in ([], *more[:1])]
        yield from (Edit(node, ast.Call(function, arguments, [*keywords, *added]), "axis", 1) for added in more)


def _exchanged(parts: list[Any]) -> Iterator[list[Any]]:
    return ([parts[{i: j, j: i}.get(n, n)] for n in range(len(parts))] for i, j in combinations(range(len(parts)), 2))


def _cause_of(op: type) -> str:
    return "sign" if op in (ast.Add, ast.Sub) else "formula"


def _expression(form: str, node: Any) -> Any:
    """`form`, with `node` in place of its `_`."""
    tree: Any = ast.parse(form, mode="eval")
    for holder in list(ast.walk(tree)):
        for field, value in ast.iter_fields(holder):
            if getattr(value, "id", None) == "_":
                setattr(holder, field, node)
            elif field == "args" and value and getattr(value[0], "id", None) == "_":
                value[0] = node
    return tree.body
