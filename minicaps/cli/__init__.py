"""The `minicaps` command. Results go to standard output; progress and errors go to standard error."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NoReturn

from minicaps import DeviceError, DivergedError, TooLargeError, __version__
from minicaps.cli import demo, evaluate, exercise, gradcheck, predict, train


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="minicaps", description="Neural networks with every backward pass derived by hand.")
    parser.add_argument("--version", action="version", version=f"minicaps {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, gradcheck, train, evaluate, predict, exercise):
        name = command.__name__.rpartition(".")[2]
        sub = commands.add_parser(name, help=(command.__doc__ or "").partition("\n")[0], description=command.__doc__)
        sub.set_defaults(run=command.run)
        command.add_arguments(sub)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no ∂, nor every label's script
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parser.parse_args(arguments)
    say_once = cache(lambda text: print(f"warning: {text}", file=sys.stderr))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say_once(str(message))
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in a script that the font lacks
            warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; we check the memory instead
            return args.run(args)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt as error:
        return _stop(_with_notes(f"interrupted. {error}".strip(), error), 130)
    except (ValueError, OSError, ImportError, DeviceError, DivergedError, TooLargeError) as error:
        return _stop(_with_notes(str(error), error))
    except MemoryError as error:
        return _stop(f"out of memory ({error}). Lower --batch-size or --image-size.")


def _with_notes(message: str, error: BaseException) -> str:
    for note in getattr(error, "__notes__", ()):
        message += f"{'' if message.endswith('.') or note.startswith('(') else '.'} {note}"
    return message


def _stop(message: str, status: int = 1) -> int:
    print(f"error: {message}", file=sys.stderr, flush=True)
    return status
