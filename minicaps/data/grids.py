"""A text file or a workbook as rows of text."""

import csv
import re
import zipfile
from itertools import islice
from typing import Any, NamedTuple

from minicaps.data.numerals import count_numbers
from minicaps.data.reading import Reading, listed, places_of
from minicaps.nn.memory import require

WORKBOOKS = (".xlsx", ".xlsm")
ROWS_TO_JUDGE = 100
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_CELL_BYTES = 80  # as a Python string in a list and in an array, and then as a number


class Grid(NamedTuple):
    rows: dict[int, list[str]]  # by their numbers in the file; none is blank
    form: str
    decimal: str | None = None  # the mark, if the file's format fixes it


def read_grid(path: Any, reading: Reading) -> Grid:
    is_workbook = path.suffix.lower() in WORKBOOKS
    reading.uses(path, "label", "ignore", "keep", "decimal", "sheet" if is_workbook else "encoding")
    return _workbook(path, reading) if is_workbook else _text(path, reading)


def _text(path: Any, reading: Reading) -> Grid:
    before = reading.earlier.get("encoding")
    not_text = (
        f"{path} is not {reading.encoding or 'UTF-8'} text. Name its encoding with --encoding: "
        + (f"the training table's was {before}." if before else "Excel saves CSV in one such as cp1252, or in utf-16.")
    )
    try:
        text = path.read_text(encoding=reading.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(not_text) from error
    except LookupError as error:
        raise ValueError(f"--encoding {reading.encoding} is unknown; some are utf-8, utf-16 and cp1252") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(not_text if line == 1 else f"{path}, row {line}: a NUL character. Remove it.")
    lines = text.split("\n")
    separator = _separator(lines)
    require(_CELL_BYTES * text.count(separator) + 2 * len(text), f"reading {path}", "Save fewer rows.")
    try:
        return Grid(_split(lines, separator), f"cells between {_SEPARATORS[separator]}")
    except csv.Error as error:
        raise ValueError(f"{path}, {error}") from error


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    rows: list[list[str]] = []
    reader = csv.reader((f"{line}\n" for line in (*lines, "end")), delimiter=separator, skipinitialspace=True)
    try:
        rows.extend([cell.strip() for cell in row] for row in reader)
    except csv.Error:  # the cell has grown past the module's limit
        rows.append([])
    if rows.pop() != ["end"]:
        raise csv.Error(f"row {len(rows) + 1}: a quotation mark is opened and never closed")
    return {number: row for number, row in enumerate(rows, 1) if any(row)}


def _separator(lines: list[str]) -> str:
    """The one that gives most numbers in a typical row. "1,5;2,5" ties, and so the order matters."""
    sample = list(islice((line for line in lines if line.strip(" \t,;")), ROWS_TO_JUDGE))
    unquoted = [re.sub(r'"[^"]*"', "0", line).replace('"', "") for line in sample]

    def score(separator: str) -> float:
        if separator != " " and sum(line.count(separator) for line in unquoted) < len(sample) / 2:
            return -1
        counts = sorted(map(count_numbers, _split(unquoted, separator).values()))
        typical = counts[len(counts) // 2] if counts else 0
        return typical + (separator == "\t" and typical > 0)  # spaces would also split a label such as "class 1"

    return max(_SEPARATORS, key=score)


def _workbook(path: Any, reading: Reading) -> Grid:
    import pandas as pd  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:  # a cell takes some 30 bytes of XML
            require(5 * sum(entry.file_size for entry in archive.infolist()), f"reading {path}", "Save fewer rows.")
        frames = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (MemoryError, ImportError, PermissionError):
        raise
    except Exception as error:  # openpyxl's errors share no base class
        raise ValueError(f"{path} is cut off, has a password, or is no .xlsx workbook ({error})") from error
    sheets = {
        name: {n: cells for n, row in enumerate(frame.to_numpy(), 1) if any(cells := [str(c).strip() for c in row])}
        for name, frame in frames.items()
    }
    name = _sheet(path, sheets, reading)
    if others := [repr(other) for other, rows in sheets.items() if rows and other != name]:
        reading.account["left out"].append(f"the sheet {listed(others)}")
    has_fractions = any(isinstance(cell, float) for cell in frames[name].to_numpy().flat)
    return Grid(sheets[name], f"the sheet {name!r}", "." if has_fractions else None)


def _sheet(path: Any, sheets: dict[str, dict[int, list[str]]], reading: Reading) -> str:
    names = list(sheets)
    if reading.sheet is not None:
        if not (found := places_of(reading.sheet, names)):
            raise ValueError(f"{path} has no sheet {reading.sheet!r}; it has {listed(map(repr, names))}")
        return names[found[0]]
    tables = [name for name, rows in sheets.items() if any(map(count_numbers, rows.values()))]
    if len(tables) > 1:
        raise ValueError(f"{path} has numbers on the sheets {listed(map(repr, tables))}. Choose one with --sheet.")
    return (tables or names)[0]
