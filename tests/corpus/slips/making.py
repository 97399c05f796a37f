"""One-line slips in a backward pass, made from its source. Every line keeps its number.

The backward pass is every function with "backward" or "grad" in its name.
"""

import ast
import copy
from contextlib import suppress
from dataclasses import dataclass

KINDS = ("drop a term", "flip a sign", "swap an operand", "change an axis", "= for +=")
NATURAL = "natural"

_SUMS = (ast.Add, ast.Sub)
_PRODUCTS = (ast.Mult, ast.Div)
_ORDERED = (ast.Sub, ast.Div, ast.MatMult)
_MATRIX_PRODUCTS = {"dot", "matmul", "mm", "outer"}
_REDUCTIONS = {"sum", "mean", "max", "var"}


@dataclass(frozen=True)
class Slip:
    kind: str
    line: int     # the first line that was changed
    lines: range  # all the lines of its statement
    source: str   # the whole file, with the slip


def mechanical(source):
    """Every slip of the five kinds, each once."""
    makers = dict(zip(KINDS, (_drop, _flip, _swap, _axis, _overwrite), strict=True))
    slips, known = [], {ast.dump(ast.parse(source))}
    for function in ast.walk(ast.parse(source)):
        if not (isinstance(function, ast.FunctionDef) and ("backward" in function.name or "grad" in function.name)):
            continue
        for statement in _statements(function):
            names = _locals(function, statement)
            for node in _parts(statement):
                for kind, make in makers.items():
                    for old, text in make(node, names):
                        slipped = _replace(source, old, text)
                        if (tree := ast.dump(ast.parse(slipped))) not in known:
                            known.add(tree)
                            slips.append(Slip(kind, _changed(source, slipped), _lines(statement), slipped))
    return slips


def natural(source, pairs):
    """A slip for each `(right text, wrong text)`."""
    slips = []
    for right, wrong in pairs:
        if source.count(right) != 1 or "\n" in right + wrong:
            raise ValueError(f"{right!r} must occur once, on one line")
        line = source[: source.index(right)].count("\n") + 1
        lines = next(_lines(s) for s in _statements(ast.parse(source)) if line in _lines(s))
        slips.append(Slip(NATURAL, line, lines, source.replace(right, wrong)))
    return slips


# Where slips go


def _statements(tree):
    return [n for n in ast.walk(tree) if isinstance(n, ast.stmt) and not isinstance(n, ast.FunctionDef | ast.ClassDef)]


def _head(statement):
    """A loop or a branch without its body."""
    return getattr(statement, "iter", getattr(statement, "test", statement))


def _parts(statement):
    return ast.walk(_head(statement))


def _lines(statement):
    return range(statement.lineno, _head(statement).end_lineno + 1)


def _locals(function, statement):
    """The variables that have a value when the statement is first reached."""
    names = {argument.arg for argument in function.args.args}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.lineno < statement.lineno:
            names.add(node.id)
    return sorted(names - {"self", "ctx", "cache", "_"})


def _changed(source, slipped):
    pairs = zip(source.split("\n"), slipped.split("\n"), strict=True)
    return next(number for number, (before, after) in enumerate(pairs, 1) if before != after)


def _replace(source, node, text):
    """The source with `text` in the node's place. Blank lines pad a node that spanned several."""
    lines = source.encode().split(b"\n")  # a node's columns count bytes
    first, last = node.lineno - 1, node.end_lineno - 1
    before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
    text += "\n" * (last - first)

    def put(text):
        return b"\n".join([*lines[:first], before + text.encode() + after, *lines[last + 1 :]]).decode()

    if isinstance(node, ast.stmt):
        return put(text)
    bare, bracketed = put(text), put(f"({text})")
    with suppress(SyntaxError):
        if ast.dump(ast.parse(bare)) == ast.dump(ast.parse(bracketed)):
            return bare  # as a person would write it
    return bracketed


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return ast.unparse(changed)


def _is(node, operators):
    return isinstance(node, ast.BinOp) and isinstance(node.op, operators)


def _called(node):
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def _on_module(call):
    return isinstance(call.func.value, ast.Name) and call.func.value.id in ("np", "torch")


# The five kinds. Each yields (a node, the text to put in its place).


def _drop(node, names):
    if _is(node, _SUMS + _PRODUCTS):
        yield node, ast.unparse(node.left)
        if _is(node, ast.Sub):
            yield node, ast.unparse(ast.UnaryOp(ast.USub(), node.right))
        elif _is(node, ast.Div):
            yield node, _with(node, left=ast.Constant(1))
        else:
            yield node, ast.unparse(node.right)


def _flip(node, names):
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, _SUMS):
        yield node, _with(node, op=ast.Sub() if isinstance(node.op, ast.Add) else ast.Add())
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield node, ast.unparse(node.operand)
    if isinstance(node, ast.Assign | ast.Return) and _is(node.value, (*_PRODUCTS, ast.MatMult)):
        first = node.value
        while _is(first, (*_PRODUCTS, ast.MatMult)):
            first = first.left
        if not isinstance(first, ast.UnaryOp):
            yield first, ast.unparse(ast.UnaryOp(ast.USub(), first))


def _swap(node, names):
    if _is(node, _ORDERED):
        yield node, _with(node, left=node.right, right=node.left)
    elif _called(node) in _MATRIX_PRODUCTS and _on_module(node):
        yield node, _with(node, args=node.args[::-1])
    elif _called(node) in _MATRIX_PRODUCTS:
        yield node, _with(node, func=ast.Attribute(node.args[0], node.func.attr), args=[node.func.value])
    for operand in _operands(node):
        while isinstance(operand, ast.Subscript) or (isinstance(operand, ast.Attribute) and operand.attr == "T"):
            operand = operand.value
        if isinstance(operand, ast.Name) and operand.id in names:
            yield from ((operand, name) for name in names if name != operand.id)


def _operands(node):
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.AugAssign):
        return [node.value]
    if isinstance(node, ast.Call):
        return [*node.args, node.func.value] if _called(node) else node.args
    return []


def _axis(node, names):
    if not isinstance(node, ast.Call):
        return
    axes = [keyword.value for keyword in node.keywords if keyword.arg in ("axis", "dim")]
    if _called(node) in _REDUCTIONS:
        axes += node.args[1:2] if _on_module(node) else node.args[:1]
    elif _called(node) in ("swapaxes", "unsqueeze"):
        axes += node.args
    for axis in axes:
        entries = axis.elts if isinstance(axis, ast.Tuple) else [axis]
        used = [ast.unparse(entry) for entry in entries]
        for entry in entries:
            if ast.unparse(entry).lstrip("-").isdigit():
                value = ast.literal_eval(entry)
                others = (0, -2) if value == -1 else (1, -1) if value == 0 else (value - 1, value + 1)
                yield from ((entry, str(other)) for other in others if str(other) not in used)


def _overwrite(node, names):
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        yield node, f"{ast.unparse(node.target)} = {ast.unparse(node.value)}"
