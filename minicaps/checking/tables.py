"""Rows of text, the first a header, laid out for a terminal or a notebook."""

from collections.abc import Sequence
from html import escape


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def html_table(rows: Sequence[Sequence[str]], title: str, below: str = "") -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = (f'<{tag} style="text-align:left;padding-right:1em">{escape(cell)}</{tag}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    table = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    return f"<div><p><b>{escape(title)}</b></p><table>{table}</table>{below}</div>"
