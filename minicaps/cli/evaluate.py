"""Score a saved model on the test part of a data set."""

import argparse

import minicaps as mc
from minicaps.cli.common import add_data_and_device, format_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL_FILE")
    add_data_and_device(parser, default_data=None)


def run(args: argparse.Namespace) -> int:
    model = mc.load(args.model)
    if not isinstance(model, mc.Model):
        raise ValueError(f"{args.model} holds a {type(model).__name__} with no loss; save a Model to evaluate it")
    model.to(args.device)
    data = mc.load_dataset(args.data)
    print(format_scores(mc.evaluate(model, data.x_test, data.labels_test)))
    return 0
