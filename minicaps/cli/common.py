"""What several commands share."""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minicaps.data.named import NAMED
from minicaps.training.files import write_atomically


def at_least(minimum: int) -> Callable[[str], int]:
    """An argument type."""

    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, got {text!r}")
        return int(text)

    return whole_number


def add_data_and_device(parser: argparse.ArgumentParser, default_data: str | None) -> None:
    parser.add_argument(
        "--data", default=default_data, required=default_data is None, metavar="NAME_OR_PATH",
        help=f"{', '.join(NAMED)}, or a folder of IDX files" + (" (default: %(default)s)" if default_data else ""),
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", type=str.lower)


def save_figure(path: Path, draw: str, *arguments: Any) -> None:
    """Draw `plots.<draw>(*arguments)` into a PNG file, with no window."""
    import matplotlib.pyplot as plt  # slow to import, and most commands draw nothing

    from minicaps import plots

    plt.switch_backend("agg")
    figure, content = getattr(plots, draw)(*arguments), io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    plt.close(figure)
    write_atomically(path, content.getvalue())


def format_scores(scores: dict[str, float]) -> str:
    return "\n".join(f"test_{name} {value:.4f}" for name, value in scores.items())
