"""An exception in a student's code, told with the shapes that met in it."""

import ast
import linecache
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from minicaps.checking.errors import is_blank
from minicaps.checking.lines.source import Place
from minicaps.checking.names import listed
from minicaps.exercises.catalogue import Exercise
from minicaps.exercises.grades import BLANK, UNFINISHED
from minicaps.exercises.shapes import Shape, axes_of, shape_of, sizes_in_words
from minicaps.exercises.trials import ReturnError, Trial


def explained(exercise: Exercise, trials: list[Trial], files: set[str]) -> tuple[Place | None, str]:
    """For trials that raised. The place is the last in `files` that the first of them passed through."""
    error = trials[0].error
    assert error is not None
    stop = _last_stop(error, files)
    plain = str(error) if isinstance(error, ReturnError) else f"{type(error).__name__}: {str(error).strip()[:300]}"
    if stop is None:
        return None, plain
    file = stop.tb_frame.f_code.co_filename
    place = Place(file, stop.tb_lineno, linecache.getline(file, stop.tb_lineno).strip())
    if is_blank(error):
        return place, UNFINISHED if _has_work(stop) else BLANK
    if isinstance(error, NameError):
        plain += f". Backward sees only {exercise.upstream}, what the cache holds, and what it has computed so far."
    elif "to unpack" in plain and place.code.endswith("= cache"):
        cache = stop.tb_frame.f_locals.get("cache")
        plain += f". Forward puts {f'{len(cache)} values' if isinstance(cache, tuple) else 'one value'} in the cache."
    elif isinstance(error, TypeError) and "^" in place.code.partition("#")[0]:
        plain = "In Python, ^ is no power: that is written **."
    elif "Cannot cast ufunc" in plain and "float64" in plain:
        plain = "The array that this line writes into holds integers or booleans, and cannot take fractions."
    elif isinstance(error, ValueError | IndexError):
        with suppress(Exception):  # then NumPy's own words will do
            plain = _with_shapes(error, trials, stop, files) or plain
    return place, plain


def _last_stop(error: BaseException | None, files: set[str]) -> TracebackType | None:
    last, stop = None, error.__traceback__ if error else None
    while stop:
        last, stop = stop if stop.tb_frame.f_code.co_filename in files else last, stop.tb_next
    return last


def _has_work(stop: TracebackType) -> bool:
    """Whether a line before it computes anything."""
    lines = range(stop.tb_frame.f_code.co_firstlineno, stop.tb_lineno)
    with suppress(SyntaxError):
        return any(isinstance(node, ast.BinOp | ast.Call) and node.lineno in lines for node in _nodes(stop))
    return True


def _with_shapes(error: BaseException, trials: list[Trial], stop: TracebackType, files: set[str]) -> str:
    node, operands = _operation(stop)
    alike = [(t.draw, s.tb_frame) for t in trials if (s := _last_stop(t.error, files)) and _span(s) == _span(stop)]
    draws = [draw for draw, _ in alike]
    shapes: dict[str, list[Shape]] = {}
    for operand in operands:
        values = [_value(operand, frame) for _, frame in alike]
        if all(isinstance(value, np.ndarray | np.generic) for value in values):
            shapes[ast.unparse(operand)] = [value.shape for value in values]
    if not shapes:
        return ""
    told = listed([f"`{text}`{_origin(text, stop)} is {shape_of(each, draws)}" for text, each in shapes.items()])
    said, axes = str(error), [axes_of(each, draws) for each in shapes.values()]
    if said.startswith(("matmul", "shapes")) and len(axes) == 2 and all(axes) and axes[0][-1] != axes[1][-2:][0]:
        rule = f"A matrix product needs equal inner sizes, and here they are {axes[0][-1]} and {axes[1][-2:][0]}."
    elif "einsum" in ast.unparse(getattr(node, "func", ast.Pass())):
        rule = "Each array needs one letter for each of its axes, and a letter must stand for one size throughout."
        rule = rule if "operand" in said and "output" not in said else f"{said.strip()}."
    elif "broadcast" in said and isinstance(node, ast.BinOp):
        rule = ("NumPy lines shapes up from the right, and each pair of sizes must be equal or hold a 1. Is an axis "
                "of size 1 missing, or was another operation meant?")
    elif "broadcast" in said and isinstance(node, ast.AugAssign | ast.Subscript):
        rule = "What is written must fit the place that it is written into."
    else:
        return f"{type(error).__name__}: {said.strip()}. There {told}, with {sizes_in_words(draws[0])}."
    if any(axis.isdigit() and int(axis) > 1 for own in axes for axis in own):
        told += f", with {sizes_in_words(draws[0])}"
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr == "T" and np.ndim(_value(part.value, stop.tb_frame)) > 2:
            rule += " Mind that `.T` reverses all the axes of an array, not only the last two."
            break
    return f"The shapes do not fit: {told}. {rule}"


def _span(stop: TracebackType) -> tuple[int | None, ...]:
    return next(islice(stop.tb_frame.f_code.co_positions(), stop.tb_lasti // 2, None))


def _nodes(stop: TracebackType) -> Iterator[Any]:
    tree = ast.parse("".join(linecache.getlines(stop.tb_frame.f_code.co_filename)))
    return (node for node in ast.walk(tree) if hasattr(node, "lineno"))


def _operation(stop: TracebackType) -> tuple[ast.AST, list[ast.expr]]:
    """What was being done when it raised, and to what."""
    line, last_line, column, last_column = _span(stop)
    ending = [n for n in _nodes(stop) if (n.end_lineno, n.end_col_offset) == (last_line, last_column)]
    node = next((n for n in reversed(ending) if (n.lineno, n.col_offset) == (line, column)), ending[-1])
    values = [n.value for n in _nodes(stop) if isinstance(n, ast.Assign) and n.lineno == node.lineno]
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return node, [left, right]
        case ast.Call(function, arguments):
            parts = (part for argument in arguments for part in getattr(argument, "elts", [argument]))
            return node, [getattr(function, "value", function), *parts]
        case ast.Subscript(array, _, ast.Store()) if values:
            return node, [array if _value(node, stop.tb_frame) is None else node, values[0]]
        case ast.Subscript(array):
            return node, [array]
    return node, []


def _value(node: ast.AST, frame: FrameType) -> Any:
    with suppress(Exception):
        return eval(ast.unparse(node), frame.f_globals | dict(frame.f_locals))
    return None


def _origin(name: str, stop: TracebackType) -> str:
    """The slip is often in the line that made an operand."""
    lines = [
        node.lineno for node in _nodes(stop) if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
        and stop.tb_frame.f_code.co_firstlineno < node.lineno < stop.tb_lineno and ast.unparse(node.value) != "cache"
    ]
    return f", from line {max(lines)}," if lines else ""
