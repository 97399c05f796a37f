"""Check some gradients, then train all three methods on bundled data. Offline, in under a minute."""

import argparse
from pathlib import Path

import numpy as np

import minicaps as mc
from minicaps.cli.common import save_figure
from minicaps.cli.gradcheck import check_built_in

_CHECKED = ["dense", "conv2d", "squash", "routed-capsules", "margin-loss", "two-directional", "orthogonality-loss"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("minicaps-demo"), metavar="DIR", help="(default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    args.out.mkdir(parents=True, exist_ok=True)
    print("Hand-derived gradients against central differences\n")
    all_right = check_built_in(_CHECKED, as_json=False)
    print("\nTraining, and accuracy on held-out samples\n", flush=True)
    digits = mc.load_dataset("digits")
    _capsules(digits, args.out / "capsules.png")
    _two_directional(digits, args.out / "two_directional.png")
    _orthogonal(mc.load_dataset("wine"), args.out / "orthogonal.png")
    return 0 if all_right else 1


def _capsules(data: mc.Dataset, figure: Path) -> None:
    model = mc.CapsNet.for_images((8, 8, 1), 10, reconstruction_weight=0.005)
    _train("capsules, digits", model, data, epochs=10, rate=0.01, figure=figure)
    save_figure(figure, "reconstructions", model, data.x_test)


def _two_directional(data: mc.Dataset, figure: Path) -> None:
    network = mc.Sequential(
        mc.Conv2D(1, 16, 3, seed=0), mc.ReLU(), mc.Reshape((36, 16)),  # positions × channels
        mc.TwoDirectional((36, 16), (12, 12)), mc.ReLU(), mc.Flatten(), mc.Dense(144, 10, seed=1),
    )
    _train("Two-Directional, digits", mc.Model(network, mc.CrossEntropy()), data, epochs=20, rate=0.01, figure=figure)
    save_figure(figure, "two_directional_weights", network[3])


def _orthogonal(data: mc.Dataset, figure: Path) -> None:
    scale = mc.Standardize(13).fit(data.x_train)
    data = data._replace(x_train=scale(data.x_train)[..., np.newaxis], x_test=scale(data.x_test)[..., np.newaxis])
    model = mc.OrthogonalCNN((13, 1), 3)
    _train("orthogonal features, Wine", model, data, epochs=100, rate=0.02, figure=figure)
    save_figure(figure, "branch_features", model, data.x_test, data.labels_test, data.classes)


def _train(title: str, model: mc.Model, data: mc.Dataset, epochs: int, rate: float, figure: Path) -> None:
    schedule = mc.CosineDecay(rate, steps=epochs * -(-len(data.x_train) // 32), warm_up=20)
    optimizer = mc.Adam(schedule)
    mc.fit(model, data.x_train, data.labels_train, epochs=epochs, batch_size=32, optimizer=optimizer, progress=False)
    accuracy = np.mean(model.predict(data.x_test) == data.labels_test)
    parameters = sum(array.size for array in model.params.values())
    print(f"{title:<26} {accuracy:6.1%} of {len(data.x_test):>3}  {parameters:>7,} parameters  {figure}", flush=True)
