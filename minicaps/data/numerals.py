"""Numbers as people write them. A table has one decimal mark, and may group thousands with the other."""

import re
from collections.abc import Iterable

OTHER_MARK = {".": ",", ",": "."}
_GAPS = " \xa0\u202f\u2009'’"  # between thousands, with either decimal mark
WRITTEN_WITH = {
    mark: re.compile(
        rf"[+−-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)(?:[{mark}]\d{'*' if mark == '.' else '+'})?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    ).fullmatch
    for mark, other in OTHER_MARK.items()
}
PLAIN = {mark: str.maketrans(f"{mark}−", ".-", other + _GAPS) for mark, other in OTHER_MARK.items()}
is_error = re.compile(r"#(N/A|N/V|NV|N/D|Н/Д|[^\W\d_]+[!?]|DIV/0!)", re.IGNORECASE).fullmatch  # of a spreadsheet


def is_number(cell: str) -> bool:
    return bool(WRITTEN_WITH["."](cell) or WRITTEN_WITH[","](cell))


def count_numbers(cells: Iterable[str]) -> int:
    return sum(map(is_number, cells))


def is_missing(cell: str) -> bool:
    return cell.lower() in ("", "?", "-", "na", "n/a", "nan", "null", "none", "<na>") or bool(is_error(cell))
