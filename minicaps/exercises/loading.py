"""Running a student's code, as far as an exercise's two passes need it."""

import __future__

import ast
import sys
from collections.abc import Container
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minicaps.exercises.reading import Cells, Mention, Statement, mentions_in, place_in_words, statements_in

_FILLING = ("append", "extend", "insert", "update", "setdefault", "add")


class Loaded(NamedTuple):
    backward: Any
    forward: Any
    remarks: list[str]


def loaded(cells: Cells, exercise: str, known: Container[str]) -> Loaded:
    """The last definition counts, of the function that the exercise's last check names, or else of `backward`.

    Raises SyntaxError if that definition is not Python. Any other statement that fails is skipped.
    """
    statements = list(statements_in(cells))
    own, end = _part(exercise, statements, list(mentions_in(statements, known)))
    names = [name for s in statements for name in _sets(s.node) if "backward" in name]
    backward = "backward" if "backward" in names or not names else names[-1]  # such as `relu_backward`
    passes = backward, backward.replace("backward", "forward")
    passes = (own.backward, own.forward) if own and own.backward else passes
    earlier = set().union(*(_sets(s.node) for s in statements[:end]))
    later = [s for s in statements[len(statements[:end]):] if _sets(s.node).isdisjoint({*earlier, *passes})]
    needed = _needed([*statements[:end], *later], {"sys", *_reads(ast.parse("({}), ({})".format(*passes)))})

    last = {name: statement for statement in needed for name in _sets(statement.node)}
    for error in filter(None, (statement.error for name, statement in last.items() if name != passes[1])):
        raise error
    needed = [statement for statement in needed if not statement.error]
    remarks = []
    module = sys.modules["answer"] = ModuleType("answer")
    vars(module).update(__file__="answer.py", np=np)  # as after %pylab
    for file, node, _ in needed:
        try:
            exec(compile(ast.Module([node], []), file, "exec", __future__.annotations.compiler_flag), vars(module))
        except (Exception, SystemExit) as error:
            said = f"{type(error).__name__}: {str(error)[:100]}".strip(": ")
            remarks.append(f"{place_in_words(file, node.lineno).capitalize()} failed, and was skipped ({said}).")
    return Loaded(_value(passes[0], module), _value(passes[1], module), remarks[:3])


def _part(exercise: str, statements: list[Statement], mentions: list[Mention]) -> tuple[Mention | None, int | None]:
    """The mention that counts, and where the exercise's part ends: at the next EXERCISE line, or else at its check."""
    own, others = ([m for m in mentions if (m.exercise == exercise) == is_own] for is_own in (True, False))

    def is_stray(check: Mention) -> bool:  # repeated after another exercise, which may have taken the function's name
        start = max((other.place for other in others if other.place < check.place), default=0)
        is_repeated = check.backward and any(m.backward == check.backward for m in own if m.place < start)
        return bool(is_repeated) and not any(check.backward in _sets(s.node) for s in statements[start:check.place])

    own = [mention for mention in own if not is_stray(mention)]
    if not (own and others):
        return [None, *own][-1], None
    last = own[-1]
    following = next((other for other in others if other.place > last.place), None)
    has_lines = any(not mention.backward for mention in own) and not (following and following.backward)
    if last.backward and not has_lines:
        return last, last.place
    return last, following.place if following else None


def _value(expression: str, module: ModuleType) -> Any:
    with suppress(Exception):
        return eval(expression, vars(module))
    return None


def _needed(statements: list[Statement], names: set[str]) -> list[Statement]:
    """Those that set any of `names`, those that set what these read, and so on."""
    chosen = [statement for statement in statements if _sets(statement.node) & {"*", *names}]
    more = set().union(*(_reads(statement.node) for statement in chosen)) - names
    return _needed(statements, names | more) if more else chosen


def _sets(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return {name}
        case ast.alias(name, other):
            return {other or name.partition(".")[0]}
        case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name), _, ast.Store()):
            return {name}
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) | ast.Attribute(ast.Name(name)), f))) if f in _FILLING:
            return {name}
    return set().union(*map(_sets, ast.iter_child_nodes(node)))


def _reads(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    names = set().union(*map(_reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        names -= {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
        names -= {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return names
