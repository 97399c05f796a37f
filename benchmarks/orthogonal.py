"""The experiments of Li and Li (2021), with a control for each, and two that go beyond the paper.

    python benchmarks/orthogonal.py [--mnist FOLDER] [--sensorless FILE] [--out runs]

Networks train as `minicaps train orthogonal` trains them. Each seed draws its own stratified 70/30 split of a table.
"""

import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import column, once, paired, parser, print_table, spread
from sklearn import datasets

import minicaps as mc
from minicaps import plots, recipes
from minicaps.data.dataset import split

FOUR = {"kernels": (3, 3, 6, 6)}
UNOPPOSED = {"opposed": False}
PAPER = {"padding": "valid", "pool": 2, "warm_up": 0, **UNOPPOSED}
WINE = {
    "two branches": {}, "four branches": FOUR,
    "two, random start": UNOPPOSED, "four, random start": FOUR | UNOPPOSED,
    "two, the paper's form": PAPER, "four, the paper's form": FOUR | PAPER,
}
SWEEP = (0, 0.001, 0.01, 0.1, 1, 10)


def trained(data, seed, epochs=None, **settings):
    """The network, its history, and the test samples as it reads them."""
    recipe = recipes.orthogonal(data.x_train, len(data.classes), seed=seed, **settings)
    model, arguments = recipe.model, recipe.fit_arguments(len(data.x_train), epochs, None, None)
    history = mc.fit(model, data.x_train, data.labels_train, **arguments, seed=seed, progress=False)
    if isinstance(model, mc.TableModel):
        return model.model, history, model.prepare(data.x_test)
    return model, history, data.x_test


def scores(load, settings, seed):
    data = load(seed)
    network, _, x = trained(data, seed, **settings)
    result = {"accuracy": float(np.mean(network.predict(x) == data.labels_test)), **network.feature_metrics(x)}
    if x.ndim == 4:
        result["overlap"] = float(mc.MatrixOrthogonalityLoss(rows=14)(network.features(x[:1000])))
    return result


def bundled(loader):
    x, labels = loader(return_X_y=True)
    return lambda seed: split(x.astype(np.float32), labels, [str(j) for j in np.unique(labels)], 0.3, seed)


class Experiments:
    def __init__(self, args):
        self.out, self.wine = args.out, lambda seed: mc.load_dataset("wine", seed=seed)
        self.sensorless = lambda seed: mc.load_dataset(args.sensorless, "last", seed=seed)
        mnist = mc.load_dataset(args.mnist)
        self.mnist = mnist._replace(x_train=mnist.x_train[:10_000], labels_train=mnist.labels_train[:10_000])

    def runs(self, task, load, seeds, settings):
        name = ", ".join([task, *(f"{key} {value}" for key, value in sorted(settings.items()))])
        return [once(self.out / "orthogonal", f"{name}, {k}", partial(scores, load, settings, k)) for k in range(seeds)]

    def compare(self, title, cases):
        """Each case with ψ = 0.1, and its control with ψ = 0 from the same start and split."""
        rows = []
        for name, (task, load, seeds, settings) in cases.items():
            off, on = (self.runs(task, load, seeds, settings | {"psi": psi}) for psi in (0, 0.1))
            rows.append([
                name, seeds, spread(column(off, "accuracy")), spread(column(on, "accuracy")),
                paired(column(on, "accuracy"), column(off, "accuracy")),
                " → ".join(f"{np.nanmean(column(r, 'feature_cosine')):.3f}" for r in (off, on)),
                " → ".join(str(np.count_nonzero(column(r, "dead_branches"))) for r in (off, on)),
            ])
        print_table(
            [title, "seeds", "accuracy, ψ = 0", "ψ = 0.1", "difference (95%)", "cosine", "runs with a dead branch"],
            rows,
        )

    def tables(self):
        self.compare("Wine", {name: ("wine", self.wine, 20, settings) for name, settings in WINE.items()})
        self.compare("table", {
            "Sensorless": ("sensorless", self.sensorless, 5, {}),
            "Sensorless, random start": ("sensorless", self.sensorless, 5, UNOPPOSED),
            "Iris": ("iris", bundled(datasets.load_iris), 10, {}),
            "breast cancer": ("cancer", bundled(datasets.load_breast_cancer), 10, {}),
        })

    def sweep(self):
        figure, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
        rows = []
        for form in ("inner", "squared", "cosine"):
            settings = [{"psi": psi, "form": form if psi else "inner", **UNOPPOSED} for psi in SWEEP]
            runs = [self.runs("wine", self.wine, 10, each) for each in settings]
            cosine = [np.nanmean(column(r, "feature_cosine")) for r in runs]
            accuracy = 100 * np.array([column(r, "accuracy") for r in runs])
            axes.errorbar(cosine, accuracy.mean(axis=1), accuracy.std(axis=1, ddof=1) / 10**0.5, fmt="o-", label=form)
            for psi, x, y in zip(SWEEP, cosine, accuracy.mean(axis=1), strict=True):
                if form == "inner":
                    axes.annotate(f"ψ = {psi}", (x, y), (4, 5), textcoords="offset points", fontsize="small")
            rows.append([form, *(np.count_nonzero(column(r, "dead_branches")) for r in runs)])
        axes.set_xscale("symlog", linthresh=1e-3)
        axes.set(xlabel="cosine between the branches", ylabel="test accuracy, % (mean of 10 ± standard error)",
                 title="Wine, two branches from a random start", xlim=(-1e-4, 1.2))
        axes.legend(title="form of J2", loc="lower left")
        figure.savefig(self.out / "orthogonal_sweep.png", dpi=90)
        print_table(["runs of 10 with a dead branch", *(f"ψ = {psi}" for psi in SWEEP)], rows)

    def matrices(self):
        rows, base = [], {"maps": 4, "epochs": 3, **UNOPPOSED}
        variants = {"none": {"psi": 0}, "cosine": {"psi": 0.1}, "matrix": {"psi": 0.1, "form": "matrix"}}
        variants["matrix, ψ = 0.9"] = {"psi": 0.9, "form": "matrix"}
        runs = {name: self.runs("mnist", lambda _: self.mnist, 3, base | more) for name, more in variants.items()}
        for name, r in runs.items():
            rows.append([
                name, spread(column(r, "accuracy"), 2),
                paired(column(r, "accuracy"), column(runs["none"], "accuracy"), 2),
                *(f"{column(r, score).mean():.4f}" for score in ("feature_cosine", "overlap")),
                np.count_nonzero(column(r, "dead_branches")),
            ])
        print_table(["J2 on MNIST", "accuracy", "difference (95%)", "cosine", "‖AᵀB‖², normalised", "dead"], rows)

    def redundant_kernels(self):
        """Four kernels with no orthogonality loss, and the cosine between each two of their features."""
        settings = {"kernels": (3,) * 4, "maps": 1, "psi": 0, **PAPER}
        digits, _, images = trained(self.mnist, 0, epochs=2, **settings)
        wines, _, rows = trained(self.wine(0), 0, **settings)
        figure, panels = plt.subplots(2, 5, figsize=(12, 4.8), layout="constrained")
        for s, (digit, wine) in enumerate(zip(digits.features(images[:1]), wines.features(rows[:1]), strict=True)):
            panels[0, s].imshow(digit.reshape(13, 13), cmap="gray")
            panels[0, s].set(title=f"a digit, kernel {s + 1}", xticks=[], yticks=[])
            panels[1, s].bar(range(wine.size), wine[0])
            panels[1, s].set(title=f"a wine, kernel {s + 1}", xlabel="feature", xticks=range(wine.size))
        panels[1, 0].set_ylabel("activation")
        for axes, f in zip(panels[:, 4], (digits.features(images[:1000]), wines.features(rows)), strict=True):
            cosines = np.array([[mc.mean_cosine([a, b]) for b in f] for a in f])
            axes.imshow(cosines, cmap="Blues", vmin=0, vmax=1.6, extent=(0.5, 4.5, 4.5, 0.5))
            for (s, t), cosine in np.ndenumerate(cosines):
                axes.text(t + 1, s + 1, f"{cosine:.2f}", ha="center", va="center")
            axes.set(title="mean cosine", xlabel="kernel", xticks=range(1, 5), yticks=range(1, 5))
        figure.savefig(self.out / "orthogonal_redundant.png", dpi=90)

    def curves_and_features(self):
        wine, drive = self.wine(0), self.sensorless(0)
        figure, panels = plt.subplots(1, 3, figsize=(12, 3.3), sharey=True, layout="constrained")
        networks = {"plain (ψ = 0)": {"psi": 0}, "two branches": {}, "four branches": FOUR}
        for axes, (title, settings) in zip(panels, networks.items(), strict=True):
            network, history, x = trained(wine, 0, **UNOPPOSED, **settings)
            for name, label in (("J1", "J1"), ("J2", "J2"), ("total", "J3")):
                line = "--" if label == "J3" else "-"  # J3 lies on J1
                axes.semilogy(range(1, len(history[name]) + 1), history[name], line, label=label)
            axes.set(title=title, xlabel="epoch")
        panels[0].set_ylabel("loss")
        panels[0].legend()
        figure.savefig(self.out / "orthogonal_curves.png", dpi=90)
        features = plots.class_mean_features(network, x, wine.labels_test, wine.classes)
        features.savefig(self.out / "orthogonal_wine.png", dpi=90)

        figure, panels = plt.subplots(2, 2, figsize=(12, 5), sharex=True, layout="constrained")
        for row, psi in zip(panels, (0, 0.1), strict=True):
            network, _, x = trained(drive, 0, psi=psi, **UNOPPOSED)
            for axes, name in zip(row, ("7", "11"), strict=True):
                for s, f in enumerate(network.features(x[drive.labels_test == drive.classes.index(name)])):
                    axes.bar(np.arange(f.shape[1]) + 0.4 * s - 0.2, f.mean(axis=0), 0.4, label=f"branch {s + 1}")
                axes.set(title=f"class {name}, ψ = {psi}", ylabel="mean activation", xlabel="feature" if psi else "")
        panels[0, 0].legend()
        figure.savefig(self.out / "orthogonal_sensorless.png", dpi=90)


def main():
    options = parser(__doc__)
    options.add_argument("--mnist", default="mnist")
    options.add_argument("--sensorless", default="sensorless")
    warnings.simplefilter("ignore", mc.DeadBranchWarning)  # they are counted
    experiments = Experiments(options.parse_args())
    experiments.tables()
    experiments.sweep()
    experiments.matrices()
    experiments.redundant_kernels()
    experiments.curves_and_features()


if __name__ == "__main__":
    main()
