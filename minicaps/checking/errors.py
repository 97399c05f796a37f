"""What ends the check of a layer early. Each becomes a part of the report."""

import traceback

_NOT_THE_USERS = ("minicaps.checking.", "numpy.", "scipy.", "torch.")


class ContractError(Exception):
    """`backward` did not return what the contract asks for."""


class UncheckableError(TypeError):
    """Its one sentence says why no gradient can be compared."""


class BackwardError(Exception):
    """`backward` raised the error that is this one's cause."""


def no_output(y: object) -> UncheckableError:
    return UncheckableError(f"forward returned {y!r:.40} as its output, so there is nothing to differentiate.")


def told(error: BaseException) -> str:
    """In one line, with the last line of the user's that it passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS)]
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    return f"{text} (line {lines[-1]})" if lines else text
