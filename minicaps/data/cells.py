"""A text file as a grid of cells: its separator, its title and header rows, and its decimal mark."""

import io
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

NUMBER = r"[+-]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][+-]?\d+)?"
LABEL_NAMES = ("label", "labels", "class", "classes", "target", "y", "category", "species")
_MISSING = ("", "?", "-", "na", "n/a", "nan", "null", "none", "#n/a")
_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+"
_SPACES = r"\s+"
_ROWS_TO_JUDGE = 100


class Cells(NamedTuple):
    path: str
    rows: Any                # a data frame of text; a row's index is its number in the file
    names: list[str] | None  # the header
    separator: str

    def column(self, j: int) -> str:
        return f"column {self.names[j]!r}" if self.names and self.names[j] else f"column {j} (counted from 0)"

    def refuse(self, bad: Any, j: int, problem: str) -> None:
        """Raise at the first row that `bad` marks, if any."""
        if bad.any():
            row = bad.idxmax()
            raise ValueError(f"{self.path}, row {row}, {self.column(j)}: {problem.format(repr(self.rows[j][row]))}")

    def numbers(self, columns: list[int]) -> np.ndarray:
        """Those columns as float32 (rows, columns)."""
        for j in columns:
            if not (is_number := self.rows[j].str.fullmatch(NUMBER)).all():
                missing = self.rows[j][(~is_number).idxmax()].lower() in _MISSING
                self.refuse(~is_number, j, "a value is missing ({}). Fill it in, or remove the row." if missing else (
                    "{} is not a number. Every column but the label must hold numbers: encode it, or remove it."
                ))
        with_commas = [j for j in columns if self.rows[j].str.contains(",", regex=False).any()]
        if with_commas:
            self._check_decimal_commas(columns, with_commas)
        text = [self.rows[j].str.replace(",", ".") if j in with_commas else self.rows[j] for j in columns]
        values = np.stack([column.to_numpy(np.float64) for column in text], axis=1)
        for j, too_large in zip(columns, np.abs(values.T) > 1e37, strict=True):
            self.refuse(self.rows[j].ne("") & too_large, j, "{} is too large for float32")
        return values.astype(np.float32)

    def _check_decimal_commas(self, columns: list[int], with_commas: list[int]) -> None:
        first = self.rows[with_commas[0]].str.contains(",", regex=False)
        if any(self.rows[j].str.contains(".", regex=False).any() for j in columns):
            self.refuse(first, with_commas[0], "{} has a comma, and other numbers have a point. Use one decimal mark.")
        if self.separator != ";" and all(self.rows[j].str.fullmatch(f"{_THOUSANDS}|[^,]*").all() for j in with_commas):
            self.refuse(first, with_commas[0], "in {} the comma may mark decimals or thousands. Use a decimal point.")


def read_cells(path: Any, label: str | None = None) -> Cells:
    """`label` is a name that the header, if there is one, is known to hold."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save the table as CSV in UTF-8.") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save the table as CSV in UTF-8.")
    separator = _separator(text)
    try:
        grid = _grid(text, separator)
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as a table: {error}") from error
    start = _first_data_row(grid, label)
    if start is None:
        raise ValueError(f"{path} holds no rows of numbers")

    above, rows = grid.iloc[:start], grid.iloc[start:]
    filled = rows.ne("")
    width = int(np.median(filled.shape[1] - filled.to_numpy()[:, ::-1].argmax(axis=1)) + 0.5)  # of most rows
    names = _header(above.iloc[-1].tolist(), width, rows) if len(above) else None
    if titles := above.index[:-1 if names else None].tolist():
        warnings.warn(f"{path}: row {', '.join(map(str, titles))} is taken as a title, and left out", stacklevel=2)
    width = len(names) if names else width
    if (too_long := filled.iloc[:, width:].any(axis=1)).any():
        raise ValueError(f"{path}, row {too_long.idxmax()}: more cells than the {width} of the other rows")
    kept = [j for j in range(width) if filled[j].any() or (names and names[j])]
    return Cells(
        str(path), rows[kept].set_axis(range(len(kept)), axis=1), names and [names[j] for j in kept], separator
    )


def _grid(text: str, separator: str) -> Any:
    """Every row that is not blank, with its cells stripped and padded to one length."""
    import pandas as pd  # slow to import

    count = (lambda line: len(line.split())) if separator == _SPACES else (lambda line: line.count(separator))
    grid = pd.read_csv(
        io.StringIO(text), sep=separator, names=range(max(map(count, text.split("\n"))) + 1), dtype=str,
        keep_default_na=False, skip_blank_lines=False, skipinitialspace=separator != "\t", index_col=False,
    )
    grid = grid.fillna("").apply(lambda column: column.str.strip()).set_axis(range(1, len(grid) + 1))
    return grid[grid.ne("").any(axis=1)]


def _numbers_in(grid: Any) -> np.ndarray:
    return np.array([sum(bool(re.fullmatch(NUMBER, cell)) for cell in row) for row in grid.to_numpy()], int)


def _separator(text: str) -> str:
    """The one that gives most numbers in a typical row. "1,5;2,5" ties, and so the order matters."""
    sample = "\n".join([line for line in text.split("\n") if line.strip(" \t,;")][:_ROWS_TO_JUDGE])

    def score(separator: str) -> float:
        if separator != _SPACES and sample.count(separator) < (sample.count("\n") + 1) / 2:
            return -1
        try:
            counts = np.sort(_numbers_in(_grid(sample, separator)))
        except ValueError:
            return -1
        typical = counts[len(counts) // 2] if len(counts) else 0
        return typical + (separator == "\t" and typical > 0)  # spaces would also split a label such as "class 1"

    return max(("\t", ";", "|", ",", _SPACES), key=score)


def _first_data_row(grid: Any, label: str | None) -> int | None:
    top = grid.iloc[:_ROWS_TO_JUDGE]
    counts = _numbers_in(top)
    if not counts.any():
        return None
    start = int(np.argmax(counts >= np.median(counts[counts > 0]) / 2))
    while start and _is_data_with_gaps(top, start - 1):
        start -= 1
    first, below = [cell for cell in top.iloc[start] if cell], top.iloc[start + 1:]
    if len(below):  # a header may be made of numbers: wavelengths, or pandas' default names
        own_words = [cell.casefold() for j, cell in enumerate(top.iloc[start]) if cell and cell not in set(below[j])]
        names_the_label = any(w in (*LABEL_NAMES, label) and not re.fullmatch(NUMBER, w) for w in own_words)
        counts_up = counts[start] >= 3 and first[:counts[start]] == [str(j) for j in range(counts[start])]
        start += names_the_label or counts_up
    return start


def _is_data_with_gaps(grid: Any, row: int) -> bool:
    """A row with no word but a label is no title or header. It is refused later, by name."""
    cells, below = grid.iloc[row], grid.iloc[row + 1:]
    words = {j: cell for j, cell in cells.items() if cell.lower() not in _MISSING and not re.fullmatch(NUMBER, cell)}
    return len(words) <= 1 and all(cell in set(below[j]) for j, cell in words.items())


def _header(cells: list[str], width: int, rows: Any) -> list[str] | None:
    """The row above the data, if it names the columns and is not a title."""
    while not cells[-1]:
        cells = cells[:-1]
    named = sum(map(bool, cells))
    if len(cells) == width - 1 == named > 1 and rows[0].is_unique and rows[0].str.isdecimal().all():
        return ["", *cells]  # R writes no name above its row names
    return cells if len(cells) == width and named >= min(2, width) else None
