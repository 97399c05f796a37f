"""A capsule network: the paper's on images of 17×17 or more, a small one below that."""

import argparse
from pathlib import Path
from typing import Any

import minicaps as mc
from minicaps.cli.common import at_least, save_figure

DEFAULT_DATA = "digits"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iterations", type=at_least(1), default=3, metavar="N", help="of routing (default: 3)")
    parser.add_argument("--gradient", choices=["exact", "stopped"], default="exact", help="through routing")
    parser.add_argument("--no-decoder", action="store_true", help="train on the margin loss alone")
    parser.add_argument("--shift", type=at_least(0), metavar="PIXELS", help="(default: 2, or 0 on small images)")
    parser.add_argument("--rate", type=float, help="Adam's first rate (default: 0.001, or 0.005 on small images)")


def plan(args: argparse.Namespace, data: mc.Dataset) -> tuple[mc.CapsNet, dict[str, Any]]:
    """The model, and the arguments of `fit`."""
    if data.x_train.ndim != 4:
        raise ValueError(f"a capsule network needs images, but {args.data} is a table of {data.x_train.shape[1]} columns")
    shape = data.x_train.shape[1:]
    options = {"decoder": None} if args.no_decoder else {}
    model = mc.CapsNet.for_images(
        shape, len(data.classes), iterations=args.iterations, gradient=args.gradient, seed=args.seed, **options
    )
    small = model.maps < 256
    epochs, batch_size = args.epochs or (15 if small else 8), args.batch_size or (32 if small else 128)
    rate = (0.005 if small else 0.001) if args.rate is None else args.rate
    if not 0 < rate < float("inf"):
        raise ValueError(f"--rate must be above 0 and finite, got {rate}")
    shift = (0 if small else 2) if args.shift is None else args.shift
    # The paper's exponential decay, a fifth off each epoch of MNIST, counted in steps so that short runs keep their rate.
    optimizer = mc.Adam(mc.ExponentialDecay(rate, 0.8, every=100 if small else 450))
    return model, {"epochs": epochs, "batch_size": batch_size, "optimizer": optimizer, "augment": mc.RandomShift(shift)}


def draw(model: mc.CapsNet, data: mc.Dataset, folder: Path) -> None:
    if model.decoder is not None:
        save_figure(folder / "reconstructions.png", "reconstructions", model, data.x_test)
