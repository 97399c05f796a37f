"""Heads on a frozen backbone's feature maps of photographs, over random splits with 20 training pictures a class.

    python experiments/flowers.py [--data FOLDER] [--out runs] [--backbone vgg16] [--classes N] [--heads WORD...]

Every head gets the same optimiser, schedule and epochs. On ResNet-18 each also gets a search for its rate, which uses
only the first split's training pictures: 15 a class to train on, and 5 to validate on.
VGG-16 takes the rates that the command chooses.
"""

from functools import partial

import numpy as np
from common import column, once, paired, parser, print_table, spread

import minicaps as mc
from minicaps import plots, recipes

HEADS = {  # settings, the number of splits, and the rate that the search starts from
    "resnet18": {
        "average pooling": ({"head": "average"}, 10, 1),
        "Two-Directional, pooling start": (recipes.POOLING, 10, 0.1),
        "Two-Directional, averaging start": ({"start": "average"}, 10, 0.01),
        "Two-Directional, identity start": ({"start": "identity"}, 10, 0.01),
        "pooling start, squared error after ReLU": (recipes.POOLING | {"squared_error": "relu"}, 3, 0.01),
        "pooling start, squared error after sigmoid": (recipes.POOLING | {"squared_error": "sigmoid"}, 3, 0.3),
        "dense, 37 wide": ({"head": "dense", "width": 37}, 10, 0.01),
        "dense, 37 wide, no dropout": ({"head": "dense", "width": 37, "dropout": 0}, 10, 0.01),
        "dense, 4096 wide": ({"head": "dense"}, 3, 0.01),
    },
    "vgg16": {
        "average pooling": ({"head": "average"}, 3, None),
        "Two-Directional, pooling start": (recipes.POOLING, 3, None),
        "Two-Directional, identity start": ({"start": "identity"}, 3, None),
        "dense, 1024 wide": ({"head": "dense", "width": 1024}, 3, None),
    },
}
RATES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


def feature_maps(source, folder, backbone="resnet18", classes=None):
    """The data set, with each sample as its row in an array of feature maps."""
    model = mc.TwoDirectionalCNN(backbone, head="average")
    data = mc.load_dataset(source).with_format(model.picture_format)
    if classes:
        train, test = (np.flatnonzero(labels < classes) for labels in (data.labels_train, data.labels_test))
        parts = data.x_train.subset(train), data.labels_train[train], data.x_test.subset(test), data.labels_test[test]
        data = mc.Dataset(*parts, data.classes[:classes])
    if not (path := folder / "maps.npy").exists():
        mc.load_pretrained(model)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(path, mc.accelerated(model).feature_maps(data.all_samples()))
    maps = np.load(path)
    train, test = np.split(np.arange(len(maps)), [len(data.x_train)])
    return maps, data._replace(x_train=train, x_test=test)


def train(backbone, settings, maps, data, rate, seed, figures=None):
    model, x = mc.TwoDirectionalCNN(backbone, len(data.classes), seed=seed, **settings), maps[data.x_train]
    head, arguments = model.head_model(), recipes.frozen_backbone(model, x, None, None, rate)
    facts = {"parameters": sum(array.size for array in head.params.values()), "rate": arguments["optimizer"].rate(0)}
    try:
        mc.fit(head, x, data.labels_train, **arguments, seed=seed, progress=False)
    except mc.DivergedError:
        return {"accuracy": 0.0, "mean_class_accuracy": 0.0, "map": 0.0} | facts
    if figures:
        plots.two_directional_weights(head["hidden1"]).savefig(figures / "two_directional_weights.png", dpi=90)
        plots.position_weights(head["hidden1"], (7, 7)).savefig(figures / "two_directional_positions.png", dpi=90)
    return mc.evaluate(head, maps[data.x_test], data.labels_test, per_class=True) | facts


def best_rate(accuracy_at, first):
    """From the first, move to the better neighbour until there is none."""
    here = RATES.index(first)
    while True:
        best = max(range(max(here - 1, 0), min(here + 2, len(RATES))), key=lambda i: (accuracy_at(RATES[i]), i == here))
        if best == here:
            return RATES[here]
        here = best


def main():
    options = parser(__doc__)
    options.add_argument("--data", default="flowers-102")
    options.add_argument("--backbone", choices=HEADS, default="resnet18")
    options.add_argument("--classes", type=int, help="only the first so many")
    options.add_argument("--heads", nargs="+", default=[""], metavar="WORD", help="only those with one in their name")
    args = options.parse_args()
    folder = args.out / "flowers"
    if args.backbone != "resnet18" or args.classes:
        folder /= f"{args.backbone}, {args.classes or 'all'} classes"
    maps, data = feature_maps(args.data, folder, args.backbone, args.classes)
    first = data.per_class(20, seed=0)
    kept, held_out = mc.split_indices(first.labels_train, len(first.x_train) // 4)
    tuning = mc.Dataset(*(a[part] for part in (kept, held_out) for a in first[:2]), data.classes)

    rows, runs = [], {}
    for name, (settings, splits, rate) in HEADS[args.backbone].items():
        if runs and not any(word in name for word in args.heads):  # the first is the control
            continue
        run = partial(train, args.backbone, settings, maps)

        def validation_accuracy(rate, name=name, run=run):
            return once(folder, f"{name}, rate {rate}", partial(run, tuning, rate, 0))["accuracy"]

        rate, drawn = rate and best_rate(validation_accuracy, rate), args.out if "averaging" in name else None
        runs[name] = ours = [
            once(folder, f"{name}, split {k}", partial(run, data.per_class(20, k), rate, k, drawn))
            for k in range(splits)
        ]
        control = column(runs["average pooling"][:splits], "accuracy")
        rows.append([
            name, f"{ours[0]['parameters']:,}", ours[0]["rate"], splits,
            *(spread(column(ours, score)) for score in ("accuracy", "mean_class_accuracy", "map")),
            paired(column(ours, "accuracy"), control), f"{column(ours, 'cpu_seconds').mean():.0f}",
        ])
    print_table(["head", "parameters", "rate", "splits", "accuracy", "mean per-class", "mAP", "against average pooling",
                 "CPU seconds"], rows)
    for dense in runs.keys() & {"dense, 4096 wide", "dense, 1024 wide"}:
        wide = column(runs[dense], "accuracy")
        for name in [name for name in runs if name.startswith("Two-Directional")]:
            print(f"{name} against {dense}: {paired(column(runs[name], 'accuracy')[:len(wide)], wide)}")


if __name__ == "__main__":
    main()
