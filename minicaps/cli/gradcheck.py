"""Check hand-written gradients: those of the library, or those in a file of your own."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import minicaps as mc
from minicaps.checking.tables import text_table
from minicaps.checking.user_file import check_file
from minicaps.cli.built_in import built_in_cases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a layer's name or a Python file (default: all layers)")
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")


def run(args: argparse.Namespace) -> int:
    if args.name is None:
        return 0 if check_built_in(list(built_in_cases()), args.json) else 1
    if args.name.lower().endswith(".py"):
        with redirect_stdout(sys.stderr):  # the file's own printing is no result
            reports = check_file(Path(args.name))
    else:
        reports = {name: mc.gradcheck(*built_in_cases()[name]()) for name in _matching(args.name)}
    print(_json(reports) if args.json else "\n\n".join(f"{name}\n{report}" for name, report in reports.items()))
    return 0 if all(reports.values()) else 1


def check_built_in(names: Sequence[str], as_json: bool) -> bool:
    """Print a line for each of the library's layers; true if all pass."""
    cases = built_in_cases()
    reports = {name: mc.gradcheck(*cases[name]()) for name in names}
    rows = [["layer", "verdict", "relative error", "gradients", "notes"]]
    for name, report in reports.items():
        error = max(result.error or 0 for result in report.results)
        gradients = [result.name for result in report.results if not result.layer]
        listed = ", ".join(gradients) if len(gradients) <= 3 else f"{len(gradients)} arrays"
        rows.append([name, report.verdict, f"{error:.0e}", listed, ", ".join(sorted({n.topic for n in report.notes}))])
    print(
        _json(reports) if as_json else text_table(rows if any(row[-1] for row in rows[1:]) else [r[:-1] for r in rows])
    )
    return all(reports.values())


def _matching(name: str) -> list[str]:
    """`TwoDirectional`, `two_directional` and `two-directional` are one name; a part finds all that have it."""
    plain = {case: case.replace("-", "") for case in built_in_cases()}
    wanted = re.sub(r"[-_ ]", "", name.lower())
    found = [case for case in plain if plain[case] == wanted] or [case for case in plain if wanted in plain[case]]
    if not found:
        raise ValueError(f"no layer is called {name!r}. Give a .py file, or one of: {', '.join(plain)}")
    return found


def _json(reports: dict[str, mc.Report]) -> str:
    return json.dumps({name: report.to_dict() for name, report in reports.items()}, indent=2)
