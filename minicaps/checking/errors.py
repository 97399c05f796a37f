"""What ends the check of a layer early. Each becomes a part of the report."""

import traceback
from pathlib import Path

import numpy as np


class ContractError(Exception):
    """`backward` did not return what the contract asks for."""


class UncheckableError(TypeError):
    """Its one sentence says why no gradient can be compared."""


class BackwardError(Exception):
    """`backward` raised the error that is this one's cause."""


def told(error: BaseException) -> str:
    """In one line, with the last line of the user's that it passed through."""
    packages = (str(Path(np.__file__).parent), str(Path(__file__).parent))
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(packages)]
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    return f"{text} (line {lines[-1]})" if lines else text
