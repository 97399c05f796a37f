"""Three heads on ResNet-18, each fine-tuned as `--fine-tune` does it, over random splits of Flowers-102.

    python experiments/fine_tuning.py [--data FOLDER] [--out runs] [--steps 80] [--splits 3]

Of the 20 training pictures a class, 18 are trained on and 2 decide which stage is kept. Both stages are then tested.
"""

from functools import partial

from common import column, once, paired, parser, print_table, spread
from flowers import feature_maps

import minicaps as mc
from minicaps import fine_tuning, recipes

HEADS = {
    "average pooling": {"head": "average"},
    "Two-Directional, pooling start": recipes.POOLING,
    "dense, 1024 wide": {"head": "dense", "width": 1024},
}


def run(settings, files, maps, rows, steps, seed):
    """`rows` is the data set as row numbers, in the picture files and in their feature maps."""
    model = mc.TwoDirectionalCNN("resnet18", len(rows.classes), seed=seed, **settings)
    mc.load_pretrained(model)
    rows = rows.per_class(20, seed)
    parts, scores = fine_tuning.held_out(rows, seed), {}
    pictures = parts._replace(x_train=files.subset(parts.x_train), x_test=files.subset(parts.x_test))
    known_maps = parts._replace(x_train=maps[parts.x_train], x_test=maps[parts.x_test])

    def fit(learner, data, settings, stage=""):
        history = mc.fit(learner, *data[:2], **settings, validation=data[2:4], seed=seed, progress=False)
        x = maps[rows.x_test] if stage else files.subset(rows.x_test)
        test = mc.evaluate(learner, x, rows.labels_test, per_class=True)
        scores[stage or "fine-tuned"] = test | {"validation": history["validation_accuracy"][-1]}
        return history

    head, whole = fine_tuning.stages(model, pictures, lambda _: known_maps, None, None, None, None)
    kept = fine_tuning.in_two_stages(head, whole._replace(settings=whole.settings | {"steps": steps}), fit)["kept"]
    return scores | {"kept": scores[kept], "was_kept": kept == "fine-tuned"}


def main():
    options = parser(__doc__)
    options.add_argument("--data", default="flowers-102")
    options.add_argument("--steps", type=int, default=80, help="of the whole network")
    options.add_argument("--splits", type=int, default=3)
    args = options.parse_args()
    maps, rows = feature_maps(args.data, args.out / "flowers")
    files = mc.load_dataset(args.data).with_format(mc.TwoDirectionalCNN(head="average").picture_format).all_samples()
    runs = {name: [] for name in HEADS}
    for k in range(args.splits):
        for name, settings in HEADS.items():
            one = partial(run, settings, files, maps, rows, args.steps, k)
            runs[name].append(once(args.out / "fine_tuning", f"{name}, {args.steps} steps, split {k}", one))

    def scores(name, stage, score="accuracy"):
        return column([result[stage] for result in runs[name]], score)

    print_table(["head", "head alone", "fine-tuned", "gain", "fine-tuned one kept", "kept", "its mAP",
                 "against average pooling", "CPU seconds"], [[
        name, spread(scores(name, "head")), spread(scores(name, "fine-tuned")),
        paired(scores(name, "fine-tuned"), scores(name, "head")), int(column(runs[name], "was_kept").sum()),
        spread(scores(name, "kept")), spread(scores(name, "kept", "map")),
        paired(scores(name, "kept"), scores("average pooling", "kept")),
        f"{column(runs[name], 'cpu_seconds').mean():.0f}",
    ] for name in HEADS])


if __name__ == "__main__":
    main()
