"""A table's columns as numbers, with one decimal mark for all of them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from minicaps.data.cells import Cells
from minicaps.data.numerals import OTHER_MARK, PLAIN, WRITTEN_WITH, count_numbers, is_missing, is_number
from minicaps.data.reading import Reading, listed, warn

_NAMES = {".": "point", ",": "comma"}
_SAY_WHICH = "Say which is the decimal mark: --decimal point, or --decimal comma."
_reads_both_ways = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch  # 1.065
_is_under_a_thousand = re.compile(r"[+−-]?[1-9]\d{0,2}").fullmatch


def read_numbers(cells: Cells, columns: list[int], reading: Reading) -> tuple[np.ndarray, dict[str, Any]]:
    """Those columns as float64 (rows, columns), and the marks that they have, for a layout."""
    distinct = {j: set(cells.columns[j]) for j in columns}
    fitting = [m for m, fits in WRITTEN_WITH.items() if all(all(map(fits, found)) for found in distinct.values())]
    marks = {m for m in OTHER_MARK if any(m in cell for found in distinct.values() for cell in found)}
    if cells.decimal and reading.decimal not in (None, cells.decimal):
        warn(f"--decimal has no effect on {cells.path}, whose cells hold numbers and not text")
    told = cells.decimal or reading.decimal
    if not fitting or (told and told not in fitting):
        _refuse(cells, columns, told)
    mark = told or (_decimal_mark(cells, distinct, fitting, marks, reading.earlier) if marks else ".")

    def value(cell: str) -> float:
        return float(cell.translate(PLAIN[mark]))

    values = np.empty((len(cells.rows), len(columns)))
    for j, column in zip(columns, values.T, strict=True):
        of_cell = {cell: value(cell) for cell in distinct[j]}
        column[:] = [of_cell[cell] for cell in cells.columns[j]]
    if np.abs(values).max() > 1e37:
        raise ValueError(f"{cells.first(columns, lambda cell: abs(value(cell)) > 1e37)} is too large for float32")
    roles = {mark: f"a decimal {_NAMES[mark]}", OTHER_MARK[mark]: f"a {_NAMES[OTHER_MARK[mark]]} between thousands"}
    reading.account["numbers"] = " and ".join(role for m, role in roles.items() if m in marks) or "whole numbers"
    return values, {"decimal": mark if marks else None, "marks": sorted(marks)}


def _decimal_mark(
    cells: Cells, distinct: dict[int, set[str]], fitting: list[str], marks: set[str], earlier: Mapping[str, Any]
) -> str:
    """The only one that every cell allows; or the training table's; or the usual one, if only a scale hangs on it."""
    uneven = [j for j, found in distinct.items() if _may_hide_thousands(found)]
    seen = set(earlier.get("marks", ()))
    if len(fitting) == 2 and not marks <= seen:
        example, has_semicolons = cells.first([*uneven, *distinct], _reads_both_ways), "semicolons" in cells.form
        if uneven or not (marks == {"."} or (marks == {","} and has_semicolons)) or earlier.get("marks") == []:
            raise ValueError(f"{example} has a mark that may stand for decimals or thousands. {_SAY_WHICH}")
        if marks == {"."} and has_semicolons:
            warn(f"{example} is read with a decimal point. If the point marks thousands, add --decimal comma.")
        return next(iter(marks))

    mark = fitting[0] if len(fitting) == 1 else earlier["decimal"]
    other = OTHER_MARK[mark]
    if other in marks and not (other in seen and mark == earlier["decimal"]):
        with_decimals = [j for j, found in distinct.items() if any(mark in cell for cell in found)]
        if stray := cells.first(with_decimals, lambda cell: other in cell and _reads_both_ways(cell)):
            raise ValueError(f"{stray} has a {_NAMES[other]}, and others in its column a {_NAMES[mark]}. {_SAY_WHICH}")
        if grouped := cells.first(distinct, lambda cell: other in cell and _reads_both_ways(cell)):
            warn(f"{grouped} is read as {grouped.text.replace(other, '')}, since the table has decimal {_NAMES[mark]}s")
    if doubtful := cells.first(uneven, lambda cell: mark in cell):
        warn(f"{doubtful} is read with the table's decimal {_NAMES[mark]}, though its column looks like thousands")
    return mark


def _may_hide_thousands(column: set[str]) -> bool:
    """As 990 beside 1.065, with no 0.5 or 2.25."""
    all_alike = all(_reads_both_ways(cell) for cell in column if "." in cell or "," in cell)
    return all_alike and any(map(_reads_both_ways, column)) and any(map(_is_under_a_thousand, column))


def _refuse(cells: Cells, columns: list[int], told: str | None) -> None:
    if bad := cells.first(columns, lambda cell: not is_number(cell)):
        or_ignore = f"or train with --ignore {cells.typed(bad.column)}."
        if bad.text and bad.text == cells.name(bad.column):
            raise ValueError(f"{bad} is not a number. The row repeats the header: remove it.")
        if not is_missing(bad.text):
            of_words = [j for j in columns if j != bad.column and not count_numbers(set(cells.columns[j]))]
            more = f" Nor does {listed(map(cells.title, of_words))} hold numbers." * bool(of_words)
            raise ValueError(f"{bad} is not a number. Write the column as bare numbers, {or_ignore}{more}")
        advice = f"Fill it in, remove the row, {or_ignore} {cells.note_on_gaps}".strip()
        raise ValueError(f"{bad.place}: a value is missing ({bad.text!r}). {advice}")
    every_cell = [cell for j in columns for cell in cells.columns[j]]
    mark = told or max(OTHER_MARK, key=lambda m: sum(bool(WRITTEN_WITH[m](cell)) for cell in every_cell))
    bad = cells.first(columns, lambda cell: not WRITTEN_WITH[mark](cell))
    raise ValueError(f"{bad} does not fit the decimal {_NAMES[mark]} of this table. Use one decimal mark.")
