"""Train a network, and leave the model, its scores and its figures in a folder."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import minicaps as mc
from minicaps.backend import device_module
from minicaps.cli import train_capsnet
from minicaps.cli.common import add_data_and_device, at_least, format_scores, save_figure
from minicaps.training.files import write_atomically
from minicaps.training.parallel import is_leader, launched_world

# Each has DEFAULT_DATA, add_arguments(parser), plan(args, data) and draw(model, data, folder).
_METHODS = {"capsnet": train_capsnet}
_MODEL, _CHECKPOINT = "model.safetensors", "checkpoint.safetensors"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = parser.add_subparsers(title="methods", metavar="METHOD", required=True)
    for name, method in _METHODS.items():
        sub = methods.add_parser(name, help=method.__doc__, description=method.__doc__)
        sub.set_defaults(method=method)
        add_data_and_device(sub, method.DEFAULT_DATA)
        sub.add_argument("--out", type=Path, default=Path("run"), metavar="DIR", help="(default: %(default)s)")
        sub.add_argument("--epochs", type=at_least(1), metavar="N", help="(default: by the size of the data)")
        sub.add_argument("--batch-size", type=at_least(1), metavar="N", help="(default: by the size of the data)")
        sub.add_argument("--limit", type=at_least(1), metavar="N", help="train on N samples of the training set")
        sub.add_argument("--seed", type=at_least(0), default=0, metavar="N")
        earlier = sub.add_mutually_exclusive_group()
        earlier.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR")
        earlier.add_argument("--overwrite", action="store_true", help="replace an earlier run in DIR")
        method.add_arguments(sub)


def run(args: argparse.Namespace) -> int:
    world = launched_world(args.device)
    device_module(args.device)
    _check_folder(args)
    data = mc.load_dataset(args.data)
    train, held_out = _choose_samples(data.labels_train, args.limit, args.seed)
    model, settings = args.method.plan(args, data)
    model.to(args.device).metadata["classes"] = list(data.classes)
    parameters = sum(array.size for array in model.params.values())
    if is_leader(world):
        args.out.mkdir(parents=True, exist_ok=True)
        print(f"{type(model).__name__}: {parameters:,} parameters, {len(train):,} training samples", file=sys.stderr)

    try:
        history = mc.fit(
            model, data.x_train[train], data.labels_train[train], **settings, seed=args.seed, world=world,
            validation=(data.x_train[held_out], data.labels_train[held_out]) if len(held_out) else None,
            checkpoint=args.out / _CHECKPOINT, resume=args.resume,
        )
    except mc.DivergedError as error:
        if not is_leader(world):
            return 1
        mc.save(model, args.out / _MODEL)
        raise mc.DivergedError(f"{error} It is saved as {args.out / _MODEL}.") from error
    if is_leader(world):
        _write_results(args, model, data, {"parameters": parameters, "train_samples": len(train), "history": history})
    return 0


def _check_folder(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.out.is_dir():
        raise NotADirectoryError(f"--out {args.out} is a file; name a folder")
    earlier = [name for name in (_MODEL, _CHECKPOINT) if (args.out / name).exists()]
    if earlier and not args.overwrite and not (args.resume and _CHECKPOINT in earlier):
        ways = "--resume to go on with it, --overwrite" if _CHECKPOINT in earlier else "--overwrite"
        raise FileExistsError(f"{args.out} holds an earlier run. Add {ways} to replace it, or choose another --out.")


def _choose_samples(labels: np.ndarray, limit: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation indices. Validation takes a tenth, at most 2,000, and gives way to `--limit`."""
    wanted = min(limit or len(labels), len(labels))
    spare = len(labels) - wanted if limit else len(labels)
    train, held_out = mc.split_indices(labels, min(2000, wanted // 10, spare), seed)
    return train[mc.split_indices(labels[train], min(wanted, len(train)), seed)[1]], held_out


def _write_results(args: argparse.Namespace, model: mc.Model, data: mc.Dataset, record: dict[str, Any]) -> None:
    mc.save(model.eval(), args.out / _MODEL)
    scores = mc.evaluate(model, data.x_test, data.labels_test)
    metrics = {f"test_{name}": value for name, value in scores.items()} | {"seed": args.seed, **record}
    write_atomically(args.out / "metrics.json", f"{json.dumps(metrics, indent=2)}\n".encode())
    save_figure(args.out / "curves.png", "curves", record["history"])
    args.method.draw(model, data, args.out)
    print(format_scores(scores))
