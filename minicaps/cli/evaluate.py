"""Score a saved model on samples that it was not trained on, and say which those are."""

import argparse
import sys
from collections import Counter

import numpy as np

import minicaps as mc
from minicaps.cli import digests
from minicaps.cli.common import add_data, add_device, add_plain, format_scores, reading_options
from minicaps.cli.inputs import check_range, conformed, load_model, stored_layout
from minicaps.data.dataset import subset
from minicaps.data.reading import listed, warn
from minicaps.training.progress import passes_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL_FILE")
    add_data(parser, default=None)
    add_device(parser)
    add_plain(parser)


def run(args: argparse.Namespace) -> int:
    model = load_model(args.model, args.device, args.plain)
    split = model.metadata.get("split", {})
    data = mc.load_dataset(args.data, seed=split.get("seed", 0), layout=stored_layout(model), **reading_options(args))
    rows = data.layout["read"].get("rows")
    has_same_labels = digests.of_labels(data) == split.get("fingerprint")
    if split.get("per_class") and has_same_labels and "samples" not in model.metadata:
        data, rows = data.per_class(split["per_class"], split["seed"]), None
    data = conformed(data, model)
    x, labels = data.all_samples(), np.concatenate([data.labels_train, data.labels_test])

    if "samples" in model.metadata:
        found = digests.digests(x, labels, data.classes)
        chosen, why = _by_samples(found, data, model.metadata["samples"])
        digests.warn_of_earlier_training(model.metadata["samples"], [found[i] for i in chosen])
    elif data.is_drawn and split and not has_same_labels:
        chosen, why = np.arange(len(x)), "is not the training data, to judge by its labels"
    else:
        chosen, why = np.arange(len(data.x_train), len(x)), "has a test part"
        if data.is_drawn:
            why = "has the training data's labels" if split else "may be the training data, and is split at random"
    rows = rows and [rows[i] for i in chosen]
    x, labels = subset(x, chosen), labels[chosen]
    check_range(model, x, args.data, rows)
    scores = mc.evaluate(model, x, labels, per_class=True)

    total, unit = len(data.x_train) + len(data.x_test), "rows" if x.ndim == 2 else "samples"
    which = f"all {total:,} {unit}" if len(x) == total else f"{len(x):,} of its {total:,} {unit}"
    named = f", rows {listed(sorted(rows), 300)}" if rows and len(x) < total else ""
    print(f"{args.model}: {passes_of(model)}", file=sys.stderr)
    print(f"{args.data} {why}: scoring {which}{named}", file=sys.stderr)
    print(format_scores({f"test_{name}": score for name, score in scores.items()}))
    return 0


def _by_samples(found: list[bytes], data: mc.Dataset, record: dict[str, str]) -> tuple[np.ndarray, str]:
    """The samples to score, as places in `data.all_samples()`; and the reason."""
    trained_on = digests.unpacked(record, "train")
    if digests.of_whole(found) == record["whole"]:
        return _beyond(trained_on, found), "is the data that the model was trained on, so only its test part counts"
    offered = np.arange(0 if data.is_drawn else len(data.x_train), len(found))
    seen = np.array([found[i] in trained_on for i in offered])
    why = "is not the training data" + ("" if data.is_drawn else ", and has a test part of its own")
    if seen.any() and data.is_drawn and not seen.all() and len(trained_on) > 0.9 * trained_on.total():
        return offered[~seen], f"holds {seen.sum():,} of the training samples, which are left out"
    if seen.any():  # where training samples repeat each other, new ones may equal them by chance
        warn(f"{seen.sum():,} of the {len(seen):,} samples to score equal training samples, so the scores may flatter")
    return offered, "holds training samples alone" if seen.all() else why


def _beyond(trained_on: Counter[bytes], found: list[bytes]) -> np.ndarray:
    """A sample that was trained on once and is here twice counts once."""
    places = []
    for place, digest in enumerate(found):
        trained_on[digest] -= 1
        places += [place] * (trained_on[digest] < 0)
    return np.array(places)
