"""Small capsule networks on MNIST: what routing, its exact gradient and the decoder are worth.

    python experiments/capsule_ablations.py [--data FOLDER] [--out runs] [--tasks digits affine overlapping]

Three tasks: plain digits; pairs of overlapping digits; and digits under affine distortions that are made here.
The settings were fixed beforehand, and are the same for every network.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import column, once, paired, parser, print_table, spread
from scipy import ndimage

import minicaps as mc

SEEDS, STEPS, BATCH, RATE = range(3), 900, 64, 0.002
OVERLAPPING_STEPS = 1000, 8000
TASKS = ("digits", "affine", "overlapping")
SMALL = {"maps": 32, "stride": 2, "primary_types": 8, "primary_kernel": 5, "decoder": (256, 512)}
VARIANTS = {
    "3 iterations, exact gradient, decoder": {},
    "1 iteration": {"iterations": 1},
    "stopped gradient": {"gradient": "stopped"},
    "no decoder": {"decoder": None},
}


def placed(images, side, rng):
    """Each digit at its own random place on a larger canvas."""
    margin = (side - 28) // 2
    return mc.RandomShift(margin)(np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)]), rng)


class Overlapping:
    """MultiMNIST: two digits of different classes, each moved by up to 4 pixels on 36×36. Drawn on demand.

    A sample is both pictures (2, 36, 36, 1), in the order of their classes. `T` (N, 10) marks those classes.
    """

    def __init__(self, images, labels, count, rng):
        pairs = rng.integers(len(images), size=(2 * count, 2))
        pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]][:count]
        self.pairs = np.take_along_axis(pairs, labels[pairs].argsort(axis=1), axis=1)
        self.T = np.eye(10, dtype=np.float32)[labels[pairs]].sum(axis=1)
        self.images, self.corners = images, rng.integers(9, size=(count, 2, 2))

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, chosen):
        digits, corners = self.images[self.pairs[chosen]], self.corners[chosen]
        both = np.zeros((len(digits), 2, 36, 36, 1), np.float32)
        for place in np.ndindex(both.shape[:2]):
            top, left = corners[place]
            both[place][top:top + 28, left:left + 28] = digits[place]
        return both


class TwoDigitCapsNet(mc.CapsNet):
    """As in the paper, each digit is redrawn from its own capsule. The encoder sees only the two pictures' sum."""

    def forward(self, both):
        return super().forward(added(both))

    def loss_forward(self, both, T):
        """T is (B, classes), and `both` holds the digits in the order of their classes."""
        v, encoder = self.forward(both)
        n, length = self["length"].forward(v)
        margin, loss = self["loss"].forward(n, T)
        masked, mask = self["mask"].forward((v.repeat(2, axis=0), T.nonzero()[1]))
        pictures, decoder = self["decoder"].forward(masked)
        error, reconstruction = self["reconstruction"].forward(pictures, both.reshape(pictures.shape))
        return {"total": margin + error}, v, (encoder, length, loss, mask, decoder, reconstruction)

    def loss_backward(self, cache):
        encoder, length, loss, mask, decoder, reconstruction = cache
        dv, _ = self["length"].backward(self["loss"].backward(1.0, loss)[0], length)
        dmasked, grads = self["decoder"].backward(self["reconstruction"].backward(1.0, reconstruction)[0], decoder)
        (dv_twice, _), _ = self["mask"].backward(dmasked, mask)
        dv = dv + dv_twice[0::2] + dv_twice[1::2]
        return self.backward(dv, encoder)[1] | {f"decoder.{name}": g for name, g in grads.items()}


def distorted(images, rng):
    """On 40×40: turned by up to 20°, sheared by up to 0.2, each axis scaled by 0.8 to 1.2, moved by up to 4 pixels."""
    result = np.empty((len(images), 40, 40, 1), np.float32)
    for image, out in zip(images, result, strict=True):
        angle, shear = np.radians(rng.uniform(-20, 20)), rng.uniform(-0.2, 0.2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        inverse = np.linalg.inv(turn @ [[1, 0], [shear, 1]] @ np.diag(rng.uniform(0.8, 1.2, 2)))
        offset = 13.5 - inverse @ (19.5 + rng.uniform(-4, 4, 2))
        out[..., 0] = ndimage.affine_transform(image[..., 0], inverse, offset, (40, 40), order=1)
    return result


def cnn(seed):
    rng = np.random.default_rng(seed)
    return mc.Model(mc.Sequential(
        mc.Conv2D(1, 32, 9, 2, seed=rng), mc.ReLU(), mc.Conv2D(32, 64, 5, seed=rng), mc.ReLU(), mc.MaxPool2D(2),
        mc.Flatten(), mc.Dense(2304, 160, seed=rng), mc.ReLU(), mc.Dropout(0.25, seed=rng), mc.Dense(160, 10, seed=rng),
    ), mc.CrossEntropy())


def fit(model, x, labels, seed, steps=STEPS, augment=None):
    optimizer = mc.Adam(mc.CosineDecay(RATE, steps, warm_up=30))
    mc.fit(
        model, x, labels, steps=steps, batch_size=BATCH, optimizer=optimizer, augment=augment, seed=seed, progress=False
    )
    return {"parameters": sum(p.size for name, p in model.params.items() if not name.startswith("decoder"))}


def accuracy(model, x, labels):
    return float(np.mean(mc.accelerated(model).predict(x) == labels))


def plain(data, settings, seed):
    model = mc.CapsNet(seed=seed, **SMALL | settings)
    size = fit(model, data.x_train, data.labels_train, seed, augment=mc.RandomShift(2))
    return size | {"accuracy": accuracy(model, data.x_test, data.labels_test)}


def added(both, rng=None):
    return both.sum(axis=1).clip(0, 1)


def two_digits(data, iterations, steps, seed):
    """With no decoder, which would take half of the time."""
    model = mc.CapsNet((36, 36, 1), iterations=iterations, seed=seed, **SMALL | {"decoder": None})
    train = Overlapping(data.x_train, data.labels_train, steps * BATCH, np.random.default_rng(seed))
    size = fit(model, train, train.T, seed, steps, augment=added)
    test = Overlapping(data.x_test, data.labels_test, 10_000, np.random.default_rng(100))
    return size | {"accuracy": mc.evaluate(model, added(test[:]), test.T)["accuracy"]}


def redrawn(data, figure, steps=1800):
    model = TwoDigitCapsNet((36, 36, 1), reconstruction_weight=0.001, **SMALL)
    for name, part in list(model.children.items()):  # `fit` leaves a subclass as it is
        model[name] = mc.accelerated(part)
    train = Overlapping(data.x_train, data.labels_train, steps * BATCH, np.random.default_rng(0))
    size = fit(model, train, train.T, 0, steps)
    test = Overlapping(data.x_test, data.labels_test, 10_000, np.random.default_rng(100))
    draw_two_digits(model, test[:10], test.T[:10]).savefig(figure, dpi=90)
    return size


def draw_two_digits(model, both, T):
    v, chosen = model.capsules(both), np.sort(model.predict_scores(both).argsort(axis=1)[:, -2:], axis=1)
    rows = {"input": added(both), "one capsule": model.decode(v, chosen[:, 0])}
    rows["the other"] = model.decode(v, chosen[:, 1])
    figure, panels = plt.subplots(3, len(both), figsize=(11, 4.2), layout="constrained")
    captions = [[" and ".join(map(str, t.nonzero()[0])) for t in T], *chosen.T]
    for row, (name, pictures), titles in zip(panels, rows.items(), captions, strict=True):
        for axes, picture, title in zip(row, pictures, titles, strict=True):
            axes.imshow(picture[..., 0], cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[], title=title)
        row[0].set_ylabel(name)
    return figure


def affine(data, make, seed):
    """Trained on digits that are only moved."""
    model = make(seed)
    size = fit(model, data.x_train, data.labels_train, seed, augment=lambda batch, rng: placed(batch, 40, rng))
    return size | {
        "moved": accuracy(model, placed(data.x_test, 40, np.random.default_rng(100)), data.labels_test),
        "distorted": accuracy(model, distorted(data.x_test, np.random.default_rng(100)), data.labels_test),
    }


def main():
    options = parser(__doc__)
    options.add_argument("--data", default="mnist")
    options.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    args = options.parse_args()
    data = mc.load_dataset(args.data)

    def table(task, variants, *scores):
        """Each row is set against the first, in the last score."""
        rows, first = [], None
        for name, run in variants.items():
            runs = [once(args.out / "ablations", f"{task}, {name}, {seed}", partial(run, seed)) for seed in SEEDS]
            first = first or runs
            gap = "" if runs is first else paired(column(runs, scores[-1]), column(first, scores[-1]), 2)
            figures = [spread(column(runs, score), 2) for score in scores]
            seconds = column(runs, "cpu_seconds").mean()
            rows.append([name, f"{runs[0]['parameters']:,}", *figures, gap, f"{seconds:.0f}"])
        print_table([task, "parameters", *scores, "against the first", "CPU seconds"], rows)

    if "digits" in args.tasks:
        table("digits", {name: partial(plain, data, settings) for name, settings in VARIANTS.items()}, "accuracy")
    if "affine" in args.tasks:
        table("affine", {
            "capsules": partial(affine, data, lambda seed: mc.CapsNet((40, 40, 1), seed=seed, **SMALL)),
            "CNN": partial(affine, data, cnn),
        }, "moved", "distorted")
    if "overlapping" in args.tasks:
        for steps in OVERLAPPING_STEPS:
            table(f"overlapping, {steps} steps", {
                "1 iteration": partial(two_digits, data, 1, steps), "3 iterations": partial(two_digits, data, 3, steps),
            }, "accuracy")
        once(args.out / "ablations", "redrawn", partial(redrawn, data, args.out / "overlapping_digits.png"))


if __name__ == "__main__":
    main()
