"""Who was set which exercises, from a teacher's table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from unicodedata import normalize

from minicaps.data.grids import read_grid
from minicaps.data.reading import Reading
from minicaps.exercises.catalogue import Known, find
from minicaps.exercises.marking.submissions import Submission


def read_assigned(path: Path, files: Sequence[Submission], known: Known) -> dict[str, list[str]]:
    """By student. One who handed in nothing has the table's name, and one who is not in the table no entry."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not there")
    try:
        rows = read_grid(path, Reading()).rows
    except ValueError as error:
        raise ValueError(f"{path} cannot be read. Save it as CSV in UTF-8, with a row for each student.") from error
    headers = {n: [_key(cell).removesuffix("s") for cell in row] for n, row in rows.items()}
    if not (start := next((n for n, row in headers.items() if {"student", "exercise"} <= set(row)), 0)):
        raise ValueError(f"{path} needs a row of headings with student and exercise")
    assigned = defaultdict[str, list[str]](list)
    for n, row in ((n, dict(zip(headers[start], row, strict=False))) for n, row in rows.items() if n > start):
        name, exercises = row.get("student", ""), row.get("exercise", "").replace(",", " ").replace(";", " ").split()
        try:
            if not (name and exercises):
                raise ValueError("a student and an exercise are both needed")
            assigned[_student(name, row.get("id", ""), files)] += [find(each, known).name for each in exercises]
        except ValueError as error:
            raise ValueError(f"{path}, row {n}: {error}") from error
    return {student: [*dict.fromkeys(names)] for student, names in assigned.items()}


def _student(name: str, number: str, files: Sequence[Submission]) -> str:
    """A number decides, where the table and the files both have one."""
    if numbered := [file.student for file in files if file.number and file.number in (number, name)]:
        return numbered[0]
    meant = {
        file.student for file in files if not (number and file.number)
        and _key(name) in map(_key, (file.student, file.student.rpartition("/")[2].removesuffix(f" ({file.number})")))
    }
    if len(meant := {name} & meant or meant) > 1:
        raise ValueError(f"{name!r} may be {' or '.join(map(repr, sorted(meant)))}. Write which, or add a column id.")
    return min(meant, default=f"{name} ({number})" if number else name)


@cache  # each row is compared with each file
def _key(name: str) -> str:
    """Without case, accents, punctuation or the order of the words: "Núñez, José" is "jose nunez"."""
    return " ".join(sorted(re.findall(r"\w+", re.sub(r"[\u0300-\u036f'’]", "", normalize("NFKD", name).casefold()))))
