"""Heads on frozen ResNet-18 feature maps of photographs, over random splits with 20 training pictures a class.

    python benchmarks/flowers.py [--data FOLDER] [--out runs]

Every head gets the same optimiser, schedule, epochs and search for its rate. The search uses only the first split's
training pictures: 15 a class to train on, and 5 to validate on.
"""

from functools import partial

import numpy as np
from common import column, once, paired, parser, print_table, spread

import minicaps as mc
from minicaps import plots, recipes
from minicaps.two_directional.backbones import BACKBONES

HEADS = {  # settings, and the number of splits
    "average pooling": ({"head": "average"}, 10),
    "Two-Directional, averaging start": ({"start": "average"}, 10),
    "Two-Directional, identity start": ({"start": "identity"}, 10),
    "dense, 37 wide": ({"head": "dense", "width": 37}, 10),
    "dense, 37 wide, no dropout": ({"head": "dense", "width": 37, "dropout": 0}, 10),
    "dense, 4096 wide": ({"head": "dense"}, 3),
}
RATES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


def feature_maps(source, folder):
    """The data set, with each sample as its row in an array of feature maps."""
    backbone = BACKBONES["resnet18"]
    data = mc.load_dataset(source).with_format(
        mc.PictureFormat(backbone.input_shape, backbone.short_side, backbone.resample)
    )
    if not (path := folder / "maps.npy").exists():
        model = mc.TwoDirectionalCNN("resnet18", head="average")
        mc.load_pretrained(model)
        np.save(path, model.feature_maps(data.all_samples()))
    maps = np.load(path)
    train, test = np.split(np.arange(len(maps)), [len(data.x_train)])
    return maps, data._replace(x_train=train, x_test=test)


def train(settings, maps, data, rate, seed, figures=None):
    model = mc.TwoDirectionalCNN("resnet18", len(data.classes), seed=seed, **settings)
    head, arguments = model.head_model(), recipes.frozen_backbone(model, len(data.x_train), None, None, rate)
    try:
        mc.fit(head, maps[data.x_train], data.labels_train, **arguments, seed=seed, progress=False)
    except mc.DivergedError:
        return {"accuracy": 0.0, "mean_class_accuracy": 0.0, "map": 0.0}
    if figures:
        plots.two_directional_weights(head["hidden1"]).savefig(figures / "two_directional_weights.png", dpi=90)
        plots.position_weights(head["hidden1"], (7, 7)).savefig(figures / "two_directional_positions.png", dpi=90)
    scores = mc.evaluate(head, maps[data.x_test], data.labels_test, per_class=True)
    return scores | {"parameters": sum(array.size for array in head.params.values())}


def best_rate(accuracy_at):
    """From 0.01, move to the better neighbour until there is none."""
    here = RATES.index(0.01)
    while True:
        best = max(range(max(here - 1, 0), min(here + 2, len(RATES))), key=lambda i: (accuracy_at(RATES[i]), i == here))
        if best == here:
            return RATES[here]
        here = best


def main():
    options = parser(__doc__)
    options.add_argument("--data", default="flowers-102")
    args = options.parse_args()
    folder = args.out / "flowers"
    folder.mkdir(parents=True, exist_ok=True)
    maps, data = feature_maps(args.data, folder)
    first = data.per_class(20, seed=0)
    kept, held_out = mc.split_indices(first.labels_train, len(first.x_train) // 4)
    tuning = mc.Dataset(*(a[part] for part in (kept, held_out) for a in first[:2]), data.classes)

    rows, runs = [], {}
    for name, (settings, splits) in HEADS.items():
        def validation_accuracy(rate, name=name, run=partial(train, settings, maps, tuning)):  # noqa: B008
            return once(folder, f"{name}, rate {rate}", partial(run, rate, 0))["accuracy"]

        rate, drawn = best_rate(validation_accuracy), args.out if settings == {"start": "average"} else None
        runs[name] = ours = [
            once(folder, f"{name}, split {k}", partial(train, settings, maps, data.per_class(20, k), rate, k, drawn))
            for k in range(splits)
        ]
        control = column(runs["average pooling"][:splits], "accuracy")
        rows.append([
            name, f"{ours[0]['parameters']:,}", rate, splits,
            *(spread(column(ours, score)) for score in ("accuracy", "mean_class_accuracy", "map")),
            paired(column(ours, "accuracy"), control), f"{column(ours, 'cpu_seconds').mean():.0f}",
        ])
    print_table(["head", "parameters", "rate", "splits", "accuracy", "mean per-class", "mAP", "against average pooling",
                 "CPU seconds"], rows)
    wide = column(runs["dense, 4096 wide"], "accuracy")
    for name in ("Two-Directional, averaging start", "Two-Directional, identity start"):
        print(f"{name} against dense, 4096 wide: {paired(column(runs[name], 'accuracy')[:len(wide)], wide)}")


if __name__ == "__main__":
    main()
